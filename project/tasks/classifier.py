"""One class for each input."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.classification import MulticlassAccuracy, MulticlassConfusionMatrix

from project.batch import DataInfo
from project.errors import InputError
from project.tasks.base import Task

__all__ = ["Classifier"]


class Classifier(Task):
    """Cross-entropy. `label_smoothing` applies in training only, so `val/loss` stays comparable."""

    main_metric = "val/accuracy"
    higher_is_better = True

    def __init__(self, info: DataInfo, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        if not info.classes:
            raise InputError("a classifier needs data with class labels; for other targets use a regressor")
        if not 0 <= label_smoothing < 1:
            raise InputError(f"label_smoothing must be at least 0 and below 1, not {label_smoothing}")
        super().__init__(info, **kwargs)
        self.classes, self.label_smoothing = info.classes, label_smoothing

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(output, y, label_smoothing=self.label_smoothing if self.training else 0.0)

    def metrics(self) -> dict[str, Metric]:
        return {
            "accuracy": MulticlassAccuracy(len(self.classes), average="micro", validate_args=False),
            "confusion": MulticlassConfusionMatrix(len(self.classes), validate_args=False),
        }

    def results(self, values: dict[str, Tensor]) -> dict[str, Any]:
        confusion: list[list[Any]] = [["true \\ predicted", *self.classes]]
        per_class: list[list[Any]] = [["class", "samples", "accuracy"]]
        for label, counts in enumerate(values["confusion"].tolist()):
            confusion.append([self.classes[label], *counts])
            per_class.append([self.classes[label], sum(counts), counts[label] / sum(counts) if any(counts) else None])
        return values | {"confusion": confusion, "per_class": per_class}

    def prediction(self, output: Tensor) -> Tensor:
        return output.float().softmax(dim=-1)
