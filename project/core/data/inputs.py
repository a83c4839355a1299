"""New inputs for `predict`, as images or arrays. Data of another kind has a `read_input` method of its own."""

import itertools
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from ..batch import DataInfo
from ..errors import InputError
from .array_files import array_names, input_name, numbers
from .image_files import Scale, decode, images_under
from .storage import reading

Ids = Mapping[str, Any]  # what names the rows: a column's name, and a value for each row


def image_blocks(files: Sequence[Path], info: DataInfo, rows: int, scale: Scale | None) -> Iterator[np.ndarray]:
    for first in range(0, len(files), rows):
        yield np.stack([decode(file, info.shape, info.preprocessing, scale) for file in files[first : first + rows]])


@contextmanager
def open_array(path: Path) -> Iterator[IO[bytes]]:
    """An `.npy` file, or the one within an `.npz` that holds inputs."""
    with reading(path, "a plain array"), ExitStack() as stack:
        if path.suffix.lower() == ".npy":
            yield stack.enter_context(path.open("rb"))
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            yield stack.enter_context(archive.open(f"{input_name(array_names(path), path)}.npy"))


def check_shape(shape: tuple[int, ...], dtype: np.dtype[Any], info: DataInfo, where: str) -> bool:
    """Refuses an array that the run cannot take. Returns whether it holds images with their channels last."""
    pixels, given = info.mean is not None, list(shape[1:])
    trained_so = info.preprocessing.get("channels_last", False)
    channels_last = given == [*info.shape[1:], info.shape[0]] and (trained_so or pixels and given != info.shape)
    fits = len(info.shape) == 1 or channels_last or given in (info.shape, info.shape[1:])
    if not fits or math.prod(given) != math.prod(info.shape) or pixels and dtype != np.uint8:
        wanted = f"{'uint8 ' if pixels else ''}(N, {', '.join(map(str, info.shape))})"
        raise InputError(f"{where} is {dtype} {shape}, but this run takes {wanted}")
    return channels_last


def array_blocks(path: Path, info: DataInfo | None, rows: int, double: bool) -> Iterator[np.ndarray]:
    """The file's inputs, a block at a time: `np.load` would read all. Without `info`, whole numbers keep their type."""
    with open_array(path) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        where = f"x in {path}"
        channels_last = info and check_shape(shape, dtype, info, where)
        if not shape or not math.prod(shape):
            raise InputError(f"{where} has the shape {shape}; give an array with a row for each input")
        as_saved = info.mean is not None if info else dtype.kind in "biu"
        rows = shape[0] if by_column else rows  # a column-major array has no rows to read one by one
        for first in range(0, shape[0], rows):
            count = min(rows, shape[0] - first)
            block = np.frombuffer(bytearray(file.read(count * math.prod(shape[1:]) * dtype.itemsize)), dtype)
            block = block.reshape((count, *shape[1:]), order="F" if by_column else "C")
            if info:
                block = (np.moveaxis(block, -1, 1) if channels_last else block).reshape(-1, *info.shape)
            yield block.astype(dtype.newbyteorder("=")) if as_saved else numbers(block, where, first, double)


def read_input(
    path: object, info: DataInfo | None, rows: int, double: bool = False, scale: Scale | None = None
) -> Iterator[tuple[Any, Ids]]:
    """Batches of `rows` inputs, each with the numbers of its rows or the names of its files."""
    if info and info.tokens:
        raise InputError("--input takes images or arrays, and this run's inputs are tokens; for text, use `generate`")
    if not isinstance(path, Path):
        raise InputError("this run was not trained on a table; give the path of a folder of images, or of an .npz file")
    names: Iterator[Any]
    if path.suffix.lower() in (".npz", ".npy"):
        blocks, column, names = array_blocks(path, info, rows, double), "row", itertools.count()
    elif info is None:
        raise InputError(
            f"--input takes an .npy or .npz file for this model, not {path}\n"
            "for other inputs, write `read_input(source, info)` in its data module, and yield (inputs, ids) from it"
        )
    elif info.mean is None:
        raise InputError(f"this run was not trained on images; give --input an .npz file, not {path}")
    elif files := images_under(path):
        blocks, column = image_blocks(files, info, rows, scale), "file"
        names = (file.relative_to(path if path.is_dir() else path.parent).as_posix() for file in files)
    else:
        raise InputError(f"{path} has no images; give --input a folder of them, or an .npz file")
    return ((torch.from_numpy(x), {column: list(itertools.islice(names, len(x)))}) for x in blocks)
