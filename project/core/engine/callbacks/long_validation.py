"""Lets a signal end a long validation. The checkpoint before it has the run begin with that validation again."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import LightningModule

from ...callback import CoreCallback
from ...errors import Interrupted
from ..internals import Trainer
from ..signals import Signals

LONG = 2.0  # seconds


class LongValidation(CoreCallback):
    def __init__(self, signals: Signals) -> None:
        self.signals = signals
        self.seconds = math.inf  # that the latest validation took
        self.chances = 0.0  # batches that are left, after each of which a signal may end this one

    def expected(self, trainer: Trainer) -> bool:
        """Every rank must call this."""
        return bool(trainer.all_reduce_max(self.seconds > LONG))

    @contextmanager
    def watching(self, may_stop: bool) -> Iterator[None]:
        self.began, self.chances = time.monotonic(), math.inf if may_stop else 0
        yield
        self.seconds, self.chances = time.monotonic() - self.began, 0

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.chances and trainer.world_size > 1:  # the ranks can agree only while all of them have batches
            batches = sum(trainer.num_val_batches)
            self.chances = trainer.all_reduce_min(0 if batches == math.inf else int(batches))

    def on_validation_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self.chances:
            self.chances -= 1
            late = time.monotonic() - self.began > LONG
            signum = trainer.all_reduce_max(self.signals.received if late else 0)
            if signum:
                raise Interrupted(signum)
