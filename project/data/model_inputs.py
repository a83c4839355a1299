"""Seeded random batches in the form that Hugging Face models take, for measuring throughput."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from project.core.batch import DataInfo
from project.core.data.labels import class_names
from project.core.data.limits import fits_memory
from project.core.data.storage import digest
from project.core.errors import at_least
from project.data.samples import SampleData


@dataclass
class Keywords:
    """Named tensors, samples first. The labels are among the inputs, so there are no targets."""

    tensors: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.tensors["labels"])

    def gather(self, indices: Tensor, key: object) -> tuple[dict[str, Tensor], None]:
        return {name: tensor.index_select(0, indices) for name, tensor in self.tensors.items()}, None


class RandomInputs(SampleData):
    inputs: int
    shape: list[int]

    def __init__(self, samples: int = 512, held_out: int = 16, classes: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        at_least(1, samples=samples, held_out=held_out)
        at_least(2, classes=classes)
        self.sizes, self.classes = {"train": samples, "val": held_out, "test": held_out}, classes

    def draw(self, size: int, generator: torch.Generator) -> dict[str, Tensor]:
        raise NotImplementedError

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        names = class_names(self.classes)
        size = 4 * sum(self.sizes.values()) * math.prod(self.shape)
        fits_memory(size, f"inputs of shape {self.shape}", "lower data.samples, or the size of an input")
        generator = torch.Generator().manual_seed(self.seed + 1)
        splits = {
            name: Keywords(
                self.draw(size, generator) | {"labels": torch.randint(self.classes, (size,), generator=generator)}
            )
            for name, size in self.sizes.items()
        }
        fingerprint = digest(self.seed, self.sizes, self.inputs, self.shape, self.classes)
        return DataInfo(
            self.inputs, self.classes, self.shape, fingerprint, self.sizes, names, tokens=len(self.shape) == 1
        ), splits


class RandomTokens(RandomInputs):
    def __init__(self, seq_len: int = 128, vocabulary: int = 30522, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        at_least(1, seq_len=seq_len, vocabulary=vocabulary)
        self.inputs, self.shape = vocabulary, [seq_len]

    def draw(self, size: int, generator: torch.Generator) -> dict[str, Tensor]:
        return {"input_ids": torch.randint(self.inputs, (size, *self.shape), generator=generator)}


class RandomPixels(RandomInputs):
    def __init__(self, size: int = 224, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        at_least(1, size=size)
        self.inputs, self.shape = 3, [3, size, size]

    def draw(self, size: int, generator: torch.Generator) -> dict[str, Tensor]:
        return {"pixel_values": torch.randn(size, *self.shape, generator=generator)}
