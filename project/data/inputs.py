"""New inputs for `predict`, as images or arrays. Data of another kind has a `read_input` method of its own."""

import itertools
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from project.batch import DataInfo
from project.data.image_files import decode, images_under
from project.data.npz import numbers
from project.data.storage import reading
from project.errors import InputError

__all__: list[str] = []

Ids = Mapping[str, Any]  # what names the rows: a column's name, and a value for each row


def image_blocks(files: Sequence[Path], info: DataInfo, rows: int) -> Iterator[np.ndarray]:
    for first in range(0, len(files), rows):
        yield np.stack([decode(file, info.shape) for file in files[first : first + rows]])


def array_blocks(path: Path, info: DataInfo, rows: int) -> Iterator[np.ndarray]:
    """The file's array `x`, or its only one, a block at a time: `np.load` would read all of it."""
    with reading(path, "an .npz of plain arrays"), zipfile.ZipFile(path) as archive:
        if "x.npy" not in (names := archive.namelist()) and len(names) != 1:
            raise InputError(f"{path} needs an array named x, but has: {', '.join(name[:-4] for name in names)}")
        with archive.open("x.npy" if len(names) > 1 else names[0]) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            shape, by_column, dtype = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )(file)
            size, pixels = math.prod(info.shape), info.mean is not None
            fits = math.prod(shape[1:]) == size and (
                len(info.shape) == 1 or list(shape[1:]) in (info.shape, info.shape[1:])
            )
            if not fits or not shape[0] or pixels and dtype != np.uint8:
                wanted = f"{'uint8 ' if pixels else ''}(N, {', '.join(map(str, info.shape))})"
                raise InputError(f"x in {path} is {dtype} {shape}, but this run takes {wanted}")
            rows = shape[0] if by_column else rows  # a column-major array has no rows to read one by one
            for first in range(0, shape[0], rows):
                block = np.frombuffer(bytearray(file.read(rows * size * dtype.itemsize)), dtype)
                block = block.reshape((-1, *shape[1:]), order="F" if by_column else "C").reshape(-1, *info.shape)
                yield block if pixels else numbers(block, f"x in {path}", first)


def read_input(path: object, info: DataInfo, rows: int) -> Iterator[tuple[Any, Ids]]:
    """Batches of `rows` inputs, each with the numbers of its rows or the names of its files."""
    if info.tokens:
        raise InputError("--input takes images or arrays, and this run's inputs are tokens; for text, use `generate`")
    if not isinstance(path, Path):
        raise InputError("this run was not trained on a table; give the path of a folder of images, or of an .npz file")
    names: Iterator[Any]
    if path.suffix.lower() == ".npz":
        blocks, column, names = array_blocks(path, info, rows), "row", itertools.count()
    elif info.mean is None:
        raise InputError(f"this run was not trained on images; give --input an .npz file, not {path}")
    elif files := images_under(path):
        blocks, column = image_blocks(files, info, rows), "file"
        names = (file.relative_to(path if path.is_dir() else path.parent).as_posix() for file in files)
    else:
        raise InputError(f"{path} has no images; give --input a folder of them, or an .npz file")
    return ((torch.from_numpy(x), {column: list(itertools.islice(names, len(x)))}) for x in blocks)
