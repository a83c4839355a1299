"""The running totals of one evaluation of one set of weights."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, SumMetric

__all__: list[str] = []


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
