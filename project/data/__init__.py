"""Data modules and the readers behind them, one source a file."""

import pkgutil
from typing import Any

# These are imported on first use, as they need torch.
_HOMES = {
    "LanguiniTape": "project.data.languini",
    "Tape": "project.data.tape",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_HOMES[name]}:{name}")
