"""Predictions, streamed from the input to the output in order.

Three optional parts of a data module have a say: `read_input(source, info)` yields batches of new inputs with their ids,
`sample_ids(split)` gives the ids of held-out samples, and `prediction_column` names the answer in a CSV.
"""

import itertools
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from project.batch import Batch
from project.data import inputs
from project.data.storage import existing
from project.engine.evaluation import Weights
from project.engine.experiment import Experiment
from project.errors import InputError
from project.run.files import atomic, csv_rows
from project.tasks.metrics import widened

__all__: list[str] = []


class Spool(Callback):
    """Appends each batch's predictions to one file and its ids to another, so that none are held in memory."""

    def __init__(self, values: IO[bytes], ids: IO[bytes]) -> None:
        self.values, self.ids, self.rows = values, ids, 0
        self.id_columns: list[str] = []

    def add_ids(self, ids: inputs.Ids) -> None:
        self.id_columns = list(ids)
        pickle.dump(list(zip(*ids.values(), strict=True)), self.ids)

    def batches(self, blocks: Iterable[tuple[Any, inputs.Ids]]) -> Iterator[Batch]:
        for index, (x, ids) in enumerate(blocks):
            self.add_ids(ids)
            rows = len(x if isinstance(x, Tensor) else next(iter(x.values())))
            yield Batch(x, None, slice(0, rows), rows, index)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Tensor,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        block = (widened(outputs) if outputs.is_floating_point() else outputs).cpu().numpy()
        self.values.write(block.tobytes())
        self.rows, self.shape, self.dtype = self.rows + len(block), block.shape[1:], block.dtype

    def array(self) -> np.ndarray:
        self.values.flush()
        return np.asarray(np.memmap(self.values, self.dtype, "r+", shape=(self.rows, *self.shape)))

    def read_ids(self) -> Iterator[tuple[Any, ...]]:
        end = self.ids.seek(0, os.SEEK_END)
        self.ids.seek(0)
        while self.ids.tell() < end:
            yield from pickle.load(self.ids)


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(count)]


@dataclass
class Predictions:
    """The ids can be read only once."""

    values: np.ndarray  # class probabilities, real values or token ids, a row for each input
    id_columns: list[str]
    ids: Iterator[tuple[Any, ...]]
    classes: list[str] | None
    column: str

    def rows(self) -> Iterator[list[Any]]:
        """A table, header first: the ids, and then a class with its probability, or each value."""
        if self.classes:
            header = [self.column, "probability"]
            answers: Iterable[Any] = ((self.classes[row.argmax()], row.max()) for row in self.values)
        else:
            answers = self.values.reshape(len(self.values), -1)
            header = numbered(self.column, answers.shape[1])
        yield self.id_columns + header
        for answer, ids in zip(answers, self.ids if self.id_columns else itertools.repeat(()), strict=False):
            yield [*ids, *answer]

    def frame(self) -> pd.DataFrame:
        header, *rows = self.rows()
        return pd.DataFrame(rows, columns=header)

    def write(self, path: Path, kind: str) -> None:
        if kind == ".csv":
            return csv_rows(path, self.rows())
        files: dict[str, Any] = {"files": [name for (name,) in self.ids]} if self.id_columns == ["file"] else {}
        with path.open("wb") as file:
            np.savez(file, predictions=self.values, **files)  # copies the map in blocks


@contextmanager
def predictions(
    experiment: Experiment, source: Path | pd.DataFrame | None, split: str | None = None, scratch: Path | None = None
) -> Iterator[Predictions]:
    """For `source`, or else for `split`: by default the test or validation split. They are kept in `scratch`."""
    trainer, task, data = experiment.trainer, experiment.task, experiment.data
    if trainer.world_size > 1:
        raise InputError("`predict` runs on one device, to keep the input's order; set --trainer.devices 1")
    with tempfile.TemporaryFile(dir=scratch) as values, tempfile.TemporaryFile(dir=scratch) as ids:
        spool = Spool(values, ids)
        batches: Any
        if source is None:
            split = split or ("test" if "test" in data.splits else "val")
            batches = data.loader(split)
            if split == "val" and getattr(data, "folds", None):
                trainer.limit_predict_batches = 1.0  # every sample of a fold gets a prediction
            if hasattr(data, "sample_ids"):
                spool.add_ids(data.sample_ids(split))
        else:
            trainer.limit_predict_batches = 1.0  # the run's limit was meant for its own data
            if hasattr(data, "read_input"):
                batches = spool.batches(data.read_input(source, task.info))
            else:
                rows, double = data.eval_batch_size or data.batch_size, trainer.precision == "64-true"
                batches = spool.batches(inputs.read_input(source, task.info, rows, double))
        trainer.callbacks.append(spool)  # type: ignore[attr-defined]
        trainer.predict(task, dataloaders=batches, return_predictions=False)
        nameless = source is None and not spool.id_columns
        columns, names = (["row"], zip(itertools.count())) if nameless else (spool.id_columns, spool.read_ids())
        classes = task.info.classes
        column = getattr(data, "prediction_column", "class" if classes else "prediction")
        yield Predictions(spool.array(), columns, names, classes, column)


def output_file(experiment: Experiment, output: Path | None, source: Path | None) -> Path:
    tabular = experiment.task.info.classes or hasattr(experiment.data, "prediction_column")
    kinds = (".csv", ".npz") if tabular else (".npz",)
    output = output or Path(f"predictions{kinds[0]}")
    if output.suffix.lower() not in kinds:
        raise InputError(f"--output must end in {' or '.join(kinds)} for this run, unlike {output}")
    trained_on = [getattr(experiment.data, name, None) for name in ("path", "val_path", "test_path")]
    for taken in filter(None, [source, *trained_on]):
        if Path(taken).resolve() == output.resolve():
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
                if made.classes != mean.classes or made.values.shape != mean.values.shape:
                    raise InputError(
                        f"{weights.path} predicts other classes or rows than the runs beside it; remove it"
                    )
                if mean.values.dtype.kind != "f":
                    raise InputError("these runs predict tokens, which have no mean; give one run's folder")
                for start in range(0, len(mean.values), 1024):
                    block = mean.values[start : start + 1024]
                    block += (made.values[start : start + 1024] - block) / count
        yield mean


def predict(weights: Weights | Sequence[Weights], source: str | None, output: Path | None) -> tuple[Path, int]:
    """Predict for `source`, or else for the test or validation split. Returns the file, and its number of rows."""
    first, *others = [weights] if isinstance(weights, Weights) else weights
    path = input_path(source)
    experiment = first.restore(open_data=path is None)
    if others and path is None and getattr(experiment.data, "folds", None) and "test" not in experiment.data.splits:
        raise InputError("this data has no test split, and each fold validates on other samples; give --input")
    output = output_file(experiment, output, path)
    with (
        atomic(output, InputError) as partial,
        mean_predictions(experiment, others, path, None, partial.parent) as made,
    ):
        made.write(partial, output.suffix.lower())
        return output, len(made.values)


def predict_frame(weights: Weights, source: pd.DataFrame | str | os.PathLike[str] | None) -> pd.DataFrame:
    given = source if isinstance(source, pd.DataFrame) else input_path(source)
    with predictions(weights.restore(open_data=given is None), given) as made:
        frame = made.frame()
    return frame.set_axis(given.index) if isinstance(given, pd.DataFrame) else frame


def out_of_fold(folds: Sequence[Sequence[Weights]], output: Path) -> None:
    """Each sample once, in the data's order, with its target and the mean prediction of the runs that held it out."""
    parts = []
    for first, *others in folds:
        experiment = first.restore()
        task: Any = experiment.task
        data: Any = experiment.data
        with mean_predictions(experiment, others, None, "val", output.parent) as made:
            made.column = "prediction"
            frame = made.frame().set_axis(data.divided["val"])
        y = torch.cat([batch.y.cpu() for batch in data.loader("val")])
        if made.classes:
            targets = np.array(made.classes)[y.numpy(), None]
        else:
            targets = getattr(task, "in_own_unit", torch.as_tensor)(y).reshape(len(y), -1).numpy()
        known = pd.DataFrame(targets, frame.index, numbered("target", targets.shape[1]))
        known.insert(0, "fold", data.fold)
        ids = len(made.id_columns)
        parts.append(pd.concat([frame.iloc[:, :ids], known, frame.iloc[:, ids:]], axis=1))
    table = pd.concat(parts).sort_index()
    with atomic(output, InputError) as partial:
        csv_rows(
            partial,
            itertools.chain([table.columns], zip(*(cells.to_numpy() for _, cells in table.items()), strict=True)),
        )
