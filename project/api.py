"""The Python interface, for notebooks and scripts. Torch is imported only by the functions that need it.

A `config` is a recipe's name, a path, or a list of them; `overrides` has the command line's keys, without the dashes.
"""

import os
import signal
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from project.core.errors import InputError, RunError
from project.core.runs.folder import RunFolder
from project.core.runs.wording import for_caller
from project.core.settings.compose import Settings, Source, compose, merge, name_of, under

if TYPE_CHECKING:
    from lightning import LightningDataModule, LightningModule, Trainer
    from lightning.pytorch.utilities.types import EVAL_DATALOADERS, TRAIN_DATALOADERS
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


class Objects(TypedDict, total=False):
    """What Python can give in the place of a recipe's parts. A run cannot store them, so each call needs them again.

    `model`, `network` and `datamodule` may be a class or a function. That is called once the seed is set, whereas an
    object that is built already keeps the weights that it has.
    """

    model: "LightningModule | Callable[[], LightningModule]"
    network: "Module | Callable[..., Module]"  # for a recipe's task; it may take the sizes of the input and the output
    datamodule: "LightningDataModule | Callable[[], LightningDataModule]"
    train_dataloaders: "TRAIN_DATALOADERS"
    val_dataloaders: "EVAL_DATALOADERS"
    dataset: "Dataset[Any]"
    val_dataset: "Dataset[Any]"
    test_dataset: "Dataset[Any]"


@contextmanager
def _for_python() -> Iterator[None]:
    """An error names arguments instead of options, and Ctrl-C is the KeyboardInterrupt that a notebook expects."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except (InputError, RunError) as error:
        error.args = tuple(for_caller(part) if isinstance(part, str) else part for part in error.args)
        raise
    except SystemExit as stop:
        if getattr(stop, "signum", None) != signal.SIGINT and not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        if signal.getsignal(signal.SIGINT) != handler:  # Lightning leaves it ignored after an early interrupt
            signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None


class Run(RunFolder):
    """A stored run. Its methods need the objects again that `fit` was given."""

    @_for_python()
    def load(
        self,
        checkpoint: str = "best",
        *,
        raw: bool = False,
        weights_only: bool | None = None,
        **objects: Unpack[Objects],
    ) -> Any:
        """The model in eval mode, with the averaged weights if there are any and `raw` is not set.

        `weights_only` takes the place of the run's own setting.
        """
        from project.core.engine.evaluation import load

        return load(self, checkpoint, raw, _objects(objects), weights_only)

    @_for_python()
    def predict(
        self,
        source: "DataFrame | Source | None" = None,
        checkpoint: str = "best",
        *,
        overrides: Overrides = None,
        dataloaders: "EVAL_DATALOADERS | None" = None,
        **objects: Unpack[Objects],
    ) -> "DataFrame":
        """The rows that `predict` writes to a CSV, for a frame (whose index they keep), a path, or the held-out data."""
        from project.core.engine.evaluation import Weights
        from project.core.inference.predict import predict_frame

        weights = Weights.of_run(self.path, checkpoint, dict(overrides or {}))
        return predict_frame(weights, source, _objects(objects, dataloaders))

    def validate(
        self,
        checkpoint: str = "best",
        *,
        overrides: Overrides = None,
        dataloaders: "EVAL_DATALOADERS | None" = None,
        **objects: Unpack[Objects],
    ) -> dict[str, float]:
        """The metrics on the validation data, or on `dataloaders`. They are stored as the command stores them."""
        return self._evaluate("val", checkpoint, overrides, _objects(objects, dataloaders))

    def test(
        self,
        checkpoint: str = "best",
        *,
        overrides: Overrides = None,
        dataloaders: "EVAL_DATALOADERS | None" = None,
        **objects: Unpack[Objects],
    ) -> dict[str, float]:
        """As `validate`, on the test data."""
        return self._evaluate("test", checkpoint, overrides, _objects(objects, dataloaders))

    @_for_python()
    def _evaluate(self, split: str, checkpoint: str, overrides: Overrides, objects: Settings) -> dict[str, float]:
        from project.core.engine.evaluation import Weights, evaluate

        return evaluate(Weights.of_run(self.path, checkpoint, dict(overrides or {})), split, objects) or {}


def _objects(objects: Objects, dataloaders: Any = None) -> Settings:
    from project.core.engine.given import by_key

    return by_key(objects, dataloaders)


def _settings(config: Configs, overrides: Overrides, objects: Settings) -> Settings:
    from project.core.engine.given import has_loaders, is_plain
    from project.core.settings.signatures import info_parameter

    if not (config or overrides or objects):
        raise InputError("give a recipe or a config file, or `model=` with its data")
    given = compose([], overrides)
    replaced = {"model", "data"} & objects.keys() | ({"data"} if has_loaders(objects) else set())
    for key in given:
        if key.partition(".")[0] in replaced:
            raise InputError(
                f"{key} cannot be set for an object from Python; give it to the constructor, "
                "as in `model=lambda: Net(lr=0.1)`"
            )
    plain = "model" in objects or (given.get("model") and not info_parameter(given))
    settings = compose(config) or ({} if plain else SUPERVISED)
    settings = {key: value for key, value in settings.items() if key.partition(".")[0] not in replaced}
    if "model.network" in objects:
        settings = merge(settings, {"model.network": None})
    if "data.train" in objects:
        data = {name: value for name, value in under(settings, "data").items() if name in ("batch_size", "replacement")}
        if is_plain(objects["model"]) if "model" in objects else not info_parameter(compose([], overrides, settings)):
            kind = "project.core.data.plain.PlainDatasets"
            data.pop("replacement", None)
        else:
            kind, data = "project.data.datasets.Datasets", {"replacement": not config} | data
        settings = merge(settings, {"data": kind} | {f"data.{name}": value for name, value in data.items()})
    elif objects.keys() & {"data.val", "data.test"}:
        raise InputError("`val_dataset` and `test_dataset` need a `dataset` to train on beside them")
    return compose([], overrides, settings)


@_for_python()
def fit(config: Configs = (), overrides: Overrides = None, **objects: Unpack[Objects]) -> Run:
    """Train into a new run folder.

    Objects take the place of the recipe's parts, and need no recipe: `model=` or `network=`, with `datamodule=`, with
    `train_dataloaders=` and `val_dataloaders=`, or with `dataset=`, `val_dataset=` and `test_dataset=`. Give a model
    as a class or a function, so that the seed decides its first weights.
    """
    from project.core.engine import fitting

    given = _objects(objects)
    return Run(fitting.fit(_settings(config, overrides, given), name_of(config), given))


@_for_python()
def resume(run: Source | Run, overrides: Overrides = None, *, inexact: bool = False, **objects: Unpack[Objects]) -> Run:
    """Go on with a stopped run. Objects that `fit` was given are needed again.

    With `inexact`, it also goes on where an exact resume is refused, and its metadata says why.
    """
    from project.core.engine import fitting
    from project.core.runs.mirroring import to_resume

    stored, settings = to_resume(Path(os.path.expanduser(run)), [], dict(overrides or {}))
    return Run(fitting.resume(stored, settings, _objects(objects), inexact=inexact))


@_for_python()
def check(config: Configs = (), overrides: Overrides = None, **objects: Unpack[Objects]) -> bool:
    """Train a few steps on copies of the objects, leaving no run, and print whether a resume is exact and whether
    every parameter is updated. Returns whether all is well."""
    from project.core.profiling.check import report

    given = _objects(objects)
    return report(_settings(config, overrides, given), given)


@_for_python()
def build(config: Configs = (), overrides: Overrides = None, **objects: Unpack[Objects]) -> "tuple[Trainer, Any, Any]":
    """The parts, to change by hand. `trainer.fit(task, data)` then makes an ordinary run folder."""
    from project.core.engine.fitting import new_training

    given = _objects(objects)
    settings = _settings(config, overrides, given) if given else compose(config, overrides)
    training = new_training(settings, name_of(config), given)
    return training.trainer, training.model, training.data


def train_iter(
    config: Configs = (), overrides: Overrides = None, **objects: Unpack[Objects]
) -> "Generator[Stats, None, Run]":
    """`fit`, pausing after each optimizer step to yield (iter, loss, model, avg_model, optimizer, scheduler).

    Leaving the loop early saves a checkpoint, and leaves an interrupted run that `resume` can finish.
    """
    from project.core.engine.stepping import iterate

    with _for_python():
        given = _objects(objects)
        return Run((yield from iterate(_settings(config, overrides, given), name_of(config), given)))


def validate(
    *paths: Source | Run, checkpoint: str = "best", overrides: Overrides = None, **objects: Unpack[Objects]
) -> "DataFrame":
    """`Run.validate` of each finished run under `paths`, as a row. Without objects, what is done already is skipped."""
    return _evaluate_each(paths, "val", checkpoint, overrides, objects)


def test(
    *paths: Source | Run, checkpoint: str = "best", overrides: Overrides = None, **objects: Unpack[Objects]
) -> "DataFrame":
    """As `validate`, on the test data."""
    return _evaluate_each(paths, "test", checkpoint, overrides, objects)


@_for_python()
def _evaluate_each(
    paths: Sequence[Source | Run], split: str, checkpoint: str, overrides: Overrides, objects: Objects
) -> "DataFrame":
    import pandas

    from project.core.sweeps.evaluations import Evaluations

    if not paths:
        raise InputError("give runs, or folders that hold them")
    evaluations = Evaluations(split, checkpoint, compose([], overrides), _objects(objects))
    evaluations.run(paths)
    evaluations.check()
    return pandas.DataFrame([{"run": path.name} | metrics for path, metrics in evaluations.results.items()])


@_for_python()
def tune(
    config: Configs = (),
    overrides: Overrides = None,
    *,
    seconds: float | None = None,
    flops: float | None = None,
    **objects: Unpack[Objects],
) -> dict[str, Any]:
    """The overrides with which a fit spends this budget, above all `trainer.max_steps`.

    It trains a few steps on copies of the objects, and leaves no run.
    """
    from project.core.profiling.budget import Budget, spend

    given = _objects(objects)
    tuned = spend(_settings(config, overrides, given) | {"run_dir": None}, Budget(seconds, flops), given)
    return tuned[1] if tuned else {}


@_for_python()
def compare(
    *paths: Source | Run,
    by_seed: bool = False,
    metric: str | Sequence[str] = (),
    x: str = "step",
    table: Source | None = None,
    plot: Source | None = None,
    ignore: str | Sequence[str] = (),
) -> "DataFrame":
    """A row for each run under `paths`, best first; with `by_seed`, one for each setting, with the spread over seeds.

    With a `metric` or several, or a file for the `table` or the `plot`, the rows are a paper's: one for each variant,
    with intervals, verdicts and costs. The plot is against `x`: step, samples, seconds or flops.
    Runs of different code are kept apart, unless `ignore` is "code".
    """
    import pandas

    from project.core.sweeps.compare import Comparison
    from project.core.sweeps.report import report

    comparison = Comparison(paths, [ignore] if isinstance(ignore, str) else ignore)
    if metric or table or plot:
        files = (Path(os.path.expanduser(file)) if file else None for file in (table, plot))
        return pandas.DataFrame(report(comparison, [metric] if isinstance(metric, str) else metric, x, *files).rows())
    return pandas.DataFrame(comparison.over_seeds() if by_seed else comparison.rows())


@_for_python()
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

    Sweep(compose(config), grid, Path(run_dir), draws, seed, parallel, search, folds, dict(overrides or {})).run()
    return compare(run_dir)
