"""Any model whose `model(**batch).loss` is its mean loss, as those of Hugging Face."""

from typing import Any

from torch import Tensor, nn

from project.core.batch import IGNORE, Batch
from project.tasks.base import Task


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
        if not (isinstance(labels, Tensor) and labels.ndim > 1) or labels.is_floating_point():
            return len(batch)
        return (labels[:, 1:] if self.causal else labels).ne(IGNORE).sum()

    @property
    def causal(self) -> bool:
        """Such a model shifts its labels itself, so that the first is no target."""
        network: Any = self.network
        return hasattr(network, "can_generate") and network.can_generate() and not network.config.is_encoder_decoder

    def prediction(self, output: Any) -> Tensor:
        return output.logits.float().softmax(dim=-1) if self.info.classes else output.logits
