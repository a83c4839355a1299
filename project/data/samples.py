"""Data that is made of separate samples. A batch is cut from arrays in one indexing operation."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from project.core.batch import DataInfo
from project.core.data.base import DataModule
from project.core.data.folds import deal, hold_out, strata_of, stratum_of_each_group
from project.core.data.limits import fits_memory
from project.core.data.mapped import MapsByName
from project.core.data.storage import BLOCK, digest, reading
from project.core.errors import InputError, at_least, listed
from project.core.runs.files import atomic
from project.core.runs.terminal import notice

TRAINED, HASHED = "trained.npy", 1 << 24  # in the run folder; and the most values that are read for it


class Indexable(Protocol):
    def __len__(self) -> int: ...

    def gather(self, indices: Tensor, key: tuple[int, int, int]) -> tuple[Any, Any]:
        """The samples at `indices`. Any randomness must come from `key`: (seed, step, row of the first)."""


def usual_type(tensor: Tensor, double: bool = False) -> Tensor:
    """NumPy makes float64 by default, and networks take float32, unless the run is in `double` precision."""
    return tensor.float() if tensor.dtype == torch.float64 and not double else tensor


def are_labels(x: Any, y: Any) -> bool:
    """Single integers, or a mask of them with one for each pixel or token."""
    if not isinstance(y, Tensor) or y.is_floating_point():
        return False
    if y.ndim == 1:
        return True
    if not isinstance(x, Tensor):
        return False
    has_channels = x.is_floating_point() or x.ndim > 2
    return y.shape[1:] == (x.shape[2:] if has_channels else x.shape[1:])


def for_each_class(x: Any, y: Any, classes: int) -> bool:
    """Whether a sample has a target for each class, as with several labels or soft ones."""
    return isinstance(y, Tensor) and y.shape[1:] == (classes,) and not are_labels(x, y)


def sample_hashes(array: np.ndarray) -> np.ndarray:
    """One for each sample, of its values as float32."""
    width = math.prod(array.shape[1:])
    factors = np.random.RandomState(0).randint(2**64, size=width, dtype=np.uint64)  # a stream that NumPy keeps as it is
    hashes, rows = np.empty(len(array), np.uint64), max(1, BLOCK // (8 * width))
    for first in range(0, len(array), rows):
        with np.errstate(over="ignore"):
            values = array[first : first + rows].reshape(-1, width).astype(np.float32) + 0  # which makes -0.0 into 0.0
        bits = values.view(np.uint32)
        hashes[first : first + rows] = (bits ^ bits >> 16).astype(np.uint64) @ factors  # round numbers end in zeros
    return hashes


class Arrays(MapsByName):
    """Inputs and targets, samples first: tensors, arrays or memory maps. `subset` picks some without copying them."""

    double = False  # set by the data module

    def __init__(self, x: Any, y: Any, subset: Any = None) -> None:
        if len(x) != len(y):
            raise InputError(f"there are {len(x)} inputs but {len(y)} targets; each input needs one")
        self.x, self.y = x, y
        self.subset = None if subset is None else torch.as_tensor(subset)

    def __len__(self) -> int:
        return len(self.x if self.subset is None else self.subset)

    def gather(self, indices: Tensor, key: object = None) -> tuple[Tensor, Tensor]:
        indices = indices if self.subset is None else self.subset[indices]
        x, y = (
            array.index_select(0, indices) if isinstance(array, Tensor) else torch.from_numpy(array[indices.numpy()])
            for array in (self.x, self.y)
        )
        y = y.long() if y.dtype in (torch.uint8, torch.int16, torch.int32) else y
        return usual_type(x, self.double), usual_type(y, self.double)

    def targets(self) -> np.ndarray:
        y = np.asarray(self.y.cpu() if isinstance(self.y, Tensor) else self.y)
        return y if self.subset is None else y[self.subset.numpy()]

    def hashes(self, every: int = 1) -> np.ndarray:
        """Of each sample's input and target."""
        parts = (self.gather(indices) for indices in torch.arange(0, len(self), every).split(4096))
        return np.concatenate(
            [sample_hashes(x.float().numpy()) ^ sample_hashes(y.float().numpy()) * 3 for x, y in parts]
        )

    def to(self, device: torch.device) -> "Arrays":
        try:
            moved = Arrays(*(part.to(device) for part in self.gather(torch.arange(len(self)))))
        except torch.OutOfMemoryError:
            raise InputError(f"the data does not fit on {device}; add --data.on_device false") from None
        moved.double = self.double
        return moved


@dataclass
class Samples:
    """The global batches of a split: in order without a seed, else in an order that (seed, epoch) fixes."""

    dataset: Indexable
    rows: int
    seed: int | None = None
    replacement: bool = False
    drop_last: bool = False
    device: torch.device | None = None
    _orders: dict[int, Tensor] = field(default_factory=dict)  # of the current epoch alone

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.rows)
        return whole + (rest > 0 and not self.drop_last)

    def size(self, step: int) -> int:
        return self.rows if self.replacement else min(self.rows, len(self.dataset) - step % len(self) * self.rows)

    def take(self, step: int, rows: slice) -> tuple[Any, Any]:
        epoch, index = divmod(step, len(self))
        if epoch not in self._orders:
            self._orders = {epoch: torch.as_tensor(self._order(epoch), device=self.device)}
        first = index * self.rows
        indices = self._orders[epoch][first + rows.start : first + rows.stop]
        return self.dataset.gather(indices, (self.seed or 0, step, rows.start))

    def _order(self, epoch: int) -> np.ndarray:
        if self.seed is None:
            return np.arange(len(self.dataset))
        rng = np.random.default_rng([self.seed, epoch])
        if self.replacement:
            return rng.integers(len(self.dataset), size=len(self) * self.rows)
        return rng.permutation(len(self.dataset))


class SampleData(DataModule):
    """Subclass it and write `load`, whose splits are `Arrays`.

    Args:
        replacement: Draw every batch independently. An epoch is then as many steps as one pass would take.
        drop_last: Leave out an epoch's short last batch, in training only.
        folds: Cut the training data into so many folds, and validate on the one that `fold` numbers from 0.
    """

    def __init__(
        self, replacement: bool = False, drop_last: bool = False, folds: int | None = None, fold: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        at_least(2, folds=folds)
        if not 0 <= fold < (folds or 1):
            raise InputError(f"fold {fold} does not exist; set data.folds to K, and data.fold from 0 to K - 1")
        self.replacement, self.drop_last, self.folds, self.fold = replacement, drop_last, folds, fold

    def divide(
        self, y: np.ndarray, fractions: dict[str, float], seed: int, groups: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Indices into the training data's targets `y`, for `train` and for each split of `fractions`.

        Samples with equal `groups` stay together. With `folds`, `test` is what it would be without, and the rest is
        shared between `train` and `val`; a validation split of the data's own is then not used.
        """
        groups = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
        classes = np.zeros(len(y)) if y.dtype.kind == "f" else strata_of(y)
        chosen = hold_out(stratum_of_each_group(classes, groups), fractions, seed)
        self.divided = {name: np.flatnonzero(np.isin(groups, part)) for name, part in chosen.items()}
        if self.folds:
            if "val" not in fractions:
                self.notes.append(f"fold {self.fold} of {self.folds} takes the place of the data's validation split")
            pool = np.setdiff1d(np.arange(len(y)), self.divided.get("test", []))
            inside = deal(strata_of(y[pool]), groups[pool], self.folds, seed) == self.fold
            self.divided |= {"train": pool[~inside], "val": pool[inside]}
        return self.divided

    def store(self, folder: Path) -> None:
        """Hashes of the training samples, or of evenly spread ones where they are very many."""
        train = self.splits["train"]
        if isinstance(train, Arrays):
            hashes = train.hashes(every=1 + len(train) * math.prod(self.info.shape) // HASHED)
            with atomic(folder / TRAINED) as partial, partial.open("wb") as file:
                np.save(file, hashes)

    def trained_in(self, info: DataInfo, splits: dict[str, Any]) -> dict[str, np.ndarray]:
        """For each held-out split, which of its samples were trained on, as other data is split anew by `load`."""
        folder, stored = self.context.weights_from, self.context.stored
        if not (folder and stored and stored.fingerprint != info.fingerprint and (folder / TRAINED).exists()):
            return {}
        with reading(folder / TRAINED):
            trained = np.load(folder / TRAINED)
        if len(np.unique(trained)) < 0.9 * len(trained):  # samples repeat by nature, so new ones will too
            return {}
        held_out = {name: part for name, part in splits.items() if name != "train" and isinstance(part, Arrays)}
        found = {name: np.isin(part.hashes(), trained) for name, part in held_out.items()}
        if len(trained) < stored.sizes["train"] and any(map(np.any, found.values())):
            raise InputError("the run has trained on held-out samples of this data; give data without them")
        return {name: seen for name, seen in found.items() if seen.any()}

    def leave_out_trained(self, info: DataInfo, splits: dict[str, Any]) -> None:
        for name, seen in self.trained_in(info, splits).items():
            notice(f"{name} samples that the run has trained on, left out: {seen.sum():,} of {len(seen):,}")
            part, kept = splits[name], np.flatnonzero(~seen)
            part.subset = torch.as_tensor(kept) if part.subset is None else part.subset[kept]
            info.sizes[name], self.divided[name] = len(kept), part.subset.numpy()
            if not len(kept):
                del splits[name], info.sizes[name]

    def sample_ids(self, split: str) -> dict[str, Any]:
        return {"row": self.divided[split].tolist()} if split in self.divided else {}

    @property
    def double(self) -> bool:
        """Whether the run trains in float64, so that data must not be rounded to float32 on the way."""
        return self.context.double

    @cached_property
    def _loaded(self) -> tuple[DataInfo, dict[str, Any]]:
        info, splits = super()._loaded
        if self.folds and not self.divided:
            raise InputError(
                f"{type(self).__name__} has no folds, as its `load` does not call `divide`; omit data.folds"
            )
        for dataset in splits.values():
            if hasattr(dataset, "double"):
                dataset.double = self.double
        if self.context.evaluating:
            self.leave_out_trained(info, splits)
        if info.classes:
            self.notes.insert(0, f"{len(info.classes):,} classes: {listed(info.classes)}")
        return info, splits

    def source(self, split: str, rows: int, device: torch.device) -> Samples:
        dataset = self.splits[split]
        moved = device if isinstance(dataset, Arrays) and device.type != "cpu" else None
        dataset = dataset.to(moved) if moved else dataset
        if split != "train":
            return Samples(dataset, rows, device=moved)
        if self.replacement:  # otherwise a batch is no larger than the data
            size = rows * 8 + min(rows, self.batch_size) * 4 * math.prod(self.info.shape)  # indices, and float32 inputs
            fits_memory(size, f"a batch of {rows:,} rows", "lower data.batch_size")
        samples = Samples(dataset, rows, self.seed, self.replacement, self.drop_last, moved)
        if not len(samples):
            raise InputError(
                f"{len(dataset)} training samples are too few for a batch of {rows}; lower data.batch_size"
            )
        return samples


def describe(
    splits: dict[str, Arrays], classes: list[str] | None = None, fingerprint: str | None = None
) -> tuple[DataInfo, dict[str, Any]]:
    """What `load` returns, worked out from the arrays. Without a `fingerprint`, they are read once to make one."""
    if not len(splits["train"]):
        raise InputError("there are no training samples; add data, or lower data.val_fraction")
    splits = {name: arrays for name, arrays in splits.items() if len(arrays)}
    fingerprint = fingerprint or digest([(arrays.x, arrays.y, arrays.subset) for arrays in splits.values()])
    x, y = splits["train"].gather(torch.tensor([0]))
    sizes = {name: len(arrays) for name, arrays in splits.items()}
    info = DataInfo(x.size(1), len(classes) if classes else y.numel(), list(x.shape[1:]), fingerprint, sizes, classes)
    info.multi_label = bool(classes) and for_each_class(x, y, info.outputs)
    if classes and y.ndim == 1 and not y.is_floating_point():
        info.class_counts = np.bincount(splits["train"].targets().clip(min=0), minlength=len(classes)).tolist()
    return info, splits
