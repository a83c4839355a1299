"""What data modules hand to tasks: a description of the data, and batches."""

import random
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection

IGNORE = -100  # a target that is padding
GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)


@dataclass
class DataInfo:
    """All that a task must know of its data. A run stores it as `data.json`."""

    inputs: int  # features, image channels or vocabulary size
    outputs: int  # classes, target values or vocabulary size
    shape: list[int]  # of one input
    fingerprint: str  # changes when the data does
    sizes: dict[str, int] = field(default_factory=dict)  # samples or tokens in each split
    classes: list[str] | None = None
    mean: list[float] | None = None  # by channel, of pixels scaled to [0, 1]
    std: list[float] | None = None
    tokens: bool = False  # inputs are token ids
    byte_level: bool = False  # a token is one byte
    vocabulary: list[int] | None = None  # the byte of each token, where known
    preprocessing: dict[str, Any] = field(default_factory=dict)  # anything else that new inputs must go through
    class_counts: list[int] | None = None  # training samples of each class, where known
    architecture: dict[str, Any] = field(default_factory=dict)  # what a published network needs to be built again
    patch_covariance: list[list[float]] | None = None  # of the normalised images' 2 x 2 patches, where asked for
    multi_label: bool = False  # a sample has a target for each class

    @classmethod
    def of(cls, stored: Any) -> "DataInfo | None":
        """From a stored dict, which may have more keys. None for anything else that a checkpoint has in its place."""
        if not (isinstance(stored, dict) and "fingerprint" in stored):
            return None
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})

    @property
    def spells_text(self) -> bool:
        """Whether it is known which bytes each token stands for."""
        return bool(self.vocabulary or self.preprocessing.get("token_bytes"))


@dataclass
class Batch:
    """One device's share of one micro-batch. It unpacks as `x, y = batch`."""

    x: Any
    y: Any
    rows: slice  # which rows of the global batch these are
    size: int  # rows in the global batch
    index: int  # which global batch of the epoch
    real: bool = True  # False: there was no row left for this device, and these count for nothing

    def __iter__(self) -> Iterator[Any]:
        return iter((self.x, self.y))

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start

    def to(self, device: torch.device) -> "Batch":
        if all(isinstance(part, torch.Tensor) and part.device == device for part in self):
            return self
        x, y = apply_to_collection(
            [self.x, self.y], torch.Tensor, torch.Tensor.to, device, non_blocking=device.type == "cuda"
        )
        return replace(self, x=x, y=y)

    def pin_memory(self) -> "Batch":
        x, y = apply_to_collection([self.x, self.y], torch.Tensor, lambda t: t.pin_memory() if t.is_cpu else t)
        return replace(self, x=x, y=y)


def parts_of(value: Any) -> list[Any]:
    """What a container or a dataclass holds."""
    if isinstance(value, list | tuple | Batch):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.values())
    return [getattr(value, part.name, None) for part in fields(value)] if is_dataclass(value) else []


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Those of a batch, or of any nest of containers."""
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for part in parts_of(value) for tensor in tensors_in(part)]


def is_image(value: Any) -> bool:
    """Whether a sample begins with one image, channels first."""
    return any(first.ndim == 3 and len(first) in (1, 3, 4) for first in tensors_in(value)[:1])


def samples_in(batch: Any, drawn: int | None = None) -> int:
    """Of any batch: the rows of its first tensor, or the length of a list of samples that were not stacked.

    Where the loader knows how many it has `drawn`, that tells a list of samples from a list of a batch's parts.
    """
    lists, first = [], batch
    while parts := parts_of(first):
        lists += [parts] if isinstance(first, list | tuple) else []
        first = parts[0]
    rows = [tensor.size(0) for tensor in tensors_in(batch) if tensor.ndim]
    if drawn and (not rows or drawn in rows or drawn in map(len, lists)):
        return drawn
    if not rows:
        return len(first) if getattr(first, "ndim", 0) else len(lists[-1]) if lists else 1
    if len(lists) == 1 and len(lists[0]) == len(rows) <= 3:  # as in `x, y = batch`
        return rows[0]
    images = [parts for parts in lists if all(map(is_image, parts))]
    return len(images[-1]) if images else rows[0]


def reseed(*key: int | str) -> int:
    """Seed the global generators of the CPU from `key`, and return the seed.

    Randomness is never saved and restored. It is derived anew from the position in the run, so a resume cannot lose it.
    """
    seed = zlib.crc32(" ".join(map(str, key)).encode())
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` takes 200 times as long
    np.random.seed(seed)
    random.seed(seed)
    return seed
