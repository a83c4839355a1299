"""New inputs for a plain module, in the form of its own batches, which is what its batch transfer hooks expect."""

from collections.abc import Mapping
from typing import Any

from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from ..errors import InputError

HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
LOADERS = ("predict_dataloader", "val_dataloader", "train_dataloader")

Part = LightningModule | LightningDataModule


def transfer_hook(*parts: Part | None) -> str | None:
    """The name of one that any of them has."""
    found = ((part, hook) for part in parts for hook in HOOKS if part is not None and is_overridden(hook, part))
    return next((f"{type(part).__name__}.{hook}" for part, hook in found), None)


class BatchForm:
    """Puts inputs in the place of those of one of the run's batches, and takes them out again after the hooks."""

    def __init__(self, module: LightningModule, data: LightningDataModule | None) -> None:
        self.hook = transfer_hook(data, module)
        parts = [part for part in (data, module) if part is not None]
        self.loaders = [
            (part, name, getattr(part, name)) for name in LOADERS for part in parts if is_overridden(name, part)
        ]
        self.example: Any = None
        self.key: Any = None  # of the inputs in it

    def learn(self) -> None:
        """Once the Trainer has set the data up for prediction."""
        if not (self.hook and self.loaders):
            return
        owner, name, loader = self.loaders[0]
        if name != LOADERS[0]:
            owner.setup("fit")
        self.example = next(iter(CombinedLoader(loader()).flattened[0]))

    def around(self, x: Any) -> Any:
        """The other parts of the batch, such as targets, repeat the first sample's."""
        if self.example is None or isinstance(self.example, Tensor) or not isinstance(x, Tensor):
            return x
        parts = dict(enumerate(self.example) if isinstance(self.example, list | tuple) else {})
        parts |= self.example if isinstance(self.example, Mapping) else {}
        tensors = {key: part for key, part in parts.items() if isinstance(part, Tensor) and part.ndim}
        if not tensors:
            raise InputError(
                f"{self.hook} takes a {type(self.example).__name__}, in which --input finds no place for a tensor\n"
                "write a `predict_dataloader` for the new inputs, and leave --input out"
            )
        self.key = max(tensors, key=lambda key: tensors[key].shape[1:] == x.shape[1:])
        rows = len(tensors[self.key])
        for key, part in parts.items():
            if isinstance(part, list | tuple) and len(part) == rows:
                parts[key] = [part[0]] * len(x)
            elif key in tensors and len(part) == rows:
                parts[key] = part[[0] * len(x)]
        parts[self.key] = x
        if isinstance(self.example, Mapping):
            return parts
        return getattr(self.example, "_make", list)(parts.values())  # a named tuple stays one

    def inputs_in(self, batch: Any) -> Any:
        return batch if self.key is None or isinstance(batch, Tensor) else batch[self.key]
