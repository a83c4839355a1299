"""A model of the `transformers` library, which computes its own loss."""

from typing import Any

from torch import nn

from project.errors import InputError

__all__ = ["HuggingFace"]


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
        try:
            import transformers
        except ImportError:
            raise InputError('this network needs transformers; in the checkout, run: pip install -e ".[hf]"') from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        auto = getattr(transformers, f"AutoModelFor{head}")
        # Left open, the problem type is set by the first forward pass, and the second then recompiles.
        problem = "single_label_classification" if outputs > 1 else "regression"
        settings = {"num_labels": outputs, "problem_type": problem} | (settings or {})
        if pretrained:
            self.model = auto.from_pretrained(pretrained, ignore_mismatched_sizes=True, **settings).train()
        else:
            self.model = auto.from_config(transformers.AutoConfig.for_model(model_type, **settings))
        if inputs > getattr(self.model.config, "vocab_size", inputs):
            raise InputError(
                f"the data has {inputs} tokens and the model {self.model.config.vocab_size}; lower data.vocabulary"
            )

    def forward(self, **batch: Any) -> Any:
        return self.model(**batch)
