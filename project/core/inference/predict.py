"""Predictions, streamed from the input to the output in order."""

import itertools
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from ..batch import Batch, samples_in, tensors_in
from ..data import inputs
from ..data.storage import existing
from ..engine.evaluation import Weights
from ..engine.parts import Experiment, plain_errors
from ..errors import InputError
from ..protocols import HasBatchSize, ReadsInput, described, has_loader, traits
from ..runs import outputs
from ..settings.compose import PATHS, Settings
from .batch_form import BatchForm, transfer_hook
from .parquet import import_parquet
from .predictions import Predictions, Spool, typed

ROWS = 64  # in a batch of new inputs, where the data has no `batch_size`


class RowCheck(Callback):
    """Rows out equal rows in. It comes after the spool, which counts them."""

    def __init__(self, spool: Spool) -> None:
        self.spool, self.done = spool, 0
        self.promised: deque[int] = deque()  # the rows of each batch of new inputs

    def on_predict_batch_end(
        self, trainer: Trainer, module: LightningModule, made: Any, batch: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        rows, self.done = self.spool.rows - self.done, self.spool.rows
        if self.promised or isinstance(batch, Batch):
            wanted = [self.promised.popleft() if self.promised else len(batch)]
        else:  # in a loader of the user's, any tensor may have the rows, such as that of a graph's nodes
            lengths = [len(tensor) for tensor in tensors_in(batch) if tensor.ndim]
            wanted = [samples_in(batch), *lengths] if lengths else [rows]
        if rows not in wanted:
            raise InputError(
                f"{type(module).__name__} gives {rows} rows for a batch of {wanted[0]} inputs\n"
                "let it return one for each input, with the batch as the first axis: `output.view(len(x), -1)`"
            )


def held_out(experiment: Experiment, split: str | None, spool: Spool) -> dict[str, Any]:
    """The arguments of `Trainer.predict` for the run's own data."""
    module, data = experiment.model, experiment.data
    ours = described(data)
    if not ours:
        if not is_overridden("predict_step", module) and not is_overridden("forward", module):
            raise InputError(f"{type(module).__name__} has no `predict_step`; write it, and return a tensor from it")
        if not has_loader("predict_dataloader", module, data):
            raise InputError(
                f"{type(data or module).__name__} has no `predict_dataloader`; write it, "
                "or give --input an .npy or .npz file of inputs for `forward`"
            )
        if not is_overridden("predict_step", module):
            predict_by_forward(module)
        return {"datamodule": data}
    split = split or ("test" if "test" in ours.info.sizes else "val")
    loader = ours.loader(split)
    if split == "val" and ours.folds:
        experiment.trainer.limit_predict_batches = 1.0  # every sample of a fold gets a prediction
    spool.add_ids(ours.sample_ids(split))
    return through_hooks(experiment, lambda: loader)


def through_hooks(experiment: Experiment, batches: Callable[[], Iterable[Any]]) -> dict[str, Any]:
    """Lightning calls a data module's batch transfer hooks only for batches that come from it."""
    module, data = experiment.model, experiment.data
    if not transfer_hook(data, module):
        return {"dataloaders": batches()}
    (data or module).predict_dataloader = batches  # type: ignore[method-assign]
    return {"datamodule": data}


def batch_rows(data: object) -> int:
    ours = described(data)
    if ours:
        return ours.eval_batch_size or ours.batch_size
    return data.batch_size or ROWS if isinstance(data, HasBatchSize) else ROWS


def new_inputs(experiment: Experiment, source: Path | pd.DataFrame, check: RowCheck) -> dict[str, Any]:
    """The same for new inputs. Only for a batch transfer hook is the data set up; else the training data need not exist."""
    trainer, module, data = experiment.trainer, experiment.model, experiment.data
    info, form = traits(module).info, BatchForm(module, data)
    trainer.limit_predict_batches = 1.0  # the run's limit was meant for its own data
    if info is None:  # a plain `predict_step` takes the batches of its own loader, which may hold more than inputs
        if not is_overridden("forward", module):
            raise InputError(f"--input goes to `forward`, which {type(module).__name__} lacks; write it")
        predict_by_forward(module, form.inputs_in)
    if isinstance(data, ReadsInput):
        blocks = data.read_input(source, info)
    else:
        blocks = inputs.read_input(source, info, batch_rows(data), trainer.precision == "64-true")

    def batches() -> Iterator[Any]:
        for index, (x, ids) in enumerate(blocks):
            rows = len(next(iter(ids.values()))) if ids else samples_in(x)
            check.spool.add_ids(ids)
            check.promised.append(rows)
            yield form.around(x) if info is None else Batch(x, None, slice(0, rows), rows, index)

    def loader() -> Iterator[Any]:
        if info is None:
            form.learn()
        return batches()

    return through_hooks(experiment, loader)


def predict_by_forward(module: LightningModule, inputs_in: Callable[[Any], Any] = lambda batch: batch) -> None:
    """Lightning's own `predict_step`, with a message for a batch that `forward` does not take."""

    def predict_step(batch: Any, *_: Any) -> Any:
        batch = inputs_in(batch)
        try:
            return module(batch)
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            failure = f"{type(module).__name__}.forward fails on"
            reason = str(error).strip().partition("\n")[0][:200]
            if isinstance(batch, Tensor):
                raise InputError(
                    f"{failure} a batch of {batch.dtype} {list(batch.shape)}: {reason}\n"
                    "give inputs of the shape and type that it takes, one in each row"
                ) from error
            raise InputError(
                f"{failure} a batch that is a {type(batch).__name__}: {reason}\n"
                "write a `predict_step` that takes the inputs out of it"
            ) from error

    module.predict_step = predict_step  # type: ignore[method-assign]


@contextmanager
def predictions(
    experiment: Experiment, source: Path | pd.DataFrame | None, split: str | None = None, scratch: Path | None = None
) -> Iterator[Predictions]:
    """For `source`, or else for `split`: by default the test or validation split. They are kept in `scratch`."""
    trainer, module = experiment.trainer, experiment.model
    if trainer.world_size > 1:
        raise InputError("`predict` runs on one device, to keep the input's order; set --trainer.devices 1")
    with tempfile.TemporaryFile(dir=scratch) as values, tempfile.TemporaryFile(dir=scratch) as ids:
        spool = Spool(values, ids)
        check = RowCheck(spool)
        given = held_out(experiment, split, spool) if source is None else new_inputs(experiment, source, check)
        trainer.callbacks += [spool, check]
        with plain_errors():
            trainer.predict(module, **given, return_predictions=False)
        nameless = source is None and not spool.id_columns
        columns, names = (["row"], zip(itertools.count())) if nameless else (spool.id_columns, spool.read_ids())
        info, data = traits(module).info, described(experiment.data)
        classes = typed(info) if info and not info.multi_label else None
        column = data and data.prediction_column or ("class" if classes else "prediction")
        yield Predictions(spool.arrays(), columns, names, classes, column)


def output_file(experiment: Experiment, output: Path | None, source: Path | None) -> Path:
    info, data = traits(experiment.model).info, described(experiment.data)
    tabular = (info and info.classes) or (data and data.prediction_column)
    kinds = [".csv", ".parquet", ".npz"] if tabular else [".npz", ".csv", ".parquet"]  # the first is the default
    output = output or Path(f"predictions{kinds[0]}")
    if output.suffix.lower() not in kinds:
        raise InputError(f"--output must end in {' or '.join(kinds)}, unlike {output}")
    if output.suffix.lower() == ".parquet":
        import_parquet()  # fails now, and not after the work
    trained_on = [data and data.path, *(experiment.config.get(key) for key in PATHS)]
    for taken in [source, *trained_on]:
        if isinstance(taken, str | Path) and Path(taken).resolve() == output.resolve():
            raise InputError(f"--output would overwrite the input {taken}; pick another name")
    return output


def input_path(source: str | os.PathLike[str] | None) -> Path | None:
    return None if source is None else existing(Path(source), "a file or folder of new inputs")


@contextmanager
def mean_predictions(
    first: Experiment, others: Sequence[Weights], source: Path | None, split: str | None, scratch: Path
) -> Iterator[Predictions]:
    """The mean over several models, of which only one more is in memory at a time."""
    with predictions(first, source, split, scratch) as mean:
        for count, weights in enumerate(others, 2):
            with predictions(weights.restore(open_data=source is None), source, split, scratch) as made:
                if made.layout() != mean.layout():
                    raise InputError(
                        f"{weights.path} predicts other classes or rows than the runs beside it; remove it"
                    )
                mean.include(made, count)
        yield mean


def predict(weights: Weights | Sequence[Weights], source: str | None, output: Path | None) -> tuple[Path, int]:
    """Predict for `source`, or else for the test or validation split. Returns the file, and its number of rows."""
    first, *others = [weights] if isinstance(weights, Weights) else weights
    path = input_path(source)
    experiment = first.restore(open_data=path is None)
    data = described(experiment.data)
    if others and path is None and data and data.folds and "test" not in data.info.sizes:
        raise InputError("this data has no test split, and each fold validates on other samples; give --input")
    output = output_file(experiment, output, path)
    with (
        outputs.output(output) as partial,
        mean_predictions(experiment, others, path, None, partial.parent) as made,
    ):
        made.write(partial, output.suffix.lower())
        return output, len(made)


def predict_frame(
    weights: Weights, source: pd.DataFrame | str | os.PathLike[str] | None, objects: Settings
) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame | str | os.PathLike | None):
        raise InputError(
            f"`predict` takes a DataFrame or a path, not a {type(source).__name__}; for tensors, use `load`"
        )
    given = source if isinstance(source, pd.DataFrame) else input_path(source)
    with predictions(weights.restore(given is None, objects), given) as made:
        frame = made.frame()
    return frame.set_axis(given.index) if isinstance(given, pd.DataFrame) else frame
