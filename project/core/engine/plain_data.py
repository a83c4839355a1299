"""Reads a file of `torch.save` without running any code that it names."""

import io
import pickle
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

# What counts as data beside torch's own choice: NumPy's arrays and numbers, and Python's containers.
NUMPY = [np.ndarray, np.dtype, np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]]
DATA: list[Any] = [*NUMPY, *{type(np.dtype(code)) for code in "?bhilqBHILQefdFDSU"}, Counter, defaultdict, list, dict]


class Inert:
    """Stands in for any other class or function, and for all that is made from one."""

    def __init__(self, *args: Any) -> None: ...
    def __setstate__(self, state: Any) -> None: ...


class InertFinder(pickle.Pickler):
    found = False

    def persistent_id(self, value: Any) -> int | None:
        self.found |= value is Inert or isinstance(value, Inert)
        return 0 if isinstance(value, torch.Tensor | np.ndarray) else None


def holds_inert(value: Any) -> bool:
    finder = InertFinder(io.BytesIO())
    finder.dump(value)
    return finder.found


def foreign_classes(file: Any) -> list[str]:
    with torch.serialization.safe_globals(DATA):
        return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))


def load_as_data(path: Path, foreign: list[str], mmap: bool) -> Any:
    with torch.serialization.safe_globals([*DATA, *((Inert, name) for name in foreign)]):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
