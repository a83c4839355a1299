"""Predictions on their way to a file. They wait on the disk, so that their number is not limited by the memory."""

import itertools
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ..batch import DataInfo
from ..errors import InputError
from ..runs.files import csv_rows
from ..runs.terminal import notice
from .parquet import parquet_rows

MAIN = "predictions"  # the name of an output that has none


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(count)]


def typed(info: DataInfo) -> list[Any]:
    """As whole numbers, fractions or booleans, if they are then all written as before: `1`, but neither `01` nor `3.10`."""
    classes = info.classes or []
    if info.preprocessing.get("target", {}).get("text"):  # a file that has types said so
        return list(classes)
    for kind in (int, float, lambda name: name == "True"):
        with suppress(ValueError):
            values = list(map(kind, classes))
            if list(map(str, values)) == classes and all(abs(value) < 2**63 for value in values):
                return values
    return list(classes)


def as_array(output: Any) -> np.ndarray:
    if isinstance(output, Tensor):
        half = output.is_floating_point() and output.itemsize < 4
        output = output.to("cpu", torch.float32 if half else None).detach().numpy()
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "biuf":
        raise InputError(
            f"the model's prediction holds a {type(output).__name__}; "
            "write a `predict_step` that returns a tensor, or a tuple or dict of them"
        )
    return np.atleast_1d(output)


def as_records(outputs: Any) -> np.ndarray:
    """A record for each row of a batch, with a field for each of the model's outputs."""
    if isinstance(outputs, Mapping) and outputs:
        arrays = {str(name): as_array(part) for name, part in outputs.items()}
    else:
        parts = outputs if isinstance(outputs, list | tuple) and outputs else [outputs]
        arrays = dict(zip(numbered(MAIN, len(parts)), map(as_array, parts), strict=True))
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"the model's outputs are {shapes}; let `predict_step` give each a row for every input")
    records = np.empty(lengths.pop(), [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
    for name, array in arrays.items():
        records[name] = array
    return records


class Spool(Callback):
    """Appends each batch's predictions to one file, and its ids to another."""

    def __init__(self, values: IO[bytes], ids: IO[bytes]) -> None:
        self.values, self.ids, self.rows = values, ids, 0
        self.id_columns: list[str] = []
        self.dtype: np.dtype[Any] | None = None

    def add_ids(self, ids: Mapping[str, Any]) -> None:
        self.id_columns = list(ids)
        pickle.dump(list(zip(*ids.values(), strict=True)), self.ids)

    def on_predict_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        records = as_records(outputs)
        if self.dtype is not None and records.dtype != self.dtype:
            raise InputError(
                f"the rows of batch {index} are {records.dtype}, and those before {self.dtype}\n"
                "let `predict_step` pad its outputs to one shape, with the batch as their first axis"
            )
        self.values.write(records.tobytes())
        self.rows, self.dtype = self.rows + len(records), records.dtype

    def arrays(self) -> dict[str, np.ndarray]:
        if not self.rows:
            raise InputError("there is nothing to predict for; give --input, or check trainer.limit_predict_batches")
        self.values.flush()
        assert self.dtype is not None
        records = np.asarray(np.memmap(self.values, self.dtype, "r+", shape=self.rows))
        return {name: records[name] for name in records.dtype.names or ()}

    def read_ids(self) -> Iterator[tuple[Any, ...]]:
        end = self.ids.seek(0, os.SEEK_END)
        self.ids.seek(0)
        while self.ids.tell() < end:
            yield from pickle.load(self.ids)


@dataclass
class Predictions:
    """The ids can be read only once."""

    arrays: dict[str, np.ndarray]  # such as class probabilities, real values or token ids; a row for each input
    id_columns: list[str]
    ids: Iterator[tuple[Any, ...]]
    classes: list[Any] | None
    column: str  # takes the place of `MAIN` in a table

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def rows(self) -> Iterator[list[Any]]:
        """A table, header first: the ids, and then a class with its probability, or each value."""
        answers: Iterable[Any]
        if self.classes and MAIN in self.arrays and self.arrays[MAIN].shape[1:] == (len(self.classes),):
            header = [self.column, "probability"]
            answers = ((self.classes[row.argmax()], row.max()) for row in self.arrays[MAIN])
        else:
            sizes = {name.replace(MAIN, self.column): array[0].size for name, array in self.arrays.items()}
            header = [column for name, size in sizes.items() for column in numbered(name, size)]
            answers = (itertools.chain(*map(np.ravel, parts)) for parts in zip(*self.arrays.values(), strict=True))
        yield self.id_columns + header
        for answer, ids in zip(answers, self.ids if self.id_columns else itertools.repeat(()), strict=False):
            yield [*ids, *answer]

    def frame(self) -> pd.DataFrame:
        header, *rows = self.rows()
        # pandas would make floats of whole numbers that have gaps, and so round long ids.
        columns = [pd.Series(cells, dtype=object if None in cells else None) for cells in zip(*rows, strict=True)]
        return pd.concat(columns, axis=1).set_axis(header, axis=1)

    def write(self, path: Path, kind: str) -> None:
        if kind == ".parquet":
            return parquet_rows(path, self.rows())
        if kind == ".csv":
            if changed := csv_rows(path, self.rows()):
                notice(
                    f"cells that got a leading apostrophe, so that no spreadsheet runs them as a formula: {changed:,}; "
                    "an --output that ends in .parquet has them as they are"
                )
            return None
        files = {"files": [name for (name,) in self.ids]} if self.id_columns == ["file"] else {}
        contents: dict[str, Any] = self.arrays | files
        with path.open("wb") as file:
            np.savez(file, **contents)  # copies the maps in blocks

    def layout(self) -> tuple[Any, ...]:
        return self.classes, {name: array.shape for name, array in self.arrays.items()}

    def include(self, other: "Predictions", count: int) -> None:
        """Turn the mean of `count - 1` models into that of `count`."""
        for name, mean in self.arrays.items():
            for start in range(0, len(self), 1024):
                block, new = mean[start : start + 1024], other.arrays[name][start : start + 1024]
                if mean.dtype.kind == "f":
                    block += (new - block) / count
                elif (new != block).any():  # ids and targets, which are the same for all, pass
                    raise InputError("these runs predict tokens or labels, which have no mean; give one run's folder")
