"""Any torch `Dataset`. It is read sample by sample, so this is the one source that gains from `num_workers`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, Subset, default_collate

from project.core.batch import IGNORE, DataInfo
from project.core.data.storage import digest
from project.core.engine.resume.workers import reseed_all
from project.core.errors import InputError, suggestion
from project.core.runs.terminal import progress
from project.data.samples import SampleData, are_labels, for_each_class, usual_type


@dataclass
class Collated:
    dataset: Any
    split: str
    classes: int | None = None
    collate: Callable[[list[Any]], Any] = default_collate
    double: bool = False  # set by the data module
    renumbered: Tensor | None = None  # the training set's label for each of its own

    def __len__(self) -> int:
        return len(self.dataset)

    def gather(self, indices: Tensor, key: tuple[int, int, int]) -> tuple[Any, Any]:
        seed, step, first = key
        samples = []
        for row, index in enumerate(indices.tolist(), first):
            reseed_all("sample", seed, step, row)  # random transforms then repeat, in any worker and after a resume
            samples.append(self.dataset[index])
        try:
            batch = apply_to_collection(self.collate(samples), Tensor, usual_type, self.double)
            x, y = batch if isinstance(batch, list | tuple) else (dict(batch), None)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"the {self.split} samples must be (x, y) pairs or dicts of tensors of one shape, or have a "
                f"collate_fn: {error}"
            ) from error
        for name, part in (("input", x), ("target", y)):
            if isinstance(part, Tensor) and part.is_floating_point():
                self.refuse(indices, ~part.isfinite(), f"a NaN or an infinity in its {name}")
        if self.classes and y is not None and not for_each_class(x, y, self.classes):
            y, count = y.long(), self.classes if self.renumbered is None else len(self.renumbered)
            outside = (y < 0) | (y >= count)
            if y.ndim > 1:  # in a mask, a place may be left out
                outside &= y != IGNORE
            self.refuse(indices, outside, f"a label out of the range 0 to {count - 1}")
            if self.renumbered is not None:
                y = y.where(y == IGNORE, self.renumbered[y.clamp(min=0)])
        return x, y

    def refuse(self, indices: Tensor, wrong: Tensor, fault: str) -> None:
        if wrong.any():
            raise InputError(
                f"{self.split} sample {indices[wrong.nonzero()[0, 0]]} has {fault}; fix it or leave it out"
            )


def targets_of(x: Any, y: Any) -> Any:
    return x.get("labels") if y is None and isinstance(x, dict) else y


def class_names_of(dataset: Any) -> list[str]:
    """Those of a data set that numbers the classes which it has found, as torchvision's `ImageFolder` does."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    names = list(names) if isinstance(names, list | tuple | np.ndarray) else []
    numbers = getattr(dataset, "class_to_idx", None) or {name: number for number, name in enumerate(names)}
    in_order = all(isinstance(name, str) and numbers.get(name) == number for number, name in enumerate(names))
    return names if in_order else []


def match_classes(splits: dict[str, Collated]) -> None:
    """By name: a split that lacks a class gives all later classes other numbers than the training set does."""
    trained = class_names_of(splits["train"].dataset)
    for split, collated in splits.items():
        own = class_names_of(collated.dataset)
        if not trained or not own or own == trained:
            continue
        for name in own:
            if name not in trained:
                fix = suggestion(name, trained) or "; add it or remove it"
                raise InputError(f"the class {name} is in the {split} data set but not in the training set{fix}")
        collated.renumbered = torch.tensor([trained.index(name) for name in own])


def all_targets(collated: Collated, purpose: str) -> Iterator[Any]:
    with progress(purpose, len(collated), "samples", quiet=True) as bar:
        for indices in torch.arange(len(collated)).split(256):
            yield targets_of(*collated.gather(indices, (0, 0, 0)))
            bar.update(len(indices))


def count_labels(collated: Collated) -> int:
    return 1 + max(int(y.max()) for y in all_targets(collated, "counting the classes; `classes` would say"))


def single_targets(collated: Collated) -> np.ndarray:
    """Each sample's label or value, for folds to share out evenly. Samples with a mask or the like all count alike."""
    parts = []
    for y in all_targets(collated, "reading the targets, for the folds"):
        if not isinstance(y, Tensor) or y.numel() != len(y):
            return np.zeros(len(collated), np.int64)
        parts.append(y.flatten().cpu())
    return torch.cat(parts).numpy()


class Datasets(SampleData):
    """Map-style data sets of (x, y) pairs, or of dicts for a model that computes its own loss.

    Args:
        classes: The classes' names, or their number. By default, where the targets (or a dict's `labels`) are
            single integers or masks of them, the training set's `classes` attribute, or else one pass over it, tells.
        collate_fn: Makes (x, y), or a dict, of a list of samples, as for a DataLoader.
    """

    def __init__(
        self,
        train: Dataset | None = None,
        val: Dataset | None = None,
        test: Dataset | None = None,
        classes: int | list[str] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.datasets: dict[str, Any] = {"train": train, "val": val, "test": test}
        self.classes, self.collate = classes, collate_fn or default_collate

    def fold_of(self, whole: Collated) -> dict[str, Collated]:
        """Both parts come from the training set, so its random transforms apply in validation too."""
        parts = self.divide(single_targets(whole), {} if self.datasets["val"] else {"val": 0.0}, seed=0)
        return {name: replace(whole, dataset=Subset(whole.dataset, part.tolist())) for name, part in parts.items()}

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        train = self.datasets["train"]
        if train is None:
            raise InputError("no data set; set data.train, or, if it was given in Python, pass `dataset=` again")
        given = {name: dataset for name, dataset in self.datasets.items() if dataset is not None}
        splits = {name: Collated(dataset, name, collate=self.collate) for name, dataset in given.items()}
        for name, collated in splits.items():
            if (
                isinstance(collated.dataset, IterableDataset)
                or not hasattr(collated.dataset, "__len__")
                or not len(collated)
            ):
                raise InputError(
                    f"the {name} data set needs indexing and a length above 0, which exact resume rests on"
                )
        whole = splits["train"]
        if self.folds:
            splits |= self.fold_of(whole)
        # A data set may be large and slow, so its fingerprint covers its length and 16 samples.
        probes = [collated.gather(torch.arange(16) * len(collated) // 16, (0, 0, 0)) for collated in splits.values()]
        sizes = {name: len(collated) for name, collated in splits.items()}
        fingerprint = digest(sizes, apply_to_collection(probes, Tensor, lambda t: t.cpu().double().numpy()))
        match_classes(splits)
        stored = self.context.stored
        if stored and stored.fingerprint == fingerprint:  # nothing needs to be counted again
            for collated in splits.values():
                collated.classes = len(stored.classes or []) or None
            return stored, splits
        x, y = probes[0]
        target, known = targets_of(x, y), self.classes
        if known is None and are_labels(x, target):
            known = getattr(train, "classes", None) or count_labels(whole)
        classes = [str(name) for name in (range(known) if isinstance(known, int) else known or [])] or None
        for collated in splits.values():
            collated.classes = len(classes) if classes else None
        multi_label = bool(classes) and for_each_class(x, y, len(classes or []))
        if isinstance(x, dict):
            x = next((part for part in x.values() if isinstance(part, Tensor)), None)
        shape = list(x.shape[1:]) if isinstance(x, Tensor) else []
        if classes:
            outputs = len(classes)
        elif not isinstance(target, Tensor):
            outputs = 2
        elif y is None and not target.is_floating_point():
            outputs = count_labels(whole)  # a label for each token
        else:
            outputs = target[0].numel()
        inputs = shape[0] if shape else 1
        return DataInfo(inputs, outputs, shape, fingerprint, sizes, classes, multi_label=multi_label), splits
