"""Data whose samples are the rows of a table: the files, the target, the splits and the ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from project.core.data.labels import keep_trained
from project.core.data.names import listed
from project.core.data.storage import existing
from project.core.errors import InputError, at_least
from project.core.runs.terminal import notice
from project.data.readers.cells import as_numbers, as_words, refuse
from project.data.readers.table_files import find_column, read_chunks, read_table
from project.data.readers.targets import class_labels, class_names
from project.data.samples import SampleData


@dataclass
class Rows:
    frame: pd.DataFrame
    y: np.ndarray  # class labels, or float64 values

    def take(self, indices: np.ndarray) -> "Rows":
        return self if len(indices) == len(self.y) else Rows(self.frame.take(indices), self.y[indices])


class LabelledRows(SampleData):
    """Subclasses turn the rows of `read_rows` into inputs.

    Args:
        path: A CSV or TSV file, perhaps compressed, or a Parquet file.
        target: The column to predict.
        labels: The target holds classes. If false, it holds real values.
        id: The column that names the rows in a file of predictions.
        group: Rows with the same value in this column stay in one split, and in one fold.
        val_path: A file of validation rows. Without it, `val_fraction` of `path` is held out; `test_path` likewise.
        max_val_rows: Lowers `val_fraction` for a large table, so that frequent validation stays cheap.
        split_seed: Picks the held-out rows. It is apart from the run's seed, so that runs can be compared.
        encoding: Of a text file; by default UTF-8.
        decimal: The decimal mark; by default the file's first rows tell.
    """

    prediction_column = "prediction"

    def __init__(
        self,
        path: str | None = None,
        target: str | int | None = None,
        labels: bool = True,
        id: str | int | None = None,
        group: str | int | None = None,
        val_path: str | None = None,
        test_path: str | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        max_val_rows: int | None = None,
        split_seed: int = 0,
        encoding: str | None = None,
        decimal: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        at_least(0, split_seed=split_seed)
        at_least(1, max_val_rows=max_val_rows)
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be . or , and not {decimal}")
        self.target, self.id, self.group = (None if name is None else str(name) for name in (target, id, group))
        self.path, self.val_path, self.test_path, self.labels = path, val_path, test_path, labels
        self.held_out, self.split_seed = {"val": val_fraction, "test": test_fraction}, split_seed
        self.max_val_rows = max_val_rows
        self.dialect: dict[str, Any] = {"encoding": encoding, "decimal": decimal}
        self.places: dict[str, tuple[str, pd.Index]] = {}  # each split's file, and its rows in that file

    def with_targets(self, frame: pd.DataFrame, classes: list[str] | None) -> Rows:
        column = frame[find_column(frame, str(self.target))]
        if classes:
            y = class_labels(column, classes)[0]
        else:
            y = as_numbers(column, "fix the cell; or, if the column holds classes, train a classifier")
        kept = np.flatnonzero(y >= 0 if classes else ~np.isnan(y))
        if not len(kept):
            raise InputError(f"column {column.name} of {frame.attrs['path']} is empty; give rows that have a target")
        lacking = len(y) - len(kept)
        if lacking:
            self.notes.append(f"rows without a target in {Path(frame.attrs['path']).name}, left out: {lacking:,}")
        return Rows(frame, y).take(kept)

    def groups_of(self, frame: pd.DataFrame) -> np.ndarray | None:
        if self.group is None:
            return None
        column = frame[find_column(frame, self.group)]
        words = as_words(column)
        refuse(column, words == "", "but every row needs a group; fill it in")
        return pd.factorize(words)[0]

    def read_frames(self, path: Path, text: list[str]) -> dict[str, pd.DataFrame]:
        """The splits that `path` holds. A table is all `train`."""
        return {"train": read_table(path, text, **self.dialect)}

    def read_rows(self, text: list[str]) -> tuple[dict[str, Rows], list[str] | None]:
        """The rows of each split that have a target, and the classes. The columns in `text` stay as they are written."""
        path = existing(self.path, "a CSV, TSV or Parquet file")
        self.path = str(path)
        text = [*text, *filter(None, (self.id, self.group))]
        frames = self.read_frames(path, text)
        frame = frames.pop("train")
        if self.target is None:
            raise InputError(f"add --data.target with the column to predict, one of: {listed(list(frame.columns), 20)}")
        classes = None
        if self.labels:
            classes = keep_trained(class_names(frame[find_column(frame, self.target)]), self.inherited)
        whole = self.with_targets(frame, classes)
        del frame
        own = {name: file for name, file in (("val", self.val_path), ("test", self.test_path)) if file}
        fractions = {name: share for name, share in self.held_out.items() if name not in [*own, *frames]}
        if self.max_val_rows and "val" in fractions:
            fractions["val"] = min(fractions["val"], self.max_val_rows / len(whole.y))
        parts = self.divide(whole.y, fractions, self.split_seed, self.groups_of(whole.frame))
        splits = {name: whole.take(indices) for name, indices in parts.items() if len(indices)}
        for name in sorted({*own, *frames} - set(parts)):
            if name in own:
                file = existing(own[name], f"a table for data.{name}_path")
                setattr(self, f"{name}_path", str(file))
                frames[name] = self.read_frames(file, text)["train"]
            splits[name] = self.with_targets(frames[name], classes)
        self.places = {name: (rows.frame.attrs["path"], rows.frame.index) for name, rows in splits.items()}
        return {name: splits[name] for name in ("train", "val", "test") if name in splits}, classes

    def new_rows(self, source: Path | pd.DataFrame, text: list[str]) -> Iterator[pd.DataFrame]:
        """The input of `predict`, some rows at a time."""
        seen, first = 0, 0
        for chunk in read_chunks(source, text, **self.dialect):
            yield chunk
            first, seen = first or chunk.index[0], seen + len(chunk)
        empty = chunk.index[-1] - first + 1 - seen
        if empty:
            notice(f"rows of {source} that are empty, and so have no prediction: {empty:,}")

    @staticmethod
    def ids_in(frame: pd.DataFrame, name: str | None) -> dict[str, list[Any]]:
        """The column `name`, if the frame has it."""
        try:
            return {name: frame[find_column(frame, name)].astype(object).fillna("").tolist()} if name else {}
        except InputError:
            return {}

    def sample_ids(self, split: str) -> dict[str, Any]:
        """The ids as they are written, or else each row's number as a spreadsheet shows it."""
        name = self.info.preprocessing.get("id") or self.id
        path, rows = self.places[split]
        ids: dict[str, list[Any]] = {}
        for chunk in read_chunks(Path(path), [name], **self.dialect) if name else []:
            for column, values in self.ids_in(chunk[chunk.index.isin(rows)], name).items():
                ids.setdefault(column, []).extend(values)
        return ids or {"row": rows.tolist()}
