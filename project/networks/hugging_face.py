"""A model of the `transformers` library, which computes its own loss."""

from typing import Any

import torch
from torch import nn

from project.core.errors import InputError
from project.core.weights import account
from project.hub import fetching, library


def load_published(auto: Any, name: str, **options: Any) -> tuple[Any, set[str], set[str]]:
    """The model in fp32, however it was saved; the names that got no weights; and the saved names left over."""
    with fetching(name, "the weights") as source:
        model, report = auto.from_pretrained(
            source, dtype=torch.float32, ignore_mismatched_sizes=True, output_loading_info=True, **options
        )
    resized = {key for key, *shapes in report["mismatched_keys"]}
    return model.train(), set(report["missing_keys"]) | resized, set(report["unexpected_keys"])


class HuggingFace(nn.Module):
    """Built from a config alone, so nothing is downloaded, unless `pretrained` is set.

    Args:
        model_type: The architecture, such as `bert` or `resnet`.
        head: The ending of an `AutoModelFor...` class.
        settings: Changes to the architecture's config, such as `num_hidden_layers`.
        pretrained: A model's name on the hub, or a folder. It takes the place of `model_type`.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        model_type: str = "bert",
        head: str = "SequenceClassification",
        settings: dict[str, Any] | None = None,
        pretrained: str | None = None,
    ) -> None:
        super().__init__()
        transformers = library()
        auto = getattr(transformers, f"AutoModelFor{head}")
        self.notes: list[str] = []
        # Left open, the problem type is set by the first forward pass, and the second then recompiles.
        problem = "single_label_classification" if outputs > 1 else "regression"
        settings = {"num_labels": outputs, "problem_type": problem} | (settings or {})
        if pretrained:
            self.model, fresh, unused = load_published(auto, pretrained, **settings)
            self.notes = account(self.model, fresh, unused, pretrained)
        else:
            self.model = auto.from_config(transformers.AutoConfig.for_model(model_type, **settings))
        if inputs > getattr(self.model.config, "vocab_size", inputs):
            raise InputError(
                f"the data has {inputs} tokens and the model {self.model.config.vocab_size}; lower data.vocabulary"
            )

    def forward(self, **batch: Any) -> Any:
        return self.model(**batch)
