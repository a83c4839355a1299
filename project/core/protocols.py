"""All that the core asks of a model or of data, beyond Lightning's interface. None of it is required."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from .batch import Batch, DataInfo, samples_in
from .weights import load_matching

Rows = list[list[Any]]  # rows, the first of which is the header


# Models


class Traits:
    """The answers for a plain LightningModule. A module gives others by naming a subclass as its `run_traits`."""

    unit = "samples"  # what a loss is the mean over
    main_metric: str | None = None  # picks best.ckpt, unless `monitor` is set
    higher_is_better = False
    unscales = False  # its gradients under fp16, also for a fused optimizer
    any_kernel = False  # may train it, also one that rounds in another way than under stock Lightning
    info: DataInfo | None = None  # of the data that the module was built for

    def __init__(self, module: LightningModule) -> None:
        self.module = module
        self.network: nn.Module = module  # what is trained
        self.evaluated: nn.Module = module  # what results stand for
        self.pure_loss: str | None = None  # a method from a batch to its loss, which `compile` may take whole

    def notes(self) -> list[str]:
        """Lines for the header of a fit."""
        return []

    def tables(self) -> dict[str, Rows]:
        """Of the latest evaluation."""
        return {}

    def size(self, batch: Any, drawn: int | None = None) -> tuple[int, int | Tensor]:
        """The samples in a batch, and the targets that its loss is the mean over. `drawn` is the loader's own count."""
        samples = samples_in(batch, drawn)
        return samples, samples

    def has_schedule(self, trainer: Trainer) -> bool:
        """Whether the learning rate follows a plan."""
        return any(not config.reduce_on_plateau for config in trainer.lr_scheduler_configs)

    def check(self, trainer: Trainer, data: LightningDataModule | None) -> None:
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


def has_loader(name: str, module: LightningModule, data: LightningDataModule | None) -> bool:
    """Whether either of them defines the hook `name`, such as `test_dataloader`."""
    return any(part is not None and is_overridden(name, part) for part in (module, data))


def builds_late(module: LightningModule) -> bool:
    """Whether its layers may be missing until the Trainer has set it up."""
    return is_overridden("setup", module) or is_overridden("configure_model", module)


@runtime_checkable
class Adjustable(Protocol):
    """A model or data that lets some of its arguments change on resume."""

    def why_fixed(self, key: str) -> str | None:
        """The reason why the setting with this dotted key cannot change, or None if the change takes effect."""


@runtime_checkable
class CompilesUpdate(Protocol):
    """An optimizer whose arithmetic `compile` takes. Those of torch need none, as `fused=True` makes it one kernel."""

    def update_tensors(self, *args: Any, **numbers: float) -> None:
        """Reads nothing that changes but its arguments. Compiled, it gets the `numbers` as tensors."""


@runtime_checkable
class Generates(Protocol):
    """A model that `generate` can sample text from."""

    def generate(
        self, prompt: str, length: int, temperature: float, top_k: int | None, seed: int | None
    ) -> Iterator[str]:
        """The text that continues `prompt`, piece by piece."""


@runtime_checkable
class Published(Protocol):
    """A network around a model of the `transformers` library."""

    def write_published(self, folder: Path, info: DataInfo, forward: Callable[[Tensor], Tensor]) -> None:
        """For `export --format hf`. `forward` is the task's, whose outputs the folder must give."""


@runtime_checkable
class CarriesState(Protocol):
    """A model that may be recurrent. Its export is then unrolled over a window of one length."""

    carries_state: bool


@runtime_checkable
class ScalesTargets(Protocol):
    """A model that is trained on standardised targets."""

    def in_own_unit(self, values: Tensor) -> Tensor: ...


# Data


@runtime_checkable
class HasBatchSize(Protocol):
    """Data whose batches of new inputs should be as large as its own."""

    batch_size: int


@runtime_checkable
class ReadsInput(Protocol):
    """Data that reads new inputs for `predict` in its own way. Any other takes images and arrays."""

    def read_input(self, source: Any, info: DataInfo | None) -> Iterable[tuple[Any, Mapping[str, Any]]]:
        """Batches of inputs from a path or a DataFrame, each with its columns of ids."""


@runtime_checkable
class HasDatasets(Protocol):
    """Data whose fingerprint covers only some samples. The run keeps a sketch of these data sets instead."""

    datasets: dict[str, Any]


@dataclass(frozen=True)
class DataContext:
    """What a run tells its data."""

    seed: int = 0
    double: bool = False  # the run is in float64
    pretrained: str | None = None  # the published model that the network starts from
    published: bool = False  # the network is that model, and takes what its processor makes
    home: Path | None = None  # where the run has kept its downloads and caches so far
    stored: DataInfo | None = None  # how this run described its data, if it is trained or being trained
    parent: DataInfo | None = None  # how the run that `init_from` names described its own
    weights_from: Path | None = None  # the folder of the run whose weights are in use, with what its data stored there
    evaluating: bool = False  # nothing will be trained


class Described(Protocol):
    """Data that describes itself, and whose loaders cut a global batch in any way and keep their own position."""

    batch_size: int
    eval_batch_size: int | None
    context: DataContext  # as `join_run` was given it
    path: str | None  # where the data was found
    home: Path  # of downloads and caches
    notes: list[str]  # lines for the header of a fit
    folds: int | None
    fold: int
    divided: dict[str, np.ndarray]  # the samples of each split, where they were cut from one whole
    prediction_column: str | None  # names the answer, where predictions make a table even without classes

    @property
    def info(self) -> DataInfo: ...

    def join_run(self, context: DataContext) -> None:
        """Called before anything is read."""

    def loader(self, split: str) -> Iterable[Batch]:
        """Refuses a split that the data lacks."""

    def steps_per_epoch(self, global_batch_size: int) -> int:
        """Refuses data that is too short for one batch."""

    def difference_from(self, trained: DataInfo) -> str | None:
        """The respect in which this data does not fit weights that were trained on other data."""

    def store(self, folder: Path) -> None:
        """Write into the run folder what is too large for `info`, such as which rows each split holds."""

    def sample_ids(self, split: str) -> dict[str, Any]:
        """Columns that name a split's samples in a file of predictions. Without any, they are numbered from 0."""


def described(data: object) -> Described | None:
    """By one method, as `isinstance` would read `info`, and so the data."""
    return cast(Described, data) if hasattr(data, "join_run") else None
