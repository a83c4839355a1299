"""Any model whose `model(**batch).loss` is its mean loss, as those of Hugging Face."""

from typing import Any

from torch import Tensor, nn

from project.core.batch import IGNORE, Batch
from project.tasks.base import Task
from project.tasks.causality import SHORT, check_causal


def is_decoder(network: Any) -> bool:
    return hasattr(network, "can_generate") and network.can_generate() and not network.config.is_encoder_decoder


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
        return is_decoder(self.network)

    def check_data(self, data: object) -> None:
        model: Any = next(filter(is_decoder, self.network.modules()), None)
        if model is not None and model.main_input_name == "input_ids":
            vocabulary = model.get_input_embeddings().num_embeddings
            check_causal(model, lambda tokens: model(input_ids=tokens).logits, vocabulary, SHORT, data)

    def prediction(self, output: Any) -> Tensor:
        axis = 1 if output.logits.ndim > 3 else -1  # a mask has its classes first, and a token last
        return output.logits.float().softmax(dim=axis) if self.info.classes else output.logits
