"""One class for each input."""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.classification import MulticlassAccuracy, MulticlassConfusionMatrix

from project.core.batch import IGNORE, Batch, DataInfo
from project.core.errors import InputError
from project.tasks.base import Task
from project.tasks.metrics import Auroc, ClassCounts, defined, widened

FEW_CLASSES = 100  # above it there is no confusion matrix (classes x classes) and no AUROC (samples x classes)


def weights_of(given: list[float] | Literal["balanced"], info: DataInfo) -> Tensor:
    """The weight of each class. Only their ratios matter to a weighted mean, so the smallest is made 1."""
    if given == "balanced":
        if not info.class_counts:
            raise InputError("this data does not count its classes, so class_weights cannot be balanced; give a list")
        given = [1 / (count or max(info.class_counts)) for count in info.class_counts]
    if len(given) != info.outputs or not all(0 < weight < math.inf for weight in given):
        order = ", ".join((info.classes or [])[:10]) + ", ..." * (info.outputs > 10)
        raise InputError(f"class_weights needs a number above 0 for each of the {info.outputs} classes: {order}")
    return torch.tensor(given, dtype=torch.float32) / min(given)


class Classifier(Task):
    """Cross-entropy. In training, an ensemble may give (members, rows, classes), and each member learns on its own.

    Args:
        label_smoothing: Applies in training only, so `val/loss` stays comparable.
        class_weights: A weight for each class in every loss; `balanced` gives all classes the same weight in total.
    """

    main_metric = "val/accuracy"
    higher_is_better = True
    compiles_loss = True
    weight_of_class: Tensor | None

    def __init__(
        self,
        info: DataInfo,
        label_smoothing: float = 0.0,
        class_weights: list[float] | Literal["balanced"] | None = None,
        **kwargs: Any,
    ) -> None:
        if not info.classes:
            raise InputError("a classifier needs data with class labels; for other targets use a regressor")
        if not 0 <= label_smoothing < 1:
            raise InputError(f"label_smoothing must be at least 0 and below 1, not {label_smoothing}")
        super().__init__(info, **kwargs)
        self.classes, self.label_smoothing = info.classes, label_smoothing
        weights = None if class_weights is None else weights_of(class_weights, info)
        self.register_buffer("weight_of_class", weights, persistent=False)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        if output.ndim == 3 and y.ndim == 1:
            output, y = output.flatten(0, 1), y.repeat(len(output))
        smoothing = self.label_smoothing if self.training else 0.0
        loss = F.cross_entropy(output, y, self.weight_of_class, label_smoothing=smoothing)
        return loss if y.ndim == 1 else loss.where((y != IGNORE).any(), 0.0)  # all of a mask may be left out

    def count(self, batch: Batch) -> int | Tensor:
        if self.weight_of_class is not None:
            return (self.weight_of_class[batch.y.clamp(min=0)].float() * (batch.y != IGNORE)).sum()
        return len(batch) if batch.y.ndim == 1 else (batch.y != IGNORE).sum()

    def metrics(self) -> dict[str, Metric]:
        classes = len(self.classes)
        if classes > FEW_CLASSES:
            return {"counts": ClassCounts(classes)}
        return {
            "accuracy": MulticlassAccuracy(classes, average="micro", ignore_index=IGNORE, validate_args=False),
            "auroc": Auroc(classes),
            "confusion": MulticlassConfusionMatrix(classes, ignore_index=IGNORE, validate_args=False),
        }

    def results(self, values: dict[str, Tensor]) -> dict[str, Any]:
        results = defined(values, "auroc")
        if "counts" in results:
            hits, samples, predictions = results.pop("counts")
            results["accuracy"] = hits.sum() / samples.sum()
        else:
            matrix = results["confusion"]
            hits, samples, predictions = matrix.diagonal(), matrix.sum(dim=1), matrix.sum(dim=0)
            rows = [[name, *counts] for name, counts in zip(self.classes, matrix.tolist(), strict=True)]
            results["confusion"] = [["true \\ predicted", *self.classes], *rows]
        results.setdefault("f1", (2 * hits / (samples + predictions)).nanmean())  # of the classes that occur at all
        results["per_class"] = [["class", "samples", "accuracy"]] + [
            [name, count, right / count if count else None]
            for name, count, right in zip(self.classes, samples.tolist(), hits.tolist(), strict=True)
        ]
        return results

    def prediction(self, output: Tensor) -> Tensor:
        return widened(output).softmax(dim=1)  # where the loss has the classes, also for a mask
