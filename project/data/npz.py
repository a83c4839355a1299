"""The user's own arrays, in an `.npz` file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from project.batch import DataInfo
from project.data.samples import Arrays, SampleData, describe, hold_out
from project.data.storage import existing, reading
from project.errors import InputError, at_least

__all__ = ["Npz"]


def numbers(array: np.ndarray, where: str, first: int = 0) -> np.ndarray:
    """The array as float32, all of it finite. `first` is the number of its first row, for the message."""
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError(f"{where} is {array.dtype} {array.shape}; it must be real numbers, a row for each sample")
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    if len(rows := np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))):
        raise InputError(f"{where} has a NaN or an infinity in row {first + rows[0]}; fill in or drop such rows")
    return array


class Npz(SampleData):
    """`path` holds `x` and `y` (or `x_train` and `y_train`), and perhaps `x_val`, `y_val`, `x_test` and `y_test`.

    Args:
        labels: `y` holds class numbers from 0. If false, it holds real targets, (N,) or (N, outputs).
        classes: The classes' names, or their number. By default, those of the training labels.
        flatten: Make each input one row of features, as MLPs need.
        val_fraction: The share that is held out where there is no `x_val`; picked by `split_seed`.
    """

    def __init__(
        self,
        path: str | None = None,
        labels: bool = True,
        classes: int | list[str] | None = None,
        flatten: bool = True,
        val_fraction: float = 0.1,
        split_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        at_least(0, split_seed=split_seed)
        self.path, self.labels, self.flatten = path, labels, flatten
        self.classes, self.val_fraction, self.split_seed = classes, val_fraction, split_seed

    def read(self, path: Path) -> dict[str, Arrays]:
        with reading(path, "an .npz of plain arrays"), np.load(path) as file:
            stored = dict(file)
        splits: dict[str, Arrays] = {}
        for split, ending in {"train": "_train" if "x_train" in stored else "", "val": "_val", "test": "_test"}.items():
            names = f"x{ending}", f"y{ending}"
            if split != "train" and not stored.keys() & names:
                continue
            if not stored.keys() >= set(names):
                raise InputError(f"{path} needs arrays named {names[0]} and {names[1]}, but has: {', '.join(stored)}")
            x, y = (numbers(stored[name], f"{name} in {path}") for name in names)
            if len(x) != len(y) or y.ndim > 2 or self.labels and y.size != len(y):
                wanted = f"({len(x)},)" if self.labels else f"({len(x)},) or ({len(x)}, outputs)"
                raise InputError(
                    f"{names[1]} in {path} has shape {y.shape}; beside {names[0]} {x.shape} it must be {wanted}"
                )
            x = x.reshape(len(x), math.prod(x.shape[1:])) if self.flatten or x.ndim == 1 else x
            splits[split] = Arrays(x, y.reshape(len(y)) if self.labels else y.reshape(len(y), -1))
            if (x.shape[1:], y[0].size) != (splits["train"].x.shape[1:], splits["train"].y[0].size):
                raise InputError(
                    f"{names[0]} {x.shape} and {names[1]} {y.shape} in {path} are not shaped as the training arrays"
                )
        return splits

    def name_classes(self, splits: dict[str, Arrays]) -> list[str]:
        """Check the labels, and make them integers."""
        known = self.classes or len(np.unique(np.append(splits["train"].y, 0)))
        names = [str(label) for label in range(known)] if isinstance(known, int) else known
        for split, arrays in splits.items():
            if len(rows := np.flatnonzero((arrays.y % 1 != 0) | (arrays.y < 0) | (arrays.y >= len(names)))):
                raise InputError(
                    f"the {split} label {arrays.y[rows[0]]:g} in row {rows[0]} of {self.path} is out of range: labels are "
                    f"whole numbers from 0 to {len(names) - 1}\nrenumber them, set data.classes, or train a regressor"
                )
            arrays.y = arrays.y.astype(np.int64)
        if len(names) < 2:
            raise InputError(f"{self.path} has only one class; a classifier needs at least 2")
        return names

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        self.path = str(path := existing(self.path, "an .npz file with arrays x and y"))
        splits = self.read(path)
        classes = self.name_classes(splits) if self.labels else None
        if "val" not in splits:
            x, y = splits["train"].x, splits["train"].y
            parts = hold_out(y if self.labels else np.zeros(len(y)), {"val": self.val_fraction}, self.split_seed)
            splits |= {name: Arrays(x, y, indices) for name, indices in parts.items()}
        return describe(splits, classes)
