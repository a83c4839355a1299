"""A model of the `transformers` library, which computes its own loss."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from project.core.batch import DataInfo
from project.core.errors import InputError
from project.core.weights import account
from project.hub import cached_folder, fetch, from_stored, library
from project.networks.published_folder import write_folder


def load_published(auto: Any, name: str, **options: Any) -> tuple[Any, set[str], set[str]]:
    """The model in fp32, however it was saved; the names that got no weights; and the saved names left over."""
    options |= {"dtype": torch.float32, "ignore_mismatched_sizes": True, "output_loading_info": True}
    model, report = fetch(partial(auto.from_pretrained, **options), name, "the weights")
    head = model.get_output_embeddings()
    if model.can_generate() and head is not None and head.weight is not model.get_input_embeddings().weight:
        model.config.tie_word_embeddings = False  # the weights overrule the config, from which the run is built again
    resized = {key for key, *shapes in report["mismatched_keys"]}
    return model.train(), set(report["missing_keys"]) | resized, set(report["unexpected_keys"])


def architecture_of(model: Any, name: str) -> dict[str, Any]:
    """What a run stores of a published model, so that it never needs its source again."""
    cached, config = cached_folder(name), json.loads(model.config.to_json_string(False))
    return {"name": name, "commit": cached.name if cached else None, "config": config | {"_name_or_path": name}}


def stored_config(architecture: dict[str, Any], **changes: Any) -> Any:
    return from_stored(partial(library().AutoConfig.from_pretrained, **changes), "config.json", architecture["config"])


def source_of(architecture: dict[str, Any]) -> str:
    name, commit = architecture["name"], architecture.get("commit")
    return f"{name} at commit {commit[:7]}" if commit else name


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
        self.inputs, self.head, self.pretrained = inputs, head, pretrained
        self.notes: list[str] = []
        # Left open, the problem type is set by the first forward pass, and the second then recompiles.
        problem = "single_label_classification" if outputs > 1 else "regression"
        self.settings = {"num_labels": outputs, "problem_type": problem} | (settings or {})
        if not pretrained:
            self.build(library().AutoConfig.for_model(model_type, **self.settings))

    @property
    def auto(self) -> Any:
        return getattr(library(), f"AutoModelFor{self.head}")

    def build(self, config: Any) -> None:
        self.model = self.auto.from_config(config, dtype=torch.float32)

    def adapt(self, info: DataInfo) -> None:
        """The task calls this once, straight after the constructor."""
        if self.pretrained and info.architecture:
            self.build(stored_config(info.architecture, **self.settings))
            self.notes = [f"the architecture of {source_of(info.architecture)}, as its run stored it"]
        elif self.pretrained:
            self.model, fresh, unused = load_published(self.auto, self.pretrained, **self.settings)
            info.architecture = architecture_of(self.model, self.pretrained)
            self.notes = account(self.model, fresh, unused, source_of(info.architecture))
        if self.inputs > getattr(self.model.config, "vocab_size", self.inputs):
            raise InputError(
                f"the data has {self.inputs} tokens and the model {self.model.config.vocab_size}; lower data.vocabulary"
            )

    def forward(self, **batch: Any) -> Any:
        return self.model(**batch)

    def write_published(self, folder: Path, info: DataInfo, forward: Callable[[Tensor], Tensor]) -> None:
        write_folder(self.model, folder, info, forward, resized=False)
