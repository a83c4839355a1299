"""Keeps the run folder and its W&B run up to date. Every rank keeps the figures; only the first one writes."""

import math
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import BaseFileLock
from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from project.callbacks.steps import StepCallback
from project.callbacks.throughput import Throughput
from project.errors import InputError, Interrupted, RunError
from project.run import folder as runs
from project.run.files import atomic, write_json
from project.run.provenance import provenance
from project.run.tracking import Tracker, Wandb

__all__: list[str] = []

SUMMARY_SECONDS = 10  # between two updates of summary.json, unless a checkpoint brings one sooner


class Row(Logger):
    """Gathers all that is logged during a step, so that the step becomes one line."""

    name, version = "row", 0

    def __init__(self) -> None:
        self.values: dict[str, float] = {}

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        self.values |= {key: value for key, value in metrics.items() if key != "epoch"}

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The run's config.yaml has them all."""


class Record(StepCallback):
    def __init__(self, path: Path, config: dict[str, Any], resumed: bool, throughput: Throughput) -> None:
        self.path, self.config, self.resumed, self.throughput = path.absolute(), config, resumed, throughput
        self.row = Row()
        self.latest: dict[str, Any] = {}  # the row of the step that has just ended, if it was logged
        self.results: dict[str, Any] = {"metrics": {}, "final": {}, "best": {}, "best_step": None}
        self.wandb: str | None = None  # where to see the run there, once it has ended
        self.lock: BaseFileLock | None = None  # held while this process writes the run
        self.tracker: Tracker | None = None

    def setup(self, trainer: Any, task: Any, stage: str) -> None:
        if stage != "fit":
            return
        self.path = trainer.strategy.broadcast(self.path)
        if not trainer.is_global_zero:
            return
        held = runs.lock(self.path)
        if runs.holds_run(self.path) and not self.resumed:
            held.release()
            raise InputError(f"{self.path} already holds a run; build a new Trainer, or resume that run")
        self.lock = held
        earlier = runs.RunFolder(self.path) if self.resumed else None
        metadata = provenance(trainer, self.config, earlier)
        write_json(self.path / "metadata.json", metadata)
        write_json(self.path / "data.json", asdict(task.info))
        if not self.resumed:
            self.summarise(trainer, task)
        runs.write_config(self.path, self.config)  # last: it is what makes the folder a run
        logged = self.config | {"hardware": metadata["hardware"]}
        self.tracker = Tracker(Wandb(**self.config["wandb"]), self.path, metadata["wandb_id"], logged)

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.row.values = {}
        if self.lock:
            runs.rewind(self.path, trainer.global_step)
            self.summarise(trainer, task)

    def on_step_end(self, trainer: Trainer, task: Any) -> None:
        self.latest, self.row.values = self.row.values, {}
        if not self.latest:
            return
        step = trainer.global_step
        if not math.isfinite(loss := self.latest.get("val/loss", 0)):
            raise RunError(f"the validation loss at step {step} is not finite ({loss}); lower the learning rate")
        self.latest = {key: value for key, value in self.latest.items() if math.isfinite(value)}  # as JSON needs
        self.results["metrics"] |= self.latest
        if validation := {key: value for key, value in self.latest.items() if key.startswith("val/")}:
            self.results["final"] = validation
            score, best = validation[task.main_metric], self.results["best"].get(task.main_metric)
            if best is None or (score > best if task.higher_is_better else score < best):
                self.results.update(best=validation, best_step=step)
        if self.tracker:
            tables = task.tables if validation else {}
            runs.append_row(self.path, {"step": step} | self.latest)
            runs.write_tables(self.path, tables)
            self.tracker.log({"step": step} | self.latest, tables)
            if time.monotonic() - self._summarised > SUMMARY_SECONDS:
                self.summarise(trainer, task)

    def summarise(self, trainer: Trainer, task: Any, status: str = "running") -> None:
        self._summarised = time.monotonic()
        summary = {
            "status": status,
            "step": trainer.global_step,
            "parameters": sum(parameter.numel() for parameter in task.network.parameters()),
            "train_seconds": self.throughput.seconds,
            "main_metric": task.main_metric,
            "higher_is_better": task.higher_is_better,
        }
        if self.lock:
            write_json(self.path / "summary.json", summary | self.results)

    def on_fit_end(self, trainer: Trainer, task: LightningModule) -> None:
        if self.tracker and self.config["wandb"]["log_model"]:
            self.tracker.log_model(runs.RunFolder(self.path).checkpoint())
        self._close(trainer, task, "finished")

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        stopped = isinstance(exception, Interrupted | KeyboardInterrupt)
        with suppress(RunError):  # the disk may be what failed; the first error is the one to show
            self._close(trainer, task, "interrupted" if stopped else "failed", getattr(exception, "at_once", False))

    def _close(self, trainer: Trainer, task: LightningModule, status: str, at_once: bool = False) -> None:
        if not self.lock:
            return
        try:
            if self.tracker and not at_once and self.results["metrics"]:
                with suppress(RunError), atomic(self.path / "curves.png") as partial:  # a picture is not worth a run
                    runs.RunFolder(self.path).plot().savefig(partial, format="png")
            if trainer.global_step or not self.resumed:  # a resume that failed to load leaves the summary alone
                self.summarise(trainer, task, status)
        finally:
            self.lock.release()
            tracker, self.lock, self.tracker = self.tracker, None, None
            if tracker and not at_once:
                self.wandb = tracker.finish(int(status == "failed"))

    def state_dict(self) -> dict[str, Any]:
        return self.results

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.results = state_dict
