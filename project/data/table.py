"""The user's own table: a CSV, TSV or Parquet file with a column to predict."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from project.core.batch import DataInfo
from project.core.data.names import listed
from project.core.errors import InputError, at_least
from project.data.readers.columns import Column, kind_of
from project.data.readers.rows import LabelledRows, Rows
from project.data.readers.table_files import find_column
from project.data.samples import Arrays, describe

KINDS = {"number": "numbers", "category": "categories", "boolean": "booleans", "date": "dates"}


class Encoder:
    """A row's inputs are all its numbers, and then the one-hot categories. Until a batch is cut, those are indices."""

    def __init__(self, columns: list[dict[str, Any]]) -> None:
        self.columns = [Column(**column) for column in columns]
        self.numbers = sum(len(column.scales) for column in self.columns)
        self.inputs = self.numbers + sum(len(column.categories) for column in self.columns)

    def compact(self, frame: pd.DataFrame) -> np.ndarray:
        indices = sum(bool(column.categories) for column in self.columns)
        rows = np.empty((len(frame), self.numbers + indices), np.float32)
        next_number, next_index = 0, self.numbers  # columns of `rows`
        first = self.numbers  # the input of the next column's first category
        for column in self.columns:
            scaled, places = column.encode(frame[find_column(frame, column.name)])
            for values in scaled:
                rows[:, next_number] = values
                next_number += 1
            if column.categories:
                rows[:, next_index] = np.where(places < 0, self.inputs, first + places)
                next_index += 1
                first += len(column.categories)
        return rows

    def expand(self, rows: Tensor) -> Tensor:
        x = rows.new_zeros(len(rows), self.inputs + 1)  # the last one takes what has no category
        x[:, : self.numbers] = rows[:, : self.numbers]
        return x.scatter_(1, rows[:, self.numbers :].long(), 1.0)[:, :-1].contiguous()


class Encoded(Arrays):
    def __init__(self, encoder: Encoder, frame: pd.DataFrame, y: np.ndarray) -> None:
        super().__init__(encoder.compact(frame), y)
        self.encoder = encoder

    def gather(self, indices: Tensor, key: object = None) -> tuple[Tensor, Tensor]:
        rows, y = super().gather(indices)
        return self.encoder.expand(rows), y


class Table(LabelledRows):
    """Every column but the target, the id and the group is an input, of the kind that its training rows show.

    Args:
        ignore: Columns to leave out.
        categories: Columns to take as categories whatever they look like, such as postal codes.
        numbers: Columns to take as numbers whatever they look like, such as years that count up like an id.
        max_categories: The most common so many values of a column get an input each.
    """

    def __init__(
        self,
        ignore: list[str | int] | str | None = None,
        categories: list[str | int] | str | None = None,
        numbers: list[str | int] | str | None = None,
        max_categories: int = 256,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        at_least(1, max_categories=max_categories)
        self.max_categories = max_categories
        self.told = {
            str(name): kind
            for kind, names in (("category", categories), ("number", numbers), ("ignored", ignore))
            for name in ([names] if isinstance(names, str) else names or [])
        }

    def fit_columns(self, frame: pd.DataFrame) -> dict[str, Any]:
        roles = self.told | {self.id: "id", self.group: "group", self.target: "target"}
        given = {find_column(frame, name): role for name, role in roles.items() if name is not None}
        columns, left_out = [], {}
        for name in frame.columns:
            kind = given.get(name) or kind_of(frame[name])
            if kind not in KINDS:
                left_out[name] = kind
                continue
            column = Column.fit(frame[name], kind, self.max_categories)
            if column.scales or column.categories:
                columns.append(asdict(column))
            else:
                left_out[name] = "no value twice" if kind == "category" else "constant"
        if not columns:
            reasons = listed([f"{name} ({reason})" for name, reason in left_out.items()])
            raise InputError(
                f"{self.path} has no column to learn from: {reasons}\n"
                "name one in data.categories or data.numbers, or, for free text, use the recipe text_classifier"
            )
        unique = (name for name, reason in left_out.items() if reason == "id-like" and frame[name].is_unique)
        id_column = find_column(frame, self.id) if self.id else next(unique, None)
        ranges = [[inputs[0], inputs[-1]] for column in columns for _, inputs in column["scales"].values()]
        return {"columns": columns, "ranges": ranges, "left_out": left_out, "id": id_column}

    def fit_target(self, train: Rows) -> dict[str, Any]:
        about: dict[str, Any] = {"name": find_column(train.frame, str(self.target))}
        return about if self.labels else about | {"mean": train.y.mean().item(), "std": train.y.std().item() or 1.0}

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        trained = self.inherited.preprocessing if self.inherited and "columns" in self.inherited.preprocessing else {}
        rows, classes = self.read_rows([])
        fitted = trained or self.fit_columns(rows["train"].frame)
        target = self.fit_target(rows["train"])
        if trained and trained["target"]["name"] == target["name"] and trained["target"].keys() == target.keys():
            target = trained["target"]
        if target["name"] in [column["name"] for column in fitted["columns"]]:
            raise InputError(f"{target['name']} is an input of the weights in use, so it cannot be their target")
        encoder = Encoder(fitted["columns"])
        splits: dict[str, Arrays] = {}
        for name, part in rows.items():
            y = part.y if classes else ((part.y[:, None] - target["mean"]) / target["std"]).astype(np.float32)
            splits[name] = Encoded(encoder, part.frame, y)
        info, splits = describe(splits, classes)
        info.preprocessing = fitted | {"target": target}
        self.notes += how_taken(info.preprocessing)
        return info, splits

    def read_input(self, source: Path | pd.DataFrame, info: DataInfo) -> Iterator[tuple[Tensor, dict[str, Any]]]:
        encoder, id_column = Encoder(info.preprocessing["columns"]), self.id or info.preprocessing["id"]
        size = self.eval_batch_size or self.batch_size
        for chunk in self.new_rows(source, [id_column] if id_column else []):
            rows, ids = torch.from_numpy(encoder.compact(chunk)), self.ids_in(chunk, id_column)
            for start in range(0, len(rows), size):
                part = slice(start, start + size)
                yield encoder.expand(rows[part]), {name: values[part] for name, values in ids.items()}


def how_taken(fitted: dict[str, Any]) -> list[str]:
    """A line for each kind of column, and for each reason to leave one out."""
    names: dict[str, list[str]] = {}
    for column in fitted["columns"]:
        count = f" ({len(column['categories'])})" if column["kind"] == "category" else ""
        names.setdefault(KINDS[column["kind"]], []).append(column["name"] + count)
    for name, reason in fitted["left_out"].items():
        if reason != "target":
            names.setdefault(f"left out ({reason})", []).append(name)
    lines = [f"{title}: {listed(some, 30)}" for title, some in names.items()]
    if "left out (id-like)" in names and not fitted["id"]:
        lines.append("ids in predictions: none, as the id-like columns have repeats; data.id names one anyway")
    return lines
