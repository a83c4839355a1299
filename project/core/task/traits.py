"""A task's answers to what the core asks of any module."""

import warnings
from fnmatch import fnmatch
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor

from ..batch import Batch
from ..errors import InputError, blamed_on
from ..protocols import Rows, Traits
from .base import TaskInterface
from .inheriting import inherit
from .optimizers import Scheduler, grouped_optimizer

# The first pattern that matches a setting gives the reason why it cannot change on resume, or None if it can.
FIXED: dict[str, str | None] = {
    "model.network.dropout": None,
    "model.network.checkpointing": None,
    "model.network*": "the stored weights belong to the network as it was",
    "model.optimizer.amsgrad": "the stored optimizer state has no place for it",
    "model.optimizer": "the stored state belongs to the optimizer as it was",
    "model.average": "the stored weights are with, or without, an average",
    "model.freeze": "the stored optimizer state belongs to the parameters that were trained",
    "model.rates*": "the stored optimizer state belongs to the groups as they were",
}


def why_fixed(key: str, own_optimizer: bool) -> str | None:
    if own_optimizer and not key.startswith(("model.network", "model.average")):
        return "the stored optimizer and scheduler keep their settings, as this task makes them itself"
    return next((reason for pattern, reason in FIXED.items() if fnmatch(key, pattern)), None)


class TaskTraits(Traits):
    module: TaskInterface
    unscales = any_kernel = True

    def __init__(self, task: TaskInterface) -> None:
        super().__init__(task)
        self.network, self.evaluated, self.info = task.network, task.evaluated, task.info
        self.unit, self.main_metric, self.higher_is_better = task.unit, task.main_metric, task.higher_is_better
        if "compiles_loss" in vars(type(task)) and task.compiles_loss:  # a subclass may read anything
            self.pure_loss = "mean_loss"

    def notes(self) -> list[str]:
        return self.module.notes()

    def tables(self) -> dict[str, Rows]:
        return self.module.tables

    def size(self, batch: Batch, drawn: int | None = None) -> tuple[int, int | Tensor]:
        return (len(batch), self.module.count(batch)) if batch.real else (0, 0)

    def has_schedule(self, trainer: Trainer) -> bool:
        ours = any(isinstance(config.scheduler, Scheduler) for config in trainer.lr_scheduler_configs)
        return self.module.schedule is not None if ours else super().has_schedule(trainer)

    def check(self, trainer: Trainer, data: object) -> None:
        task = self.module
        timed = any(isinstance(callback, Timer) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        if trainer.max_steps == -1 and trainer.max_epochs is None and not timed:
            raise InputError("the run has no end; set trainer.max_steps or trainer.max_epochs")
        if task.schedule and trainer.max_steps == -1 and trainer.max_epochs in (None, -1):
            raise InputError("a schedule needs the length of the run; set trainer.max_steps or trainer.max_epochs")
        task.check_data(data)
        with blamed_on("model.optimizer"), warnings.catch_warnings(action="ignore"):
            grouped_optimizer(task)

    def infer(self, batch: Batch) -> Any:
        return self.module.run(self.network, batch)

    def start_from(self, weights: dict[str, Any], info: dict[str, Any] | None, source: str) -> list[str]:
        return inherit(self.module, weights, info, source)

    def for_use(self, raw: bool) -> None:
        if not raw:
            self.network.load_state_dict(self.evaluated.state_dict())
        self.module.average = self.module.averaged = None
