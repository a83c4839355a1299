"""What a checkpoint keeps of `save_hyperparameters()`, so that `load_from_checkpoint` builds the same module."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ..runs.terminal import say_once
from ..settings.config import Config
from ..settings.signatures import class_of
from .plain_data import foreign_classes

SECTIONS = {"hyper_parameters": "model", "datamodule_hyper_parameters": "data"}  # by their keys in a checkpoint
INSTANTIATOR = "lightning.pytorch.cli.instantiate_module"


def classes_in(value: Any) -> list[str] | None:
    """Those that are not plain data. None if the value cannot be pickled at all."""
    file = io.BytesIO()
    try:
        torch.save(value, file)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return foreign_classes(io.BytesIO(file.getvalue()))


def is_data(value: Any) -> bool:
    return not any(isinstance(leaf, nn.Module) for leaf in tree_leaves(value)) and classes_in(value) == []


def is_code(value: Any) -> bool:
    """A class, a function or a partial, or several."""
    return all((callable(leaf) and not isinstance(leaf, nn.Module)) or is_data(leaf) for leaf in tree_leaves(value))


@dataclass
class Hyperparameters:
    sections: dict[str, Any]  # of the config, where they name a class
    weights_only: bool

    @classmethod
    def of(cls, config: Config) -> "Hyperparameters":
        written = config.stored()
        names = [name for name in SECTIONS.values() if config[name] and name not in config.objects]
        classes = [name for name in names if isinstance(class_of(config, name), type)]  # and no function that makes one
        sections = {
            name: written[name] if isinstance(written[name], dict) else {"class_path": written[name]}
            for name in classes
        }
        return cls(sections, config["weights_only"])

    def stored(self, key: str, values: dict[str, Any]) -> dict[str, Any]:
        objects = {name for name, value in values.items() if not is_data(value)}
        section = self.sections.get(SECTIONS[key])
        if objects and section:  # the config's own words for them, which Lightning turns into objects again
            written = section.get("init_args", {}) | section.get("dict_kwargs", {})
            kept = {name: written[name] if name in objects else values[name] for name in written if name in values}
            return kept | {"_class_path": section["class_path"], "_instantiator": INSTANTIATOR}
        allowed = {name for name in objects if not self.weights_only or is_code(values[name])}
        left_out = objects - {name for name in allowed if classes_in(values[name]) is not None}
        if left_out:
            fix = "; `weights_only: false` keeps those that can be pickled" if self.weights_only else ""
            say_once(f"checkpoints leave out the hyperparameters {', '.join(sorted(left_out))}, which are objects{fix}")
        return {name: value for name, value in values.items() if name not in left_out}
