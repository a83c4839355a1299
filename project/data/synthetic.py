"""Data that is drawn from the run's seed, so there is nothing to download."""

from typing import Any

import torch

from project.core.batch import DataInfo
from project.core.data.labels import class_names
from project.core.data.limits import fits_memory
from project.core.data.storage import digest
from project.core.errors import at_least
from project.data.samples import Arrays, SampleData, describe


class RandomClasses(SampleData):
    """Normal features with random labels. They can only be memorised, so there is no validation split."""

    def __init__(self, samples: int = 4096, features: int = 512, classes: int = 10, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        at_least(1, samples=samples, features=features)
        at_least(2, classes=classes)
        self.samples, self.features, self.classes = samples, features, classes

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        names = class_names(self.classes)
        fits_memory(self.samples * (4 * self.features + 8), "the data", "lower data.samples or data.features")
        generator = torch.Generator().manual_seed(self.seed + 1)  # not the stream that draws the weights
        x = torch.randn(self.samples, self.features, generator=generator)
        y = torch.randint(self.classes, (self.samples,), generator=generator)
        return describe({"train": Arrays(x, y)}, names, digest(self.seed, x.shape, self.classes))


class Cosine(SampleData):
    """Inputs uniform in (-10, 10), with their cosines as targets. `held_out` more are drawn for each of val and test."""

    def __init__(self, samples: int = 1_000_000, features: int = 100, held_out: int = 10_000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        at_least(1, samples=samples, features=features)
        at_least(0, held_out=held_out)
        self.sizes, self.features = {"train": samples, "val": held_out, "test": held_out}, features

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        size = 8 * sum(self.sizes.values()) * self.features
        fits_memory(size, "the data", "lower data.samples, data.held_out or data.features")
        generator = torch.Generator().manual_seed(self.seed + 1)
        splits = {}
        for name, size in self.sizes.items():
            x = torch.empty(size, self.features).uniform_(-10, 10, generator=generator)
            splits[name] = Arrays(x, (x.double() if self.double else x).cos())
        return describe(splits, fingerprint=digest(self.seed, self.sizes, self.features))
