"""Data modules, one source a file, and the tapes that language models read."""

from importlib import import_module
from typing import Any

__all__ = ["LanguiniTape", "Tape"]

_MODULES = {"LanguiniTape": "languini", "Tape": "tape"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
