"""The clock of `bench` and `tune`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lightning import LightningModule

from ..callback import CoreCallback
from ..engine.callbacks.flops import Flops
from ..engine.callbacks.losses import Losses
from ..engine.callbacks.record import Record
from ..engine.callbacks.throughput import Throughput
from ..engine.internals import Trainer


@dataclass
class Lap:
    seconds: float
    data_seconds: float
    samples: float
    targets: float
    operations: float  # NaN where they cannot be counted
    loss: float | None  # of its last step, if the module returns one


class Laps(CoreCallback):
    """Gives `report` a `Lap` after every `steps` steps, as the run's own `Throughput` and `Losses` measure it."""

    def __init__(self, steps: int, report: Callable[[Trainer, Lap], None]) -> None:
        self.steps, self.report = steps, report
        self.done = 0  # not `global_step`, which counts each optimizer
        self.totals: tuple[float, ...] = (0, 0, 0, 0, 0)
        self.first_batch: Any = None

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self.first_batch is None:
            self.first_batch = batch

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.done += 1
        if self.done % self.steps:
            return
        throughput, losses = trainer.find(Throughput), trainer.find(Losses)
        if not trainer.find(Record).latest:  # a logged step has waited already
            throughput.wait_for_device()
        losses.read()
        before, self.totals = self.totals, (*throughput.totals(), trainer.find(Flops).total())
        seconds, data_seconds, samples, targets, operations = (
            now - then for now, then in zip(self.totals, before, strict=True)
        )
        self.report(trainer, Lap(seconds, data_seconds, samples, targets, operations, losses.latest))
