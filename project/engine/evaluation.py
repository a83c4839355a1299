"""Trained weights put to use: loading them, and `validate` and `test`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from project.batch import DataInfo
from project.engine.checkpoint_io import read_checkpoint
from project.engine.experiment import Experiment, build
from project.errors import InputError, blamed_on
from project.run import folder as runs
from project.run.files import write_json
from project.run.terminal import notice
from project.run.tracking import Tracker, Wandb
from project.settings import schema
from project.settings.compose import Settings, flatten, merge
from project.tasks.base import Task

__all__: list[str] = []


def load_weights(task: Task, checkpoint: dict[str, Any], path: Path) -> None:
    try:
        task.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"{path} does not fit the model of this config: {detail}\nuse its run's config.yaml") from None


def load(run: runs.RunFolder, which: str = "best", raw: bool = False, objects: Settings | None = None) -> Task:
    """The task alone, in eval mode on the CPU, with one network: the averaged one, unless `raw`. Opens no data."""
    settings = {key: value for key, value in flatten(run.config).items() if key.partition(".")[0] == "model"}
    with blamed_on("model"), torch.random.fork_rng(devices=[]):
        task = schema.instantiate(settings, objects).model(DataInfo(**run.data))
    load_weights(task, read_checkpoint(path := run.checkpoint(which)), path)
    if not raw:
        task.network.load_state_dict(task.evaluated.state_dict())
    task.average = task.averaged = None
    return task.eval()


@dataclass
class Weights:
    """A checkpoint, and the settings with which to use it."""

    settings: Settings
    path: Path
    run: runs.RunFolder | None = None
    overrides: Settings = field(default_factory=dict)

    @classmethod
    def of_run(cls, path: Path, which: str, overrides: Settings) -> "Weights":
        run = runs.RunFolder(path)
        # A figure does not depend on the devices, so one will do, whatever the run trained on.
        alone = {"trainer.devices": 1, "trainer.num_nodes": 1, "trainer.strategy": "auto"}
        return cls(merge(merge(flatten(run.config), alone), overrides), run.checkpoint(which), run, overrides)

    def restore(self, open_data: bool = True) -> Experiment:
        checkpoint = read_checkpoint(self.path)
        if "data" not in checkpoint:
            raise InputError(f"{self.path} was not written by this package; give a checkpoint from a run folder")
        trained = DataInfo(**checkpoint["data"])
        experiment = build(self.settings, run=self.run, info=trained)
        load_weights(experiment.task, checkpoint, self.path)
        if open_data:
            now, where = experiment.data.info, experiment.data.path or "of this config"
            asked_for = "data.path" in self.overrides if experiment.data.path else self.overrides
            if self.run and now.fingerprint != trained.fingerprint and not asked_for:
                raise InputError(
                    f"the data {where} has changed since the run began; give --data.path to evaluate on it anyway"
                )
            for name in ("inputs", "outputs", "classes", "vocabulary"):
                if getattr(now, name) != getattr(trained, name):
                    raise InputError(f"the data {where} differs in its {name} from what {self.path} was trained on")
        return experiment


def evaluate(weights: Weights, split: str) -> dict[str, float] | None:
    """The metrics on `val` or `test`; None on all ranks but the first."""
    experiment = weights.restore()
    trainer, task, data = experiment.trainer, experiment.task, experiment.data
    results = (trainer.test if split == "test" else trainer.validate)(task, datamodule=data, verbose=False)
    if not results:
        data.loader(split)  # refuses a split that the data lacks
        raise InputError(f"trainer.limit_{split}_batches is 0, so there is nothing to evaluate; set it to 1.0")
    if not trainer.is_global_zero:
        return None
    metrics = dict(results[0])
    if weights.run:
        # A moved file or other devices give the run's own figure. Anything else gives the figure of something else.
        harmless = (
            "data.path",
            "data.num_workers",
            "trainer.devices",
            "trainer.accelerator",
            "trainer.strategy",
            "wandb.mode",
        )
        if weights.overrides.keys() <= set(harmless) and data.info.fingerprint == task.info.fingerprint:
            store(weights.run, metrics, task.tables, Wandb(**experiment.record.config["wandb"]))
        else:
            notice("these are not the run's own settings, so its summary stays as it is")
    return metrics


def store(run: runs.RunFolder, metrics: dict[str, float], tables: dict[str, Any], wandb: Wandb) -> None:
    try:
        held = runs.lock(run.path)
    except InputError as error:
        return notice(f"the figures are not stored: {error}")
    try:
        summary = run.summary
        write_json(run.path / "summary.json", summary | {"metrics": summary["metrics"] | metrics})
        runs.write_tables(run.path, tables)
        tracker = Tracker(wandb, run.path, run.metadata["wandb_id"], run.config)
        tracker.log({"step": summary["step"]} | metrics, tables)
        tracker.finish()
    finally:
        held.release()
