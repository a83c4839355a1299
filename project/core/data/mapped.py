"""Sending memory maps to worker processes."""

from typing import Any

import numpy as np


class Reopen:
    """Pickles as the instruction to map the same part of the same file."""

    def __init__(self, view: np.memmap) -> None:
        whole = view
        while isinstance(whole.base, np.memmap):
            whole = whole.base
        offset = whole.offset + view.ctypes.data - whole.ctypes.data  # a slice reports the offset of the whole
        self.arguments = (whole.filename, view.dtype, "r", offset, view.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.memmap, self.arguments


def can_reopen(value: Any) -> bool:
    return isinstance(value, np.memmap) and bool(value.filename) and value.flags.c_contiguous


class MapsByName:
    """Under `spawn`, workers get their data by pickle, which would copy a memory map whole."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: Reopen(value) if can_reopen(value) else value for name, value in vars(self).items()}
