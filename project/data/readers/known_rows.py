"""Telling rows apart by their hashes, so that no figure counts a row that was trained on, or a copy of one."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from project.core.data.folds import hold_out
from project.core.data.storage import reading
from project.core.errors import InputError
from project.core.runs.files import atomic
from project.data.readers import cells

SPLITS = ["train", "val", "test"]
TRAIN, NEW = 0, len(SPLITS)  # as the number of a row's split
FILE = "rows.npz"


def hashes(column: pd.Series) -> np.ndarray:
    """The same for a value however it was saved: of a number 12 digits count, and of a category not its spelling."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.util.hash_array(np.array(list(map(cells.unpadded, column.cat.categories)), object))[column.cat.codes]
    if column.dtype.kind == "f":
        bits = np.nan_to_num(column.to_numpy(np.float64) + 0.0, nan=np.inf, posinf=np.inf).view(np.uint64)
        return pd.util.hash_array((bits + np.uint64(1 << 11)) >> np.uint64(12))
    return pd.util.hash_array(column.to_numpy("datetime64[us]" if column.dtype.kind == "M" else None))


@dataclass
class Keys:
    """A hash of each row's inputs, and one of its inputs and its target."""

    inputs: np.ndarray
    whole: np.ndarray

    @classmethod
    def of(cls, inputs: pd.DataFrame, y: np.ndarray) -> "Keys":
        key = np.zeros(len(y), np.uint64)
        for _, column in inputs.items():
            key = pd.util.hash_array(key + hashes(column))
        return cls(key, pd.util.hash_array(key + hashes(pd.Series(y))))

    @cached_property
    def numbered(self) -> np.ndarray:
        """Tells even the first, second and third of several equal rows apart."""
        return self.whole + pd.Series(self.whole).groupby(self.whole).cumcount().to_numpy(np.uint64)


def repeats_by_nature(inputs: pd.DataFrame, keys: Keys) -> np.ndarray:
    """The rows whose equals are observations of their own, and no copies. New data will have those inputs too.

    That holds for a row that is a large part of the table, for a table of one category, and for a table in which the
    same inputs often have different targets. Where a column nearly names the row, that must be very often.
    """
    same, different = pd.factorize(keys.inputs)
    targets = len(pd.unique(keys.whole)) / len(different)
    coarse = targets > 1.25 and (targets > 3 or inputs.nunique().max() <= len(different) / 2)
    lookup = inputs.shape[1] == 1 and isinstance(inputs.dtypes.iloc[0], pd.CategoricalDtype)
    return (np.bincount(same)[same] > max(len(same) / 20, 5)) | coarse | lookup


def hold_out_latest(times: np.ndarray, fractions: dict[str, float]) -> dict[str, np.ndarray]:
    """Like `hold_out`, with the last of `fractions` the latest. Samples of one moment stay together."""
    sizes, left, parts = hold_out(np.zeros(len(times)), fractions, 0), np.argsort(times, kind="stable"), {}
    for name in reversed(fractions):
        count = min(len(sizes[name]), len(left))
        late = times[left] >= (times[left[-count]] if count else np.inf)
        parts[name], left = left[late], left[~late]
    if not len(left):
        raise InputError("there are too few different times to hold out the latest; check data.time")
    return parts | {"train": left}


@dataclass
class KnownRows:
    """The split of every row that a run has met, by the row's hash. The first entry of a hash counts."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    splits: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))
    common: np.ndarray = field(default_factory=lambda: np.empty(0, bool))  # the row has equals that are no copies
    files: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # a hash of each file's rows

    @classmethod
    def of(cls, keys: Keys, splits: np.ndarray, natural: np.ndarray) -> "KnownRows":
        common = natural & pd.Series(keys.whole).duplicated(keep=False).to_numpy()
        return cls(
            np.where(natural, keys.numbered, keys.inputs), splits.astype(np.int8), common, keys.whole.sum(keepdims=True)
        )

    @classmethod
    def read(cls, folder: Path | None) -> "KnownRows | None":
        if folder is None or not (folder / FILE).exists():
            return None
        with reading(folder / FILE), np.load(folder / FILE) as arrays:
            return cls(**arrays)

    def write(self, folder: Path) -> None:
        with atomic(folder / FILE) as partial, partial.open("wb") as file:
            np.savez(file, **vars(self))

    def has_file(self, keys: Keys) -> bool:
        return keys.whole.sum() in self.files

    def joined(self, later: "KnownRows") -> "KnownRows":
        new = ~later.common & ~pd.Index(later.keys).isin(self.keys)
        parts = {name: np.append(vars(self)[name], vars(later)[name][new]) for name in ("keys", "splits", "common")}
        return KnownRows(**parts, files=np.union1d(self.files, later.files))

    def find(self, keys: Keys) -> np.ndarray:
        """Each row's split, or `NEW`.

        A common row may be a new observation. Those count as known, once each, only in a file that has all of them.
        """
        if not len(self.keys):
            return np.full(len(keys.whole), NEW, np.int8)
        known = pd.Series(self.splits, self.keys)
        known = known[~known.index.duplicated()]
        common, numbered = pd.Index(keys.whole).isin(self.keys[self.common]), keys.numbered
        by_row, by_inputs = (
            known.reindex(key, fill_value=NEW).to_numpy()
            for key in (np.where(common, numbered, keys.whole), keys.inputs)
        )
        grown = pd.Index(self.keys[self.common]).isin(numbered).all()
        return np.where(common & ~grown, NEW, np.where(by_row == NEW, by_inputs, by_row)).astype(np.int8)
