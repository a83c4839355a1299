"""The settings of objects that were given in Python, and the files and arrays that a run's data comes from."""

import dataclasses
import dis
import itertools
import math
import os
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from ..settings.compose import Settings
from .live_code import FEW
from .record import short_hash

HOW_IT_LOADS = {"num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "worker_init_fn", "workers"}
SEED = "seed"  # runs that differ in this argument are for averaging
BLOCK, BLOCKS, FILES = 1 << 16, 256, 2000  # how much is read of a file, and listed of a folder


@cache
def argument_names(kind: type) -> dict[str, bool]:
    """The attributes that a constructor sets from its arguments. Counters and clocks are thus left out.

    With each, whether an argument has that very name.
    """
    names: dict[str, bool] = {}
    for code in (init.__code__ for base in kind.__mro__ if type(init := vars(base).get("__init__")) is FunctionType):
        arguments = set(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])
        for _, line in itertools.groupby(dis.get_instructions(code), lambda step: step.positions.lineno):  # type: ignore[union-attr]
            steps = list(line)
            loaded = [step.argval for step in steps if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))]
            uses = any(arguments.intersection(one if isinstance(one, tuple) else [one]) for one in loaded)
            stored = [one.argval for one in steps if one.opname == "STORE_ATTR"]
            names |= {name: name in arguments for name in stored if uses or name in arguments}
    return names


def name_of(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def arguments_of(value: Any) -> Mapping[str, Any]:
    if isinstance(value, partial):
        return {"function": value.func, "args": value.args, **value.keywords}
    if isinstance(value, DataLoader):
        order = type(value.sampler).__name__
        return {"dataset": value.dataset, "batch_size": value.batch_size, "drop_last": value.drop_last, "order": order}
    if isinstance(value, Namespace) or dataclasses.is_dataclass(value):
        return getattr(value, "__dict__", {})
    own = {**getattr(value, "__dict__", {}), **(dict(value.named_children()) if isinstance(value, nn.Module) else {})}
    kind: type = type(value)
    named = argument_names(kind)
    found = {name: own[name] for name in named if name in own}
    if isinstance(value, nn.Module):  # an array that it has made itself may be random
        found = {name: one for name, one in found.items() if named[name] or not isinstance(one, Tensor | np.ndarray)}
    if isinstance(value, torch.utils.data.TensorDataset):
        found["tensors"] = value.tensors
    if isinstance(value, Subset):  # its indices may come from the seed
        found = {"dataset": value.dataset}
    if isinstance(value, LightningModule | LightningDataModule):
        found = {name: one for name, one in value.hparams.items() if not str(name).startswith("_")} | found
    if isinstance(value, Dataset) and isinstance(value, Sized) and not isinstance(value, IterableDataset):
        found["length"] = len(value)
    return {name: one for name, one in found.items() if name not in HOW_IT_LOADS and name != SEED}


def leaves(key: str, value: Any, depth: int = 4) -> Iterator[tuple[str, Any]]:
    """Flat settings: plain values and arrays, and for any other object its class and its arguments."""
    if isinstance(value, Enum | os.PathLike | torch.dtype):
        yield key, str(value)
    elif isinstance(value, float | np.floating):
        yield key, float(value) if math.isfinite(value) else str(value)
    elif value is None or isinstance(value, bool | int | str | np.integer | Tensor | np.ndarray):
        yield key, int(value) if isinstance(value, np.integer) else value
    elif isinstance(value, Mapping | list | tuple):
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        for name, one in pairs if depth and len(value) <= FEW else ():
            yield from leaves(f"{key}.{name}", one, depth - 1) if name not in HOW_IT_LOADS else ()
    elif hasattr(value, "__qualname__"):
        yield key, name_of(value) if hasattr(value, "__module__") else value.__qualname__
    else:
        yield key, name_of(type(value))
        for name, one in arguments_of(value).items() if depth else ():
            yield from leaves(f"{key}.{name}", one, depth - 1)


def layers(module: nn.Module) -> str:
    """Tells networks apart whose arguments are kept nowhere but in their layers."""
    found = (pair for name, layer in module.named_modules() if name for pair in leaves(name, layer, depth=2))
    return short_hash([pair for pair in found if isinstance(pair[1], bool | int | float | str)])


def array_digest(array: Tensor | np.ndarray) -> str:
    """Of evenly spread rows, where it is large."""
    rows = array[:: 1 + math.prod(array.shape) // (BLOCK * BLOCKS // 4)] if array.ndim else array
    if isinstance(rows, Tensor):
        rows = rows.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8).numpy()
    return short_hash((tuple(array.shape), short_hash(rows.tolist() if rows.dtype.hasobject else rows.tobytes())))


def describe_objects(objects: Settings) -> tuple[Settings, dict[str, str]]:
    """Their settings, and a digest of each array of data in them."""
    settings, arrays = {}, {}
    for key, given in objects.items():
        for name, value in leaves(key, given):
            if not isinstance(value, Tensor | np.ndarray):
                settings[name] = value
            elif isinstance(value, nn.Parameter | nn.UninitializedBuffer):
                continue
            elif key.startswith("data") or math.prod(value.shape) > FEW:
                arrays[name] = array_digest(value)
            else:  # such as the weights of classes
                settings[name] = " ".join(
                    f"{x:.4g}" if isinstance(x, float) else str(x) for x in value.ravel().tolist()
                )
        if isinstance(given, nn.Module):
            settings[f"{key}.layers_digest"] = layers(given)
    return settings, arrays


def path_digest(path: Path) -> str:
    """Of a file's size and up to 16 MB from all over it, or of the names and sizes of a folder's first files."""
    if path.is_dir():
        return short_hash([(str(file.relative_to(path)), file.stat().st_size) for file in first_files(path)])
    size = path.stat().st_size
    with path.open("rb") as file:
        starts = range(0, size, max(BLOCK, size // BLOCKS))
        return short_hash([size, *((file.seek(start), short_hash(file.read(BLOCK))) for start in starts)])


def first_files(path: Path) -> Iterator[Path]:
    def walk() -> Iterator[Path]:
        for folder, inner, names in os.walk(path):
            inner[:] = sorted(name for name in inner if name[0] != ".")
            yield from (Path(folder, name) for name in sorted(names) if name[0] != ".")

    return filter(Path.is_file, itertools.islice(walk(), FILES))


def named_files(settings: Mapping[str, Any], own_folder: str | None = None) -> dict[str, str]:
    """A digest of each file that a setting of the data names. Of folders only `own_folder`: others may be shared."""
    found = {}
    section = "data." if settings.get("data") else "model."  # a module may have loaders of its own
    for name, value in settings.items():
        for key, text in leaves(name, value) if name.startswith(section) else ():
            with suppress(OSError, ValueError):
                if isinstance(text, str) and ((path := Path(os.path.expanduser(text))).is_file() or text == own_folder):
                    found[key] = path_digest(path)
    return found
