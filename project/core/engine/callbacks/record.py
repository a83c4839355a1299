"""Keeps the run folder and its W&B run up to date. Every rank keeps the figures; only the first one writes."""

import math
import signal
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

from filelock import BaseFileLock
from lightning import LightningModule
from torch.nn.parameter import is_lazy

from ...callback import CoreCallback
from ...errors import Diverged, InputError, Interrupted, RunError
from ...protocols import described, traits
from ...runs import folder as runs
from ...runs.files import atomic, write_json, writing
from ...runs.mirroring import Uploader, start_uploads
from ...runs.provenance import provenance
from ...runs.record import short_hash
from ...runs.tracking import Tracker, Wandb, columns
from ...settings.config import Config
from ..internals import Trainer
from ..logger import RunLogger
from ..made_of import MadeOf
from ..monitor import USUAL, Monitor
from ..start import Start
from .throughput import OPERATIONS, Throughput

SUMMARY_SECONDS = 10  # between two updates of summary.json, unless a checkpoint brings one sooner


def parameters_of(module: LightningModule) -> int:
    return sum(parameter.numel() for parameter in traits(module).network.parameters() if not is_lazy(parameter))


class Record(CoreCallback):
    def __init__(self, config: Config, start: Start, throughput: Throughput) -> None:
        self.path, self.resumed, self.throughput = start.folder.absolute(), start.run is not None, throughput
        self.config, self.inexact = config.stored(), start.inexact
        self.made_of = MadeOf(config, start)
        self.logger = RunLogger(self.path)
        self.monitor = Monitor(config["monitor"], config["monitor_mode"], config["patience"])
        self.latest: dict[str, Any] = {}  # the row of the step that has just ended, if it was logged
        self.results: dict[str, Any] = {"metrics": {}, "final": {}, "best": {}, "best_step": None}
        self.rows = 0  # in metrics.jsonl
        self.waited = 0  # validations since the best
        self.wandb: str | None = None  # where to see the run there, once it has ended
        self.lock: BaseFileLock | None = None  # held while this process writes the run
        self.mirror: str | None = config["mirror"]
        self.uploader: Uploader | None = None  # keeps that up to date
        self.metadata: dict[str, Any] = {}
        self.origin: dict[str, Any] = {"parent": start.parent.describe()} if start.parent else {}  # for the metadata
        if config.objects and not self.resumed:
            self.origin["given_in_python"] = sorted(config.objects)
        self.began = False  # until then, a resumed run's files stay as they are

    def open(self, trainer: Trainer, module: LightningModule) -> None:
        self.path = self.logger.path = trainer.strategy.broadcast(self.path)
        self.monitor.complete(traits(module))
        if not trainer.is_global_zero:
            self.silent = Tracker(Wandb(mode="disabled"), self.path, "", {})  # so that `wandb.log` is harmless here
            return
        held = runs.lock(self.path)
        if runs.holds_run(self.path) and not self.resumed:
            held.release()
            raise InputError(f"{self.path} already holds a run; build a new Trainer, or resume that run")
        self.lock = held
        earlier = runs.RunFolder(self.path) if self.resumed else None
        self.metadata = provenance(
            trainer, trainer.datamodule, self.made_of.parts(trainer, module), self.config, earlier
        )
        self.metadata |= self.origin
        if not self.resumed:
            self.began = True
            with writing(self.path):
                (self.path / runs.STARTING).touch()
                self.summarise(trainer, module)
                self._describe(trainer, module)
                (self.path / runs.STARTING).unlink()
        tracker = self.logger.open(trainer, module, self.config, self.made_of.objects, self.metadata["wandb_id"])
        tracker.configure(columns({"hardware": self.metadata["hardware"]}))

    def _describe(self, trainer: Trainer, module: LightningModule) -> None:
        data = described(trainer.datamodule)
        info = traits(module).info or (data.info if data else None)
        write_json(self.path / "metadata.json", self.metadata)
        write_json(self.path / "data.json", asdict(info) if info else {})
        if data:
            data.store(self.path)
        self.made_of.write(self.path, trainer, module, self.metadata.get("parent"))
        runs.write_config(self.path, self.config)  # last: it is what makes the folder a run

    def start(self, trainer: Trainer, module: LightningModule, rows: int | None) -> None:
        """`rows` is how many there were when the checkpoint was saved, if it says."""
        self.made_of.check_loaders(trainer)
        self.began = True
        if self.lock:
            if self.resumed:
                self.metadata["resumes"][-1]["inexact"] = self.inexact.reasons
                self._describe(trainer, module)
            self.made_of.save(self.path)
            self.rows = runs.rewind(self.path, trainer.global_step, rows)
            self.summarise(trainer, module)
            self.uploader = start_uploads(self.path, self.mirror, trainer.global_step)
        if self.logger.tracker:
            code = short_hash(sorted(self.made_of.record.code_history().items()))[:6]
            self.logger.tracker.configure({"parameters": parameters_of(module), "code_digest": code})
            self.logger.tracker.catch_up()

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self.lock:
            self.made_of.watch_loaders(self.path, trainer)

    def write_row(self, trainer: Trainer, module: LightningModule, validation: dict[str, float] | None) -> None:
        """`validation` is what a validation has just logged, if there was one."""
        row, self.logger.values = self.logger.values, {}
        self.latest = {key: value for key, value in row.items() if math.isfinite(value)}  # as JSON needs
        if not row:
            return
        step = trainer.global_step
        for name in USUAL:
            loss = row.get(name, 0)
            if not math.isfinite(loss):
                raise Diverged(f"the validation loss at step {step} is not finite ({loss}); lower the learning rate")
        if math.isnan(self.throughput.operations):  # an earlier row's count is not the run's
            self.results["metrics"] = {
                key: value for key, value in self.results["metrics"].items() if key not in OPERATIONS
            }
        self.results["metrics"] |= self.latest
        if validation is not None:
            self.results["final"] = {key: self.latest[key] for key in validation if key in self.latest}
        tracker = self.logger.tracker
        if tracker:
            tables = {} if validation is None else traits(module).tables()
            runs.append_row(self.path, {"step": step} | self.latest)
            self.rows += 1
            runs.write_tables(self.path, tables)
            tracker.log_row({"step": step} | self.logger.epoch | self.latest, tables)
            if time.monotonic() - self._summarised > SUMMARY_SECONDS:
                self.summarise(trainer, module)

    def judge(self, trainer: Trainer) -> bool:
        """Whether the monitored metric is the best so far. The first rank's figure counts."""
        logged = {key: float(value) for key, value in trainer.callback_metrics.items()} | self.latest
        name = self.monitor.choose(logged)
        if not name:
            return False
        score = trainer.strategy.broadcast(logged[name])
        better = math.isfinite(score) and self.monitor.improves(score, self.results["best"].get(name))
        if better:
            self.results.update(best=self.results["final"] | {name: score}, best_step=trainer.global_step)
        self.waited = 0 if better else self.waited + 1
        return better

    def latest_is_best(self, trainer: Trainer) -> bool:
        best_step = self.results["best_step"]
        return best_step is None or (best_step == trainer.global_step and not self.waited)

    @property
    def out_of_patience(self) -> bool:
        return self.monitor.patience is not None and self.waited >= self.monitor.patience

    def summarise(self, trainer: Trainer, module: LightningModule, status: str = "running") -> None:
        self._summarised = time.monotonic()
        if not self.lock:
            return
        summary = {
            "status": status,
            "step": trainer.global_step,
            "parameters": parameters_of(module),
            "train_seconds": self.throughput.seconds,
            "main_metric": self.monitor.name or next((name for name in USUAL if name in self.results["best"]), None),
            "higher_is_better": self.monitor.mode == "max",
        }
        write_json(self.path / "summary.json", summary | self.results)
        if self.logger.tracker:  # W&B's own summary has each metric's last value
            best = self.results["best"] and self.results["best"] | {"step": self.results["best_step"]}
            self.logger.tracker.summarise({"status": status} | {f"best/{key}": best[key] for key in best})

    def finish(self, trainer: Trainer, module: LightningModule) -> None:
        if self.logger.tracker and self.config["wandb"]["log_model"]:
            best, step = self.results["best"], self.results["best_step"]
            about = {"step": trainer.global_step if step is None else step, "metrics": best or self.results["final"]}
            about |= {"monitor": self.monitor.name, "mode": self.monitor.mode, "score": best.get(self.monitor.name)}
            with suppress(InputError):  # checkpoints may be turned off
                self.logger.log_checkpoint(runs.RunFolder(self.path).checkpoint(), about, self.config["weights_only"])
        self._close(trainer, module, "finished")

    def abandon(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        stopped = isinstance(exception, Interrupted | KeyboardInterrupt)
        at_once = isinstance(exception, Interrupted) and exception.at_once
        exit_code = 128 + getattr(exception, "signum", signal.SIGINT) if stopped else 1
        if self.logger.tracker and not stopped:  # Python prints it only after the W&B run has ended
            self.logger.tracker.print("".join(traceback.format_exception(exception)))
        with suppress(RunError):  # the disk may be what failed; the first error is the one to show
            self._close(trainer, module, "interrupted" if stopped else "failed", exit_code, at_once)

    def _close(
        self, trainer: Trainer, module: LightningModule, status: str, exit_code: int = 0, at_once: bool = False
    ) -> None:
        if not self.lock:
            return
        try:
            if self.began:
                self.summarise(trainer, module, status)
                self.made_of.close(self.path, trainer, module)
            if self.began and self.inexact.reasons:  # some may have shown only during the training
                write_json(self.path / "metadata.json", self.metadata)
            if self.began and not at_once and self.results["metrics"]:
                with suppress(RunError), atomic(self.path / "curves.png") as partial:  # a picture is not worth a run
                    runs.RunFolder(self.path).plot().savefig(partial, format="png")
        finally:
            held, tracker, uploader = self.lock, self.logger.tracker, self.uploader
            self.lock = self.logger.tracker = self.uploader = None
            with ExitStack() as last:
                last.callback(held.release)
                if uploader:  # after W&B, whose offline run is among the files
                    last.callback(uploader.close, wait=not at_once)
                if tracker and at_once:  # a command exits now, where a notebook lives on
                    threading.Thread(target=tracker.finish, args=(exit_code, True), daemon=True).start()
                elif tracker:
                    self.wandb = tracker.finish(exit_code, resumable=status == "interrupted")

    def state_dict(self) -> dict[str, Any]:
        return self.results | {"waited": self.waited}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.resumed:  # a new run from `ckpt_path` has results of its own
            self.results = dict(state_dict)
            self.waited = self.results.pop("waited", 0)
