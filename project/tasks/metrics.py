"""Metrics that equal scikit-learn's, however the samples are cut into batches and shared among ranks.

The versions in torchmetrics add up in float32, grow with the square of the classes, or fail on a rank without rows.
A figure that is not defined for the samples, such as the AUROC of a single class, is NaN.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from project.core.batch import IGNORE

Pair = Callable[[Any, Any], tuple[Tensor, Tensor]]  # (output, y) -> predicted and true values, each (rows, outputs)


def widened(values: Tensor) -> Tensor:
    """As float32, unless they are wider than that already."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def defined(values: dict[str, Any], *names: str) -> dict[str, Any]:
    """The values, without those of `names` that are NaN."""
    return {name: value for name, value in values.items() if not (name in names and value.isnan())}


class ClassCounts(Metric):
    """The diagonal and the margins of a confusion matrix, (3, classes): hits, samples and predictions."""

    counts: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(3, classes, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, output: Tensor, y: Tensor) -> None:
        predicted, y = output.max(dim=1).indices.flatten(), y.flatten()
        predicted, y = predicted[y != IGNORE], y[y != IGNORE]
        hits, samples, predictions = self.counts
        hits.index_add_(0, y, (predicted == y).long())
        samples.index_add_(0, y, torch.ones_like(y))
        predictions.index_add_(0, predicted, torch.ones_like(y))

    def compute(self) -> Tensor:
        return self.counts


class Auroc(Metric):
    """The area under the ROC curve: of the second of two classes, or the mean of each class against the rest."""

    rows: list[Tensor]

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.add_state("rows", [], dist_reduce_fx="cat")  # each sample's probabilities and then its label, flattened
        self.rows.append(torch.empty(0, dtype=torch.float32))  # for a rank that gets no samples

    def update(self, output: Tensor, y: Tensor) -> None:
        if y.ndim == 1:  # with a label for each pixel, the probabilities would not fit in memory
            self.rows.append(torch.column_stack([output.float().softmax(dim=1), y.float()]).flatten())

    def compute(self) -> Tensor:
        *probabilities, y = dim_zero_cat(self.rows).cpu().view(-1, self.classes + 1).T
        areas = []
        for label in range(self.classes) if self.classes > 2 else [self.classes - 1]:
            positives = probabilities[label][y == label].sort().values
            negatives = probabilities[label][y != label]
            # Twice the pairs in which the positive scores lower, with a tie as half of one.
            wrong = sum(torch.searchsorted(positives, negatives, right=right).sum() for right in (False, True))
            areas.append(1 - wrong / torch.tensor(2 * len(positives) * len(negatives), dtype=torch.float64))
        return torch.stack(areas).nanmean().float().to(self.device)


class Sums(Metric):
    """Keeps its state in float64, where the device has it."""

    def __init__(self, pair: Pair, device: torch.device) -> None:
        super().__init__()
        self.pair, self.wide = pair, torch.float32 if device.type == "mps" else torch.float64

    def values(self, output: Any, y: Any) -> tuple[Tensor, Tensor]:
        predicted, true = self.pair(output, y)
        return predicted.to(self.wide), true.to(self.wide)


class MeanError(Sums):
    """The mean absolute error for a `power` of 1, and the root mean squared error for 2; the mean over the outputs."""

    total: Tensor
    rows: Tensor

    def __init__(self, power: int, outputs: int, pair: Pair, device: torch.device) -> None:
        super().__init__(pair, device)
        self.power = power
        self.add_state("total", torch.zeros(outputs, dtype=self.wide), dist_reduce_fx="sum")
        self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, output: Any, y: Any) -> None:
        predicted, true = self.values(output, y)
        self.total += (predicted - true).abs_().pow_(self.power).sum(dim=0)
        self.rows += len(true)

    def compute(self) -> Tensor:
        return ((self.total / self.rows) ** (1 / self.power)).mean()


def pooled(parts: Tensor) -> Tensor:
    """Join the moments (parts, 3, outputs) of several sets of rows: count, mean, and sum of squares about that mean."""
    rows, means, squares = parts.unbind(1)
    mean = (rows * means).sum(dim=0) / rows.sum(dim=0).clamp(min=1)
    return torch.stack([rows.sum(dim=0), mean, (squares + rows * (means - mean) ** 2).sum(dim=0)])


class R2(Sums):
    """The share of the variance that is explained; the mean over the outputs."""

    moments: Tensor
    residual: Tensor

    def __init__(self, outputs: int, pair: Pair, device: torch.device) -> None:
        super().__init__(pair, device)
        self.add_state("moments", torch.zeros(3, outputs, dtype=self.wide), dist_reduce_fx=pooled)
        self.add_state("residual", torch.zeros(outputs, dtype=self.wide), dist_reduce_fx="sum")

    def update(self, output: Any, y: Any) -> None:
        predicted, true = self.values(output, y)
        mean = true.mean(dim=0)
        moments = torch.stack([torch.full_like(mean, len(true)), mean, (true - mean).square_().sum(dim=0)])
        self.moments = pooled(torch.stack([self.moments, moments]))
        self.residual += (predicted - true).square_().sum(dim=0)

    def compute(self) -> Tensor:
        rows, _, squares = self.moments
        # A constant target scores 1 if it is met exactly, and otherwise 0.
        scores = torch.where(squares > 0, 1 - self.residual / squares, self.residual == 0)
        return scores.where(rows > 1, torch.nan).mean()
