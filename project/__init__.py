"""A PyTorch Lightning project template. These names are imported on first use, which keeps `--help` instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from project.api import Run, build, check, compare, fit, resume, sweep, test, train_iter, tune, validate
    from project.core.errors import InputError, RunError

__all__ = ["InputError", "Run", "RunError", "build", "check", "compare", "fit", "resume", "sweep", "test"]
__all__ += ["train_iter", "tune", "validate"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".core.errors" if name in ("InputError", "RunError") else ".api", __name__), name)


def __dir__() -> list[str]:
    return __all__
