"""Speed, with and without the wait for data. Validation and checkpoints are left out of both."""

import math
import statistics
from collections import deque
from time import perf_counter
from typing import Any

from lightning import LightningModule

from ...callback import CoreCallback
from ...protocols import traits
from ...runs.hardware import synchronize
from .flops import Flops
from .losses import RECENT, Losses

OPERATIONS = ("speed/flops_per_second", "speed/total_flops")


class Throughput(CoreCallback):
    """A stopwatch, which runs from `go` to each `count`."""

    def __init__(self, losses: Losses, flops: Flops) -> None:
        self.losses, self.flops = losses, flops
        self.seconds = 0.0  # of training and its data loading, over the whole run
        self.data_seconds = 0.0  # the data loading alone, in this process
        self.operations = math.nan  # over the whole run, as of the latest logged step
        self.recent: deque[float] = deque(maxlen=RECENT)

    def start(self, module: LightningModule) -> None:
        self.device, self.unit = module.device, traits(module).unit
        self.operations = self.flops.total()
        self._row = self.totals()
        self._step_began = self.seconds
        self._durations: list[float] = []

    def go(self) -> None:
        self._mark = perf_counter()

    def count(self, waiting: bool = False) -> None:
        now = perf_counter()
        self.seconds += now - self._mark
        if waiting:
            self.data_seconds += now - self._mark
        self._mark = now

    def end_step(self) -> None:
        self.count()
        self._durations.append(self.seconds - self._step_began)
        self._step_began = self.seconds

    def wait_for_device(self) -> None:
        synchronize(self.device)
        self.count()

    def totals(self) -> tuple[float, ...]:
        """Seconds, seconds of data loading, samples and targets, as of the latest logged step."""
        return self.seconds, self.data_seconds, self.losses.totals["samples"], self.losses.totals["targets"]

    def report(self) -> dict[str, float]:
        seconds, waited, samples, targets = (now - then for now, then in zip(self.totals(), self._row, strict=True))
        # A GPU runs behind the host, so only the time between two synchronised steps says anything.
        steps = len(self._durations)
        self.recent.extend(self._durations if self.device.type == "cpu" else [seconds / steps] * steps)
        self._row, self._durations = self.totals(), []
        done = targets if self.unit == "tokens" else samples
        figures = {
            f"speed/{self.unit}_per_second": done / seconds,
            f"speed/{self.unit}_per_second_without_data": done / (seconds - waited),
            "speed/median_step_seconds": statistics.median(self.recent),
            "speed/total_seconds": self.seconds,
        }
        before, self.operations = self.operations, self.flops.total()
        counted = zip(OPERATIONS, [(self.operations - before) / seconds, self.operations], strict=True)
        return figures | {name: value for name, value in counted if value > 0}  # which NaN is not

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]
