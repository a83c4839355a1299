"""A sketch of a user's data set: its length, its labels, and as many of its samples as can be read in a moment.

Samples are read by index, with the global generators seeded, so neither the loader's order and workers nor random
transforms matter. Whatever differs between two such readings is left out. Real numbers are kept as a few random sums,
which `record.same_sketch` compares within rounding.
"""

import copy
import io
import itertools
import os
import time
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.seed import isolate_rng
from PIL.Image import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..batch import GENERATORS, reseed
from .live_code import FEW
from .objects import array_digest
from .record import Sketch, short_hash

ENDS = [0, *(8 << power for power in range(11))]  # of the chunks, so that a shorter sketch compares with a longer one
SECONDS, SLOW_SECONDS, ENOUGH = 0.01, 0.25, 512  # no chunk is begun after the first; with fewer samples, the second
SUMS, VALUES = 8, 4096  # for each field of a chunk; and the most that is taken of one array
# The tolerance, as a share of the values' spread. Another processor may resize a picture to other grey levels.
ROUNDING, PICTURE_ROUNDING = 0.01, 0.05


def fields(sample: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(sample, Tensor):
        sample = sample.detach().cpu()
        yield name, (sample.float() if sample.dtype == torch.bfloat16 else sample).numpy()
    elif isinstance(sample, str | bytes):  # the name of a file may be absolute, and data may move
        text = os.path.basename(sample) if os.path.exists(sample) else sample
        yield name, np.frombuffer(text.encode(errors="replace") if isinstance(text, str) else text, np.uint8)
    elif isinstance(sample, int | float | np.generic | np.ndarray | Image):
        yield name, np.asarray(sample)
    elif isinstance(sample, Mapping | list | tuple):
        for key, part in sample.items() if isinstance(sample, Mapping) else enumerate(sample):
            yield from fields(part, f"{name}/{key if isinstance(key, str) else min(key, 8)}")
    elif hasattr(sample, "__dict__"):
        yield from fields({key: part for key, part in vars(sample).items() if isinstance(part, Tensor)}, name)


def summary(arrays: list[np.ndarray]) -> str | list[float]:
    """A digest of whole numbers; of real ones, a tolerance and then the sums."""
    picture = arrays[0].ndim > 1
    parts = [array.ravel()[:: 1 + array.size // VALUES] for array in arrays]
    values = np.concatenate(parts)
    if not (values.size and (values.dtype.kind == "f" or picture and values.dtype == np.uint8)):
        return short_hash(values.tolist())
    values = np.nan_to_num(values.astype(float), nan=0, posinf=0, neginf=0) / (255 if values.dtype == np.uint8 else 1)
    values = np.arcsinh(values)  # so that one large column does not drown the others
    columns = not picture and len(set(map(len, parts))) == 1
    spread = np.sqrt(values.reshape(len(parts) if columns else -1, -1 if columns else 1).var(axis=0).mean())
    tolerance = spread * (PICTURE_ROUNDING if picture else ROUNDING) + 1e-4 * np.abs(values).mean()
    weighted = values * np.random.RandomState(0).standard_normal(len(values))  # a stream that NumPy keeps as it is
    sums = [part.sum() / np.sqrt(len(part)) for part in np.array_split(weighted, min(SUMS, len(values)))]
    return [float(f"{value:.7g}") for value in (tolerance, *sums)]


def read(dataset: Any, indices: list[int]) -> tuple[dict[str, str | list[float]], list[int]]:
    """A summary of each field, and a checksum of each sample."""
    reseed("sketch", indices[0])
    found, sums = defaultdict(list), []
    for index in indices:
        sums.append(0)
        for name, array in fields(dataset[index]):
            if array.dtype.kind in "biuf":
                found[name].append(array)
                sums[-1] = zlib.crc32(array.tobytes(), sums[-1])
    return {name: summary(arrays) for name, arrays in found.items()}, sums


@contextmanager
def untouched(dataset: Any) -> Iterator[list[Any]]:
    """Undo what reading does to a data set: counters, its own generators, and files opened that workers must not share.

    Yields all that the data set holds.
    """
    held, saved = [], {}

    def visit(value: Any, depth: int) -> None:
        held.append(value)
        if value is dataset or isinstance(value, Dataset) or callable(value) and not isinstance(value, LightningModule):
            value = getattr(value, "__dict__", value)
        if type(value) is tuple and len(value) <= FEW:
            value = list(value)
        if type(value) in (list, dict) and id(value) not in saved and depth:
            saved[id(value)] = value, value.copy()
            for key, inner in itertools.islice(value.items() if isinstance(value, dict) else enumerate(value), FEW):
                if isinstance(inner, GENERATORS):
                    value[key] = copy.deepcopy(inner)
                visit(inner, depth - 1)

    try:
        visit(dataset, 6)
        with isolate_rng(include_cuda=torch.cuda.is_initialized()), warnings.catch_warnings(action="ignore"):
            yield held
    finally:
        for container, before in saved.values():
            if isinstance(container, list):
                container[:] = before
            else:
                for key in container.keys() - before.keys():
                    del container[key]
                container.update(before)


def labels_in(held: list[Any]) -> Iterator[Any]:
    """Whatever has a whole number for each sample, which is cheap to take in full."""
    lengths = {len(one) for one in held if isinstance(one, Dataset | type(held[0])) and hasattr(one, "__len__")}
    for value in held:
        if type(value) is list and value and type(value[0]) is int and len(value) in lengths:
            value = np.array(value)
        whole = isinstance(value, np.ndarray) and value.dtype.kind in "biu"
        whole |= isinstance(value, Tensor) and not value.is_floating_point()
        if whole and value.ndim == 1 and len(value) in lengths:
            yield value


def sketch_of(dataset: Any, chunks: int | None = None) -> Sketch:
    """`chunks` is their number, in place of a limit on the time. A stream has an empty sketch: reading may use it up."""
    if isinstance(dataset, IterableDataset) or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        return {}
    sketch: Sketch = {}
    # It may need a worker, or other keys than numbers. A real fault shows in the training.
    with suppress(Exception), untouched(dataset) as held:
        length = len(dataset)
        sketch = {"length": length, "labels": sorted(map(array_digest, labels_in(held))), "chunks": [], "samples": ""}
        if any(isinstance(value, Iterator) and not isinstance(value, io.IOBase) for value in held):
            return sketch
        began = time.monotonic()
        for start, end in itertools.islice(itertools.pairwise(ENDS), chunks):
            late = time.monotonic() - began > (SECONDS if start >= ENOUGH else SLOW_SECONDS)
            if start >= length or late and chunks is None:
                break
            indices = [place * 2_654_435_761 % length for place in range(start, min(end, length))]  # a prime
            (first, sums), (again, _) = read(dataset, indices), read(dataset, indices)
            sketch["samples"] += "".join(f"{one:08x} " for one in sums)
            sketch["chunks"].append({name: first[name] if first[name] == again.get(name) else None for name in first})
    return sketch


def shared_samples(trained: Sketch, other: Sketch) -> int:
    """How many of the sketched samples are in both. Where samples repeat by nature, that says nothing."""
    sums = trained.get("samples", "").split()
    return len({*sums} & {*other.get("samples", "").split()}) if len({*sums}) > 0.9 * len(sums) > 1 else 0


def datasets_in(split: str, loaders: Any) -> dict[str, Any]:
    """By name, those behind what a hook such as `train_dataloader` has returned."""
    flat = [] if loaders is None else CombinedLoader(loaders).flattened
    return {
        f"{split} {number}" if number else split: loader.dataset if isinstance(loader, DataLoader) else None
        for number, loader in enumerate(flat)
    }
