"""The Python interface, for notebooks and scripts. Torch is imported only by the functions that need it.

A `config` is a recipe's name, a path, or a list of them; `overrides` has the command line's keys, without the dashes.
"""

import signal
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from project.core.errors import InputError
from project.core.runs.folder import RunFolder
from project.core.settings.compose import Settings, Source, compose, flatten, merge, name_of

if TYPE_CHECKING:
    from lightning import LightningDataModule, LightningModule, Trainer
    from pandas import DataFrame
    from torch.nn import Module
    from torch.utils.data import Dataset

    from project.core.engine.stepping import Stats

Configs = Source | Sequence[Source]
Overrides = Mapping[str, Any] | None

# What a network and a data set of the user's own are trained with, when no recipe is named.
SUPERVISED = {
    "model": "project.tasks.classifier.Classifier",
    "model.optimizer": "torch.optim.AdamW",
    "model.schedule.warmup": 0.02,
    "model.average.decay": 0.999,
    "trainer.max_steps": 1000,
    "validate_every": 100,
}


class Run(RunFolder):
    """A stored run."""

    def load(
        self,
        checkpoint: str = "best",
        *,
        raw: bool = False,
        network: "Module | None" = None,
        model: "LightningModule | None" = None,
    ) -> Any:
        """The model in eval mode, with the averaged weights if there are any and `raw` is not set.

        A run that was given its `network` or its `model` in Python needs one of the same shape here.
        """
        from project.core.engine.evaluation import load

        return load(self, checkpoint, raw, _objects(network, model=model))

    def predict(
        self,
        source: "DataFrame | Source | None" = None,
        checkpoint: str = "best",
        *,
        network: "Module | None" = None,
        model: "LightningModule | None" = None,
        datamodule: "LightningDataModule | None" = None,
    ) -> "DataFrame":
        """The rows of `predict --output x.csv`, for a frame (whose index they keep), a path, or the held-out data.

        Objects that `fit` was given are needed again.
        """
        from project.core.engine.evaluation import Weights
        from project.core.inference.predict import predict_frame

        objects = _objects(network, model=model, datamodule=datamodule)
        return predict_frame(Weights.of_run(self.path, checkpoint, {}), source, objects)


def _objects(
    network: Any = None, dataset: Any = None, val_dataset: Any = None, model: Any = None, datamodule: Any = None
) -> Settings:
    from lightning import LightningDataModule, LightningModule

    for name, value, kind in (("model", model, LightningModule), ("datamodule", datamodule, LightningDataModule)):
        if value is not None and not isinstance(value, kind):
            other = "a plain nn.Module is a `network`" if name == "model" else "a Dataset is a `dataset`"
            raise InputError(f"`{name}` must be a lightning.{kind.__name__}, not a {type(value).__name__}; {other}")
    if (model is not None and network is not None) or (datamodule is not None and dataset is not None):
        raise InputError("`model` takes the place of `network`, and `datamodule` of `dataset`; give one of each pair")
    factory = None if network is None else lambda inputs, outputs: network
    given = {"model.network": factory, "data.train": _as_dataset(dataset), "data.val": _as_dataset(val_dataset)}
    given |= {"model": model, "data": datamodule}
    return {key: value for key, value in given.items() if value is not None}


def _as_dataset(samples: Any) -> Any:
    """A list, or anything else with indexing and a length, will do, as it does for a DataLoader."""
    from torch.utils.data import Dataset, Subset

    if samples is None or isinstance(samples, Dataset):
        return samples
    if not (hasattr(samples, "__getitem__") and hasattr(samples, "__len__")):
        raise InputError(f"a data set needs indexing and a length, which a {type(samples).__name__} lacks")
    return Subset(samples, range(len(samples)))


def _settings(config: Configs, overrides: Overrides, objects: Settings) -> Settings:
    from project.core.settings.signatures import info_parameter

    given = compose([], overrides)
    plain = "model" in objects or (given.get("model") and not info_parameter(given))
    settings = compose(config) or ({} if plain else SUPERVISED)
    settings = {key: value for key, value in settings.items() if key.partition(".")[0] not in objects}
    if "model.network" in objects:
        settings = merge(settings, {"model.network": None})
    if "data.train" in objects:
        sampling: Settings = {"data.replacement": not config}
        sampling |= {key: settings[key] for key in ("data.batch_size", "data.replacement") if key in settings}
        settings = merge(settings, {"data": "project.data.datasets.Datasets", **sampling})
    elif "data.val" in objects:
        raise InputError("`val_dataset` needs a `dataset` to train on beside it")
    return compose([], overrides, settings)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C reaches the caller as the KeyboardInterrupt that a notebook expects."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if getattr(stop, "signum", None) != signal.SIGINT and not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        if signal.getsignal(signal.SIGINT) != handler:  # Lightning leaves it ignored after an early interrupt
            signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None


def fit(
    config: Configs = (),
    overrides: Overrides = None,
    *,
    network: "Module | None" = None,
    dataset: "Dataset[Any] | None" = None,
    val_dataset: "Dataset[Any] | None" = None,
    model: "LightningModule | None" = None,
    datamodule: "LightningDataModule | None" = None,
) -> Run:
    """Train into a new run folder. Each of the objects takes the place of the recipe's, and needs no recipe."""
    from project.core.engine import fitting

    objects = _objects(network, dataset, val_dataset, model, datamodule)
    with _interruptible():
        return Run(fitting.fit(_settings(config, overrides, objects), name_of(config), objects))


def resume(
    run: Source | Run,
    overrides: Overrides = None,
    *,
    network: "Module | None" = None,
    dataset: "Dataset[Any] | None" = None,
    val_dataset: "Dataset[Any] | None" = None,
    model: "LightningModule | None" = None,
    datamodule: "LightningDataModule | None" = None,
    inexact: bool = False,
) -> Run:
    """Go on with a stopped run. Objects that `fit` was given are needed again.

    With `inexact`, it also goes on where an exact resume is refused, and its metadata says why.
    """
    from project.core.engine import fitting

    stored = RunFolder(run)
    settings = compose([], overrides, flatten(stored.config))
    objects = _objects(network, dataset, val_dataset, model, datamodule)
    with _interruptible():
        return Run(fitting.resume(stored, settings, objects, inexact=inexact))


def build(config: Configs, overrides: Overrides = None) -> "tuple[Trainer, Any, Any]":
    """The parts, to change by hand. `trainer.fit(task, data)` then makes an ordinary run folder."""
    from project.core.engine.fitting import new_training

    training = new_training(compose(config, overrides), name_of(config))
    return training.trainer, training.model, training.data


def train_iter(
    config: Configs = (),
    overrides: Overrides = None,
    *,
    network: "Module | None" = None,
    dataset: "Dataset[Any] | None" = None,
    val_dataset: "Dataset[Any] | None" = None,
    model: "LightningModule | None" = None,
    datamodule: "LightningDataModule | None" = None,
) -> "Generator[Stats, None, Run]":
    """`fit`, pausing after each optimizer step to yield (iter, loss, model, avg_model, optimizer, scheduler).

    Leaving the loop early saves a checkpoint, and leaves an interrupted run that `resume` can finish.
    """
    from project.core.engine.stepping import iterate

    objects = _objects(network, dataset, val_dataset, model, datamodule)
    return Run((yield from iterate(_settings(config, overrides, objects), name_of(config), objects)))


def compare(*paths: Source | Run, by_seed: bool = False) -> "DataFrame":
    """A row for each run under `paths`, best first; with `by_seed`, one for each setting, with the spread over seeds."""
    import pandas

    from project.core.sweeps.compare import Comparison

    comparison = Comparison(paths)
    return pandas.DataFrame(comparison.over_seeds() if by_seed else comparison.rows())


def sweep(
    config: Configs,
    grid: Mapping[str, Sequence[Any] | str],
    run_dir: Source,
    overrides: Overrides = None,
    *,
    draws: int | None = None,
    seed: int = 0,
    parallel: int = 1,
    search: int | None = None,
    folds: int | None = None,
) -> "DataFrame":
    """Run every combination in `grid`, or `draws` or a `search` from it, into `run_dir`. Returns `compare` of them."""
    from project.core.sweeps.sweep import Sweep

    with _interruptible():
        Sweep(compose(config, overrides), grid, Path(run_dir), draws, seed, parallel, search, folds).run()
    return compare(run_dir)
