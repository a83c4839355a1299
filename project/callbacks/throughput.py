"""Speed, with and without the wait for data. Validation and checkpoints are left out of both."""

import statistics
from collections import deque
from time import perf_counter
from typing import Any

from lightning import LightningModule, Trainer

from project.callbacks.losses import RECENT, Losses
from project.callbacks.steps import StepCallback, Steps, log
from project.run.hardware import synchronize

__all__: list[str] = []


class Throughput(StepCallback):
    """Runs last, so that its clock starts after the other callbacks' work between two steps."""

    def __init__(self, steps: Steps, losses: Losses) -> None:
        self.steps, self.losses = steps, losses
        self.seconds = 0.0  # of training and its data loading, over the whole run
        self.data_seconds = 0.0  # the data loading alone, in this process
        self.recent: deque[float] = deque(maxlen=RECENT)

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._row = self.totals()
        self._step_began = self.seconds
        self._durations: list[float] = []
        self._mark = perf_counter()

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._mark = perf_counter()

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, *_: Any) -> None:
        waited = self.steps.batch_arrived - self._mark
        self.seconds += waited
        self.data_seconds += waited
        self._mark = perf_counter()

    def on_train_batch_end(self, trainer: Trainer, task: Any, *_: Any) -> None:
        if self.steps.logged:
            synchronize(task.device)
        self.seconds += perf_counter() - self._mark
        if self.steps.stepped:
            self._durations.append(self.seconds - self._step_began)
            self._step_began = self.seconds
        if self.steps.logged:
            self._report(trainer, task)
        self._mark = perf_counter()

    def totals(self) -> tuple[float, ...]:
        """Seconds, seconds of data loading, samples and targets, as of the latest logged step."""
        return self.seconds, self.data_seconds, self.losses.totals["samples"], self.losses.totals["targets"]

    def _report(self, trainer: Trainer, task: Any) -> None:
        seconds, waited, samples, targets = (now - then for now, then in zip(self.totals(), self._row, strict=True))
        # A GPU runs behind the host, so only the time between two synchronised steps says anything.
        steps = len(self._durations)
        self.recent.extend(self._durations if task.device.type == "cpu" else [seconds / steps] * steps)
        self._row, self._durations = self.totals(), []
        done = targets if task.unit == "tokens" else samples
        speeds = {
            f"speed/{task.unit}_per_second": done / seconds,
            f"speed/{task.unit}_per_second_without_data": done / (seconds - waited),
            "speed/median_step_seconds": statistics.median(self.recent),
        }
        log(trainer, speeds)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]
