"""The user's own arrays, in an `.npz` file."""

from pathlib import Path
from typing import Any

import numpy as np

from project.core.batch import DataInfo
from project.core.data.array_files import array_names, looks_channels_last, numbers, pair_up, read_arrays
from project.core.data.labels import number_labels
from project.core.data.names import skipped_note
from project.core.data.storage import digest, existing
from project.core.errors import InputError, at_least, listed
from project.data.readers.known_samples import KnownSamples
from project.data.samples import Arrays, describe, sample_hashes


def fingerprint(splits: dict[str, Arrays]) -> str:
    """Of the values as float32, so that it is the same at any `trainer.precision`."""

    def rounded(array: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return array.astype(np.float32) if array.dtype == np.float64 else array

    return digest([(rounded(arrays.x), rounded(arrays.y), arrays.subset) for arrays in splits.values() if len(arrays)])


class Npz(KnownSamples):
    """`path` holds `x` and `y` (or `x_train` and `y_train`), and perhaps `x_val`, `y_val`, `x_test` and `y_test`.

    Other usual spellings work too, such as `X_valid` and `train_labels`.

    Args:
        labels: `y` holds classes, as whole numbers or text. If false, it holds real targets, (N,) or (N, outputs).
        classes: The names, or the number, of the classes that labels from 0 stand for. By default, the labels themselves.
        flatten: Make each input one row of features, as MLPs need.
        val_fraction: The share that is held out where there is no `x_val`; picked by `split_seed`.
        channels_last: Whether the last axis holds channels, and so moves to the front. By default, the shape tells.
        arrays: Use only the arrays of these names. By default, all that have a usual one.
    """

    def __init__(
        self,
        path: str | None = None,
        labels: bool = True,
        classes: int | list[str] | None = None,
        flatten: bool = True,
        val_fraction: float = 0.1,
        split_seed: int = 0,
        channels_last: bool | None = None,
        arrays: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        at_least(0, split_seed=split_seed)
        if channels_last and flatten:
            raise InputError("data.flatten leaves no axes, so data.channels_last would be ignored; set one to false")
        self.path, self.labels, self.flatten, self.channels_last = path, labels, flatten, channels_last
        self.classes, self.val_fraction, self.split_seed, self.arrays = classes, val_fraction, split_seed, arrays

    def moves_channels(self, shape: tuple[int, ...]) -> bool:
        if self.flatten or len(shape) < 3:
            return False
        if self.channels_last is not None:
            return self.channels_last
        trained_so = self.inherited is not None and self.inherited.shape == list(shape[1:])
        return looks_channels_last(shape) and not trained_so

    def read(self, path: Path, pairs: dict[str, tuple[str, str]]) -> dict[str, Arrays]:
        stored = read_arrays(path, [name for pair in pairs.values() for name in pair])
        splits: dict[str, Arrays] = {}
        for split, (x_name, y_name) in pairs.items():
            x = numbers(stored.pop(x_name), f"{x_name} in {path}", double=self.double)
            y = np.atleast_1d(stored[y_name])
            if not (self.labels and y.dtype.kind in "SU"):
                y = numbers(y, f"{y_name} in {path}", double=self.double)
            if len(x) != len(y) or y.ndim > 2 or self.labels and y.size != len(y):
                wanted = f"({len(x)},)" if self.labels else f"({len(x)},) or ({len(x)}, outputs)"
                raise InputError(
                    f"{y_name} in {path} has shape {y.shape}; beside {x_name} {x.shape} it must be {wanted}"
                )
            x = x.reshape(len(x), -1) if self.flatten or x.ndim == 1 else x
            splits[split] = Arrays(x, y.reshape(len(y)) if self.labels else y.reshape(len(y), -1))
            if (x.shape[1:], y[0].size) != (splits["train"].x.shape[1:], splits["train"].y[0].size):
                raise InputError(
                    f"{x_name} {x.shape} and {y_name} {y.shape} in {path} are not shaped as the training arrays"
                )
        return splits

    def divided_splits(self, given: dict[str, Arrays]) -> dict[str, Arrays]:
        inputs, whole = {name: sample_hashes(one.x) for name, one in given.items()}, given["train"]
        fractions = {} if "val" in given else {"val": self.val_fraction}
        parts = self.divide_samples(inputs, whole.y, fractions, self.split_seed)
        cut = {name: Arrays(whole.x, whole.y, indices) for name, indices in parts.items()}
        return given | cut | ({} if "val" in parts else {"train": whole})

    def assemble(self, path: Path, names: list[str], pairs: dict[str, tuple[str, str]]) -> tuple[DataInfo, Any]:
        splits, classes = self.read(path, pairs), None
        used = {name for pair in pairs.values() for name in pair}
        self.notes = skipped_note([name for name in names if name not in used])
        moved = self.moves_channels(splits["train"].x.shape)
        if moved:
            self.notes.append(f"the last axis of {splits['train'].x.shape} is taken as channels (data.channels_last)")
            for arrays in splits.values():
                arrays.x = np.ascontiguousarray(np.moveaxis(arrays.x, -1, 1))
        if self.labels:
            labels = {split: arrays.y for split, arrays in splits.items()}
            classes, labels = number_labels(labels, path, self.classes, self.inherited)
            splits = {split: Arrays(arrays.x, labels[split]) for split, arrays in splits.items()}
            if len(classes) < 2:
                raise InputError(f"{path} has only one class; a classifier needs at least 2")
            empty = np.setdiff1d(np.arange(len(classes)), labels["train"])
            if len(empty):
                self.notes.append(f"no training rows of: {listed([classes[label] for label in empty])}")
        splits = self.divided_splits(splits)
        info, splits = self.noting_copies(*describe(splits, classes, fingerprint(splits)))
        if moved:
            info.preprocessing["channels_last"] = True
        return info, splits

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        path = existing(self.path, "an .npz file with arrays x and y")
        self.path = str(path)
        names = array_names(path)
        chosen = [name for name in names if self.arrays is None or name in self.arrays]
        return self.assemble(path, names, pair_up(chosen, path))
