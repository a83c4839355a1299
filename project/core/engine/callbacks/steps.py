"""The rhythm of a run: where it is, and whether the latest optimizer step is one to log or to validate after."""

import math
from typing import Any

from ...callback import CoreCallback
from ...planning import planned_steps
from ..internals import Trainer


class Steps(CoreCallback):
    """The other callbacks read its attributes."""

    def __init__(self, accumulation: int) -> None:
        self.accumulation = accumulation  # as configured; a callback may change the Trainer's
        self.per_epoch = 0  # 0 if the data has no length
        self.total: float = math.inf
        self.before = self.now = 0  # `global_step` before and after the latest accumulation window
        self.epochs = 0.0  # done so far
        self.ends_epoch = False
        self.last = False  # the step ends the run

    def start(self, trainer: Trainer) -> None:
        self.total = planned_steps(trainer)
        self.before = self.now = trainer.global_step
        self.last = False
        self.measure_epoch(trainer)

    def measure_epoch(self, trainer: Trainer) -> None:
        self.per_epoch = trainer.epoch_steps(self.accumulation)

    def advance(self, trainer: Trainer, batches: int, ends_epoch: bool) -> None:
        self.before, self.now, self.ends_epoch = self.now, trainer.global_step, ends_epoch
        length = batches if ends_epoch else trainer.num_training_batches
        self.epochs = trainer.current_epoch
        if length < math.inf:
            self.epochs = (trainer.current_epoch * length + batches) / length

    def passed(self, every: int) -> bool:
        """Whether a multiple of `every` was reached. With several optimizers, a batch takes several steps."""
        return self.now // every > self.before // every

    def state_dict(self) -> dict[str, Any]:
        return {"per_epoch": self.per_epoch}
