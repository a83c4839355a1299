"""Says early that `trainer.max_time` will end a run before its schedule does."""

import math
import time

from lightning import LightningModule
from lightning.pytorch.callbacks import Timer

from ...callback import CoreCallback
from ...protocols import traits
from ...runs.terminal import notice
from ..internals import Trainer
from .steps import Steps

WARM_UP = 3  # steps, whose time says nothing about the others
WATCHED = 10.0  # seconds before a forecast, or a twentieth of the limit if that is less
MARGIN = 0.9  # a forecast above this share of the steps may just be a slow moment


class TimeLimit(CoreCallback):
    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        timer = trainer.find(Timer)
        self.limit = (timer.time_remaining() or 0) + timer.time_elapsed()
        self.silent = not (trainer.is_global_zero and timer.time_remaining() and traits(module).has_schedule(trainer))
        self.taken = 0

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.taken += 1
        now, step, total = time.monotonic(), trainer.global_step, trainer.find(Steps).total
        if self.taken <= WARM_UP:
            self.since = now, step
        if self.silent or total == math.inf:
            return
        seconds, left = now - self.since[0], trainer.find(Timer).time_remaining() or 0
        if left <= 0 and step < total:
            self.say(f"ends this run at step {step:,}", total)
        elif seconds > min(WATCHED, self.limit / 20) and self.taken > 2 * WARM_UP:
            reached = step + left * (step - self.since[1]) / seconds
            if reached < MARGIN * total:
                self.say(f"will end this run near step {float(f'{reached:.2g}'):,.0f}", total)

    def say(self, what: str, total: float) -> None:
        self.silent = True
        notice(
            f"trainer.max_time {what} of {total:,}, which cuts the learning rate's schedule short; "
            f"`tune` with --seconds {self.limit:.0f} finds the trainer.max_steps that fits the time"
        )
