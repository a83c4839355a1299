"""From settings to (trainer, task, data), and from there to a run."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer, seed_everything

from project.batch import DataInfo
from project.callbacks.record import Record
from project.data.base import DataModule
from project.engine.trainer import check_flags, make_trainer, with_launcher
from project.errors import InputError, at_least, blamed_on
from project.optim import parameter_groups
from project.run import folder as runs
from project.run.provenance import global_batch_size
from project.run.terminal import command
from project.settings import schema
from project.settings.compose import Settings, nest
from project.tasks.base import Task

__all__: list[str] = []


@dataclass
class Experiment:
    trainer: Trainer
    task: Task
    data: DataModule
    record: Record

    @property
    def global_batch_size(self) -> int:
        return global_batch_size(self.trainer, self.data)

    def steps_per_epoch(self) -> int:
        """Refuses data that is too short for one batch."""
        return len(self.data.source("train", self.global_batch_size, torch.device("cpu")))

    def fit(self, checkpoint: Path | None = None) -> Path:
        self.trainer.fit(self.task, datamodule=self.data, ckpt_path=checkpoint)
        return self.record.path


def build(
    settings: Settings,
    name: str = "run",
    run: runs.RunFolder | None = None,
    objects: Settings | None = None,
    callbacks: tuple[Callback, ...] = (),
    info: DataInfo | None = None,
) -> Experiment:
    """Build and check all the parts. Nothing is written to a run folder until the Trainer starts to fit.

    Args:
        name: Goes into the name of a new run folder.
        run: The stored run that these settings go on with.
        objects: Arguments that come from Python and have no place in a config, by key.
        info: The stored description of the data, with which the data itself is not opened.
    """
    settings = schema.resolve(with_launcher(settings))
    for section in ("model", "data"):
        if settings[section] is None:
            raise InputError(f"the config has no `{section}` section; give a recipe first, and overlays after it")
    check_flags(settings)
    at_least(1, **{"trainer.check_val_every_n_epoch": settings["trainer.check_val_every_n_epoch"]})
    if (seed := settings["seed_everything"]) >= 2**32:
        raise InputError(f"seed_everything must be below 2**32, not {seed}")
    seed_everything(seed, verbose=False)
    torch.set_float32_matmul_precision(settings["matmul_precision"])
    parts = schema.instantiate(settings, objects)

    run_dir = settings.pop("run_dir")
    folder = run.path if run else Path(run_dir).expanduser() if run_dir else runs.new_path(name)
    config = nest(settings)
    trainer, record = make_trainer(vars(parts.trainer), config, folder, run is not None, callbacks)

    data = parts.data
    data.seed, data.settings, data.inherited = seed, settings, info
    if run and not os.environ.get("PROJECT_DATA_DIR") and os.path.isdir(run.metadata["data_dir"]):
        data.home = Path(run.metadata["data_dir"])  # the run's caches, whatever the working directory is now
    if info is None:
        info = data.info
        if "data.path" in settings:
            config["data"]["init_args"]["path"] = data.path
    if "val" not in info.sizes:
        trainer.limit_val_batches = 0

    seed_everything(seed, verbose=False)  # again, so that the weights do not depend on what loading the data drew
    with blamed_on("model"):
        task = parts.model(info)
    if getattr(data, "random_windows", False) and getattr(task, "carries_state", False):
        raise InputError(
            "data.random_windows breaks the tapes along which this network carries its state; set it to false"
        )
    return Experiment(trainer, task, data, record)


def for_training(settings: Settings, **options: Any) -> Experiment:
    """`build`, and the checks that would otherwise fail only once the run folder exists."""
    if (taken := settings.get("run_dir")) and runs.holds_run(Path(str(taken)).expanduser()):
        raise InputError(
            f"{taken} already holds a run; pick another run_dir, or go on with: {command('resume', taken)}"
        )
    experiment = build(settings, **options)
    experiment.steps_per_epoch()
    task, trainer = experiment.task, experiment.trainer
    with blamed_on("model.optimizer"), warnings.catch_warnings(action="ignore"):
        task.make_optimizer(parameter_groups(task.network, task.decay_all))
    if task.schedule and trainer.max_steps == -1 and trainer.max_epochs in (None, -1):
        raise InputError("a schedule needs the length of the run; set trainer.max_steps or trainer.max_epochs")
    return experiment
