"""A task's evaluation: the running totals of each set of weights, and their report."""

# mypy: disable-error-code=override
# Lightning's hooks take any module, and these take a task.

import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn
from torchmetrics import Metric, SumMetric

from ..callback import CoreCallback
from .base import TaskInterface


class Scores:
    """Sums are kept, and added over ranks at the end: a mean of means would depend on how the data was cut."""

    def __init__(self, metrics: dict[str, Metric], device: torch.device) -> None:
        self.dtype = torch.float32 if device.type == "mps" else torch.float64
        self.metrics = {name: metric.to(device) for name, metric in metrics.items()}
        self.total, self.count = (SumMetric(nan_strategy="disable").set_dtype(self.dtype).to(device) for _ in range(2))

    def update(self, mean_loss: Tensor, count: int | Tensor, output: Any, y: Any) -> None:
        self.total.update(mean_loss.to(self.dtype) * count)
        self.count.update(count)
        for metric in self.metrics.values():
            metric.update(output, y)

    def compute(self) -> dict[str, Tensor]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*was called before the ``update``")  # a rank may have had no rows
            values = {name: metric.compute() for name, metric in self.metrics.items()}
            return {"loss": self.total.compute() / self.count.compute()} | values


class Scoring(CoreCallback):
    """Logs before the task's own `on_validation_epoch_end`, which thus finds the figures in `callback_metrics`."""

    def __init__(self) -> None:
        self.scores: dict[str, tuple[nn.Module, Scores]] = {}
        self.weights = ""  # `raw_` while the raw weights are being evaluated beside the average
        self.used = False  # a task's own `validation_step` may log in its own way
        self.testing = False

    def setup(self, trainer: Trainer, task: TaskInterface, stage: str) -> None:
        self.testing = stage == "test"

    def on_validation_epoch_start(self, trainer: Trainer, task: TaskInterface) -> None:
        networks = {"": task.evaluated} | ({} if task.averaged is None else {"raw_": task.network})
        self.scores = {name: (network, Scores(task.metrics(), task.device)) for name, network in networks.items()}
        self.used, task.tables = False, {}

    def each_network(self) -> Iterator[tuple[nn.Module, Scores]]:
        self.used = True
        try:
            for self.weights, pair in self.scores.items():  # noqa: B020
                yield pair
        finally:
            self.weights = ""

    def name_for(self, name: str) -> str:
        if not (self.testing or self.weights):
            return name
        stage, rest = re.fullmatch(r"((?:val|test)[/_])?(.*)", name, flags=re.DOTALL).groups("")  # type: ignore[union-attr]
        return (stage.replace("val", "test") if self.testing else stage) + self.weights + rest

    def on_validation_epoch_end(self, trainer: Trainer, task: TaskInterface) -> None:
        stage = "test" if trainer.testing else "val"
        dtype = torch.float64 if task.dtype == torch.float64 else torch.float32
        scored, self.scores = self.scores if self.used else {}, {}
        for weights, (_, scores) in scored.items():
            for name, value in task.results(scores.compute()).items():
                if not isinstance(value, list):
                    number = torch.as_tensor(value, dtype=dtype, device=task.device)
                    # Every rank holds the same figure already; `sync_dist` only keeps Lightning from warning.
                    task.log(f"{stage}/{weights}{name}", number, sync_dist=True, reduce_fx="max")
                elif not weights:
                    task.tables[f"{stage}/{name}"] = value

    def on_test_epoch_start(self, trainer: Trainer, task: TaskInterface) -> None:
        self.on_validation_epoch_start(trainer, task)

    def on_test_epoch_end(self, trainer: Trainer, task: TaskInterface) -> None:
        self.on_validation_epoch_end(trainer, task)
