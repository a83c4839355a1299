"""Arrays as people save them: what they are called, and which axis holds an image's channels."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from ..errors import InputError
from ..runs.terminal import progress
from .limits import fits_memory
from .names import SPLITS
from .storage import reading

ROLES = {
    **dict.fromkeys(["x", "image", "images", "input", "inputs", "features", "data"], "x"),
    **dict.fromkeys(["y", "label", "labels", "target", "targets"], "y"),
}
# Each spelling, in lower case and without separators, with its (split, role). No split means training.
MEANINGS = {
    spelling: (split, role)
    for split_word, split in {"": "", **SPLITS}.items()
    for role_word, role in ROLES.items()
    for spelling in (role_word + split_word, split_word + role_word)
}
PLAIN = {f"{role}{split and '_'}{split}" for split, role in MEANINGS.values()}  # x, y_train, x_val and so on
CHANNELS = (1, 3, 4)


def meaning_of(name: str) -> tuple[str, str] | None:
    return MEANINGS.get(re.sub(r"[-_. ]", "", name.lower()))


def pair_up(names: Iterable[str], path: Path) -> dict[str, tuple[str, str]]:
    """The names of each split's inputs and targets. A plain name goes before any other spelling."""
    names = list(names)
    found: dict[tuple[str, str], list[str]] = {}
    for name in names:
        meaning = meaning_of(name)
        if meaning:
            found.setdefault(meaning, []).append(name)
    pairs = {}
    for split, key in {"train": "train" if ("train", "x") in found else "", "val": "val", "test": "test"}.items():
        x, y = (found.get((key, role), []) for role in "xy")
        if split == "val" and not x and not y or split == "test" and not y:  # test inputs often come without targets
            continue
        if not x or not y:
            ending = key and f"_{key}"
            raise InputError(f"{path} needs arrays named x{ending} and y{ending}, but has: {', '.join(names)}")
        x, y = (sorted(PLAIN.intersection(rivals) or rivals) for rivals in (x, y))
        rivals = next((rivals for rivals in (x, y) if len(rivals) > 1), None)
        if rivals:
            raise InputError(f"{' and '.join(rivals)} in {path} mean the same; keep one, or rename the others")
        pairs[split] = x[0], y[0]
    return pairs


def input_name(names: list[str], path: Path) -> str:
    """Which array of a file holds the inputs to predict for."""
    meant = [name for name in names if meaning_of(name) in [(split, "x") for split in ("", "train", "val", "test")]]
    for candidates in ([name for name in names if name == "x"], meant, names):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(f"{path} needs an array named x, but has: {', '.join(names)}")


def array_names(path: Path) -> list[str]:
    if path.suffix.lower() == ".npy":
        raise InputError(
            f"{path} is a single array, and training needs inputs and targets\n"
            'save both in one file: np.savez("data.npz", x=x, y=y)'
        )
    with reading(path, "an .npz of plain arrays"), path.open("rb") as stream, NpzFile(stream) as file:
        return file.files


def read_arrays(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    with reading(path, "an .npz of plain arrays"), path.open("rb") as stream, NpzFile(stream) as file:
        assert file.zip
        sizes = {member.filename.removesuffix(".npy"): member.file_size for member in file.zip.infolist()}
        total = sum(sizes[name] for name in names)
        fits_memory(total, f"the arrays in {path}", "use fewer rows, or map them in a data module of your own")
        arrays = {}
        with progress(f"reading {path.name}", total, "bytes", quiet=True) as bar:
            for name in names:
                arrays[name] = np.asarray(file[name])
                bar.update(sizes[name])
        return arrays


def looks_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape can only be images as (N, height, width, channels)."""
    return len(shape) == 4 and shape[3] in CHANNELS and shape[1] > max(CHANNELS)


def numbers(array: np.ndarray, where: str, first: int = 0, double: bool = False) -> np.ndarray:
    """The array as float32 or float64, all of it finite. `first` is the number of its first row, for the message."""
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError(f"{where} is {array.dtype} {array.shape}; it must be real numbers, a row for each sample")
    dtype = np.dtype(np.float64 if double else np.float32)
    fits_memory(dtype.itemsize * array.size, f"{where}, as {dtype},", "use fewer rows")
    with np.errstate(over="ignore"):
        array = array.astype(dtype, copy=False)
    rows = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
    if len(rows):
        raise InputError(f"{where} has a NaN or an infinity in row {first + rows[0]}; fill in or drop such rows")
    return array
