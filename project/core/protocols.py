"""What the machinery asks of a model or of data, beyond Lightning's interface. None of it is required."""

import warnings
from pathlib import Path
from typing import Any, Protocol

from lightning import LightningModule
from lightning.pytorch.utilities.data import extract_batch_size
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from .weights import load_matching

Rows = list[list[Any]]  # rows, the first of which is the header


class Traits:
    """The answers for a plain LightningModule. A module gives others by naming a subclass as its `run_traits`."""

    unit = "samples"  # what a loss is the mean over
    main_metric: str | None = None  # picks best.ckpt, unless `monitor` is set
    higher_is_better = False
    unscales = False  # its gradients under fp16, also for a fused optimizer
    info: Any = None  # the description of the data that the module was built for, a dataclass

    def __init__(self, module: Any) -> None:
        self.module = module
        self.network: nn.Module = module  # what is trained
        self.evaluated: nn.Module = module  # what results stand for

    def notes(self) -> list[str]:
        """Lines for the header of a fit."""
        return []

    def tables(self) -> dict[str, Rows]:
        """Of the latest evaluation."""
        return {}

    def size(self, batch: Any) -> tuple[int, int | Tensor]:
        """The samples in a batch, and the targets that its loss is the mean over."""
        first = batch[0] if isinstance(batch, list | tuple) and batch else batch
        if isinstance(first, Tensor) and first.ndim:
            return len(first), len(first)
        try:
            with warnings.catch_warnings(action="ignore"):
                samples = extract_batch_size(batch)
        except MisconfigurationException:
            samples = len(batch) if isinstance(batch, list) else 1
        return samples, samples

    def check(self, trainer: Any, data: Any) -> None:
        """Raise an InputError for what would otherwise fail only once the run folder exists."""

    def infer(self, batch: Any) -> Any:
        """A forward pass, for `bench`."""
        return self.module(batch[0] if isinstance(batch, list | tuple) else batch)

    def start_from(self, weights: dict[str, Any], info: dict[str, Any] | None, source: str) -> list[str]:
        """Load what fits of the `init_from` weights, whose data `info` describes. Returns lines for the header."""
        return load_matching(self.module, weights, source)

    def for_use(self, raw: bool) -> None:
        """Drop what only training needs, once the weights are loaded."""


def traits(module: LightningModule) -> Traits:
    return getattr(module, "run_traits", Traits)(module)


def has_loader(name: str, module: LightningModule, data: Any) -> bool:
    """Whether either of them defines the hook `name`, such as `test_dataloader`."""
    return any(part is not None and is_overridden(name, part) for part in (module, data))


def builds_late(module: LightningModule) -> bool:
    """Whether its layers may be missing until the Trainer has set it up."""
    return is_overridden("setup", module) or is_overridden("configure_model", module)


class Described(Protocol):
    """Data that describes itself, and whose loaders cut a global batch in any way and keep their own place."""

    batch_size: int
    path: str | None  # where the data was found
    home: Path  # of downloads and caches
    notes: list[str]  # lines for the header of a fit

    @property
    def info(self) -> Any:
        """A dataclass, which a model may take as its first argument. It has a `fingerprint` and the splits' `sizes`."""

    def join_run(self, settings: dict[str, Any], inherited: dict[str, Any] | None, home: Path | None) -> Any:
        """Take the run's settings, and the stored `info` of the weights in use. Returns the latter as a dataclass."""

    def steps_per_epoch(self, global_batch_size: int) -> int:
        """Refuses data that is too short for one batch."""

    def difference_from(self, trained: Any) -> str | None:
        """The respect in which this data does not fit weights that were trained on other data."""


def described(data: Any) -> Described | None:
    return data if hasattr(data, "join_run") else None


LOADING = {"num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "data_dir", "root", "path"}


def why_fixed(part: Any, key: str) -> str | None:
    """The reason why a setting of a model or of data cannot change on resume, or None if the change takes effect.

    Either may say so itself, in a method of this name that takes the dotted key.
    """
    if hasattr(part, "why_fixed"):
        return part.why_fixed(key)
    if key.partition(".")[2] in LOADING:
        return None
    if key.startswith("data"):
        return "the run's place in its data would be lost"
    return "the stored weights and optimizer belong to the model as it was"
