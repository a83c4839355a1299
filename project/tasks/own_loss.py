"""Any model whose `model(**batch).loss` is its mean loss, as those of Hugging Face."""

from typing import Any

from torch import Tensor, nn

from project.batch import IGNORE, Batch
from project.tasks.base import Task

__all__ = ["OwnLoss"]


class OwnLoss(Task):
    """A batch's `x` is the dict of the model's arguments, nested to any depth."""

    def run(self, network: nn.Module, batch: Batch) -> Any:
        return network(**batch.x)

    def forward(self, x: Tensor) -> Tensor:
        """The logits for the model's main input alone. For anything more, call `network`."""
        return self.active(**{"input_ids" if self.info.tokens else "pixel_values": x}).logits

    def loss(self, output: Any, y: None) -> Tensor:
        return output.loss

    def count(self, batch: Batch) -> int | Tensor:
        """The labels that are not padding, where there is one for each token; else the samples."""
        labels = batch.x.get("labels")
        return (labels != IGNORE).sum() if isinstance(labels, Tensor) and labels.ndim > 1 else len(batch)

    def prediction(self, output: Any) -> Tensor:
        return output.logits
