"""The user's own table: a CSV, TSV or Parquet file with a column to predict."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from project.core.batch import DataInfo
from project.core.data.storage import digest
from project.core.errors import InputError, at_least, listed
from project.core.runs.terminal import notice
from project.data.readers.columns import Column, kind_of, names_in, read_columns, table_mark
from project.data.readers.rows import LabelledRows, Rows, as_names, id_column, ids_in
from project.data.readers.table_files import find_columns, key_of
from project.data.samples import Arrays
from project.data.trend import Trend

KINDS = {"number": "numbers", "category": "categories", "boolean": "booleans", "date": "dates"}


class Encoder:
    """A row's inputs are its numbers, the one-hot categories, and any trend. Until a batch is cut, those are indices."""

    def __init__(self, columns: list[Column], trend: Trend | None = None) -> None:
        self.columns, self.trend = columns, trend
        self.numbers = sum(len(column.scales) for column in columns)
        self.indices = sum(bool(column.categories) for column in columns)
        self.inputs = self.numbers + sum(len(column.categories) for column in columns) + bool(trend)

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Encoder":
        return cls([Column(**column) for column in stored["columns"]], stored.get("trend") and Trend(**stored["trend"]))

    def compact(self, values: pd.DataFrame) -> np.ndarray:
        rows = np.empty((len(values), self.numbers + self.indices + bool(self.trend)), np.float32, order="F")
        next_number, next_index = 0, self.numbers  # columns of `rows`
        first = self.numbers  # the input of the next column's first category
        for column in self.columns:
            for scaled in column.scaled(values[column.name]):
                rows[:, next_number] = scaled
                next_number += 1
            if column.categories:
                places = column.places(values[column.name])
                rows[:, next_index] = np.where(places < 0, self.inputs, first + places)
                next_index += 1
                first += len(column.categories)
        if self.trend:
            used = [column for column in self.columns if column.name in self.trend.curves]
            rows[:, -1] = self.trend({column.name: column.amounts(values[column.name]) for column in used})
        return np.ascontiguousarray(rows)

    def expand(self, rows: Tensor) -> Tensor:
        x = rows.new_zeros(len(rows), self.inputs + 1)  # the last one takes what has no category
        x[:, : self.numbers] = rows[:, : self.numbers]
        if self.trend:
            x[:, -2] = rows[:, -1]
        return x.scatter_(1, rows[:, self.numbers : self.numbers + self.indices].long(), 1.0)[:, :-1].contiguous()


class Encoded(Arrays):
    def __init__(self, encoder: Encoder, values: pd.DataFrame, y: np.ndarray) -> None:
        super().__init__(encoder.compact(values), y)
        self.encoder = encoder

    def gather(self, indices: Tensor, key: object = None) -> tuple[Tensor, Tensor]:
        rows, y = super().gather(indices)
        return self.encoder.expand(rows), y


class Novelties:
    """Counts the rows of `predict` that are unlike the training rows."""

    OUTSIDE, UNSEEN = "a value outside the training range", "a category that has no input of its own"

    def __init__(self, columns: list[Column]) -> None:
        self.columns, self.total = columns, 0
        self.rows: Counter[str] = Counter()
        self.by_column: dict[str, Counter[str]] = {self.OUTSIDE: Counter(), self.UNSEEN: Counter()}
        self.known: Counter[str] = Counter()

    def add(self, values: pd.DataFrame) -> None:
        rows = {what: np.zeros(len(values), bool) for what in self.by_column}
        for column in self.columns:
            cells = values[column.name]
            if column.kind == "category":
                known = column.places(cells) >= 0
                what, novel = self.UNSEEN, ~known & (cells != "").to_numpy()
            else:
                known, amounts = cells.notna().to_numpy() | bool(column.categories), column.amounts(cells)
                low, high = column.range or (-np.inf, np.inf)
                what, novel = self.OUTSIDE, (amounts < low) | (amounts > high)
            rows[what] |= novel
            self.by_column[what][column.name] += int(novel.sum())
            self.known[column.name] += int(known.sum())
        self.rows.update({what: int(novel.sum()) for what, novel in rows.items()})
        self.total += len(values)

    def report(self, source: object) -> None:
        """One or two rows may well be new, and so may more in a column that has many rare values."""
        for column in self.columns:
            if not self.known[column.name] and self.total > 2 and column.rare**self.total < 1e-3:
                knows = (
                    f"knows {listed(column.categories, 6)}"
                    if column.kind == "category"
                    else "met no empty cell in training"
                )
                raise InputError(
                    f"column {column.name} of {source} has no value that the run knows; it {knows}\n"
                    f"write the values as they were then, or predict without them: add --data.ignore {column.name!r}"
                )
        for what, columns in self.by_column.items():
            if self.rows[what]:
                counts = listed([f"{name} {count:,}" for name, count in (+columns).most_common()], 6)
                notice(f"rows with {what}: {self.rows[what]:,} of {self.total:,} ({counts})")


class Table(LabelledRows):
    """Every column but the target, the id and the group is an input, of the kind that its cells show.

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
        self.kinds = {
            name: kind
            for kind, names in (("category", categories), ("number", numbers), ("ignored", ignore))
            for name in ([] if names is None else as_names(names))
        }
        self.columns: list[Column] = []
        self.left_out: dict[str, str] = {}  # with the reason
        self.id_name: str | None = None

    @property
    def trained(self) -> dict[str, Any]:
        """The preprocessing of the weights in use, if those took a table."""
        return self.inherited.preprocessing if self.inherited and "columns" in self.inherited.preprocessing else {}

    def kinds_in(self, frame: pd.DataFrame) -> dict[str, str]:
        """Each column's kind, or the reason to leave it out."""
        roles = self.kinds | {self.id: "id", self.group: "group", self.target: "target"}
        roles.pop(None, None)
        given = dict(zip(find_columns(frame, list(map(str, roles))), roles.values(), strict=True))
        kinds = {name: given.get(name) or kind_of(frame[name], self.told) for name in frame.columns}
        for name in find_columns(frame, [self.time] if self.time else []):  # a week's number counts up like an id
            kinds[name] = "number" if kinds[name] == "id-like" else kinds[name]
        return kinds

    def decide_columns(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Returns the parsed inputs."""
        kinds = self.kinds_in(frame)
        mark = table_mark(frame[name] for name, kind in kinds.items() if kind in ("number", "target"))
        columns = [Column.of(frame[name], kind, self.told, mark) for name, kind in kinds.items() if kind in KINDS]
        values = read_columns(frame, columns, self.told)
        for column in columns:
            kinds[column.name] = why_useless(pd.Series(values[column.name])) or column.kind
        self.columns = [column for column in columns if kinds[column.name] in KINDS]
        self.left_out = {name: kind for name, kind in kinds.items() if kind not in KINDS}
        unique = (name for name, kind in kinds.items() if kind == "id-like" and frame[name].is_unique)
        self.id_name = find_columns(frame, [self.id])[0] if self.id else next(unique, None)
        return {column.name: values[column.name] for column in self.columns}

    def take_trained_columns(self, frame: pd.DataFrame) -> None:
        """The weights fix the inputs, so a run that starts from them can neither add one nor leave one out."""
        inputs = {key_of(column["name"]) for column in self.trained["columns"]}
        if key_of(str(self.target)) in inputs:
            raise InputError(f"{self.target} is an input of the weights in use, so it cannot be their target")
        self.left_out, self.id_name = self.trained["left_out"], self.id or self.trained["id"]
        if not self.context.stored:
            before = {key_of(name) for name, reason in self.left_out.items() if reason != "constant"}
            before -= set(map(key_of, self.kinds))
            others = [name for name in self.decide_columns(frame) if key_of(name) not in inputs]
            new = [name for name in others if key_of(name) not in before]
            if new:
                raise InputError(
                    f"the weights of init_from have no input for: {listed(new)}\n"
                    "train without init_from to use these columns, or leave them out with data.ignore"
                )
            if needed := inputs & self.ignored:
                raise InputError(f"the weights of init_from need the input {min(needed)}; take it out of data.ignore")
            self.left_out = {name: reason for name, reason in self.left_out.items() if key_of(name) not in inputs}
            self.left_out |= dict.fromkeys(others, "as in init_from")
        self.columns = Encoder.of(self.trained).columns

    @property
    def ignored(self) -> set[str]:
        return {key_of(name) for name, kind in self.kinds.items() if kind == "ignored"}

    def read_inputs(self, frame: pd.DataFrame, first: bool) -> tuple[dict[str, Any], str | None]:
        if first and not self.trained:
            return self.decide_columns(frame), self.id_name
        if first:
            self.take_trained_columns(frame)
        return read_columns(frame, self.columns, self.told), self.id_name

    def fit_trend(self, train: Rows, y: np.ndarray) -> Trend:
        encoder, values = Encoder(self.columns), train.inputs
        amounts = {column.name: column.amounts(values[column.name]) for column in self.columns if column.range}
        count = min(len(y), 20_000, max(10_000_000 // (encoder.inputs + 3 * len(amounts)), 200))
        sample = np.sort(np.random.default_rng(0).permutation(len(y))[:count])
        others = [encoder.expand(torch.from_numpy(encoder.compact(values.take(sample))))[:, encoder.numbers :].numpy()]
        dates = [column.name for column in self.columns if column.kind == "date" and column.range]
        for name in dates:  # the seasons
            angle = np.nan_to_num(amounts[name][sample]) * 2 * np.pi / 365.25
            others += [np.sin(angle), np.cos(angle)]
        times = [*dates, *(name for name in amounts if key_of(name) == key_of(self.time or ""))]
        return Trend.fit(amounts, y, sample, np.column_stack(others), times) if amounts else Trend()

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        rows, target = self.read_rows()
        train, classes = rows["train"], target.categories or None
        fitted = self.describe_target(target, train)
        scale = fitted["target"]
        y = {name: part.y if classes else (part.y - scale["mean"]) / scale["std"] for name, part in rows.items()}
        for column in [] if self.trained else self.columns:
            column.fit(train.inputs[column.name], self.max_categories)
        if not Encoder(self.columns).inputs:
            reasons = [f"{name} ({why})" for name, why in self.left_out.items()]
            reasons += [f"{column.name} (constant in the training rows)" for column in self.columns]
            raise InputError(
                f"{self.path} has no column to learn from: {listed(reasons)}\n"
                "name one in data.categories or data.numbers, or, for free text, use the recipe text_classifier"
            )
        trend = Encoder.of(self.trained).trend if self.trained else None
        if (trend and not self.trained_target()) or not (self.trained or classes):
            trend = Trend() if classes else self.fit_trend(train, y["train"])

        encoder = Encoder(self.columns, trend)
        splits = {
            name: Encoded(encoder, part.inputs, y[name] if classes else y[name][:, None].astype(np.float32))
            for name, part in rows.items()
        }
        fingerprint = digest([(arrays.x, arrays.y, None) for arrays in splits.values()])
        sizes, outputs = {name: len(part) for name, part in rows.items()}, len(classes) if classes else 1
        info = DataInfo(encoder.inputs, outputs, [encoder.inputs], fingerprint, sizes, classes)
        info.class_counts = np.bincount(train.y, minlength=outputs).tolist() if classes else None
        info.preprocessing = fitted | {
            "columns": [asdict(column) for column in self.columns],
            "ranges": [[inputs[0], inputs[-1]] for column in self.columns for _, inputs in column.scales.values()],
            "trend": trend and asdict(trend),
            "left_out": self.left_out,
            "id": self.id_name,
        }
        self.notes += how_taken(info.preprocessing)
        return info, splits

    def read_input(self, source: Path | pd.DataFrame, info: DataInfo) -> Iterator[tuple[Tensor, dict[str, Any]]]:
        encoder, size = Encoder.of(info.preprocessing), self.eval_batch_size or self.batch_size
        ignored = self.ignored
        given = [column for column in encoder.columns if key_of(column.name) not in ignored]
        unused = [column for column in encoder.columns if key_of(column.name) in ignored]
        novelties = Novelties(given)
        for chunk in self.new_rows(source, [column.name for column in given + unused]):
            empty = {column.name: column.read(pd.Series("", chunk.index), self.told) for column in unused}
            values = pd.DataFrame(read_columns(chunk, given, self.told) | empty, chunk.index, copy=False)
            novelties.add(values)
            rows = torch.from_numpy(encoder.compact(values))
            ids = id_column(ids_in(chunk, self.id or info.preprocessing["id"]))
            for start in range(0, len(rows), size):
                part = slice(start, start + size)
                yield encoder.expand(rows[part]), {name: cells[part] for name, cells in ids.items()}
        novelties.report(chunk.attrs["path"])


def why_useless(values: pd.Series) -> str | None:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return "constant" if values.isna().all() or (values == values.iloc[0]).all() else None
    names = names_in(values)
    return "constant" if len(names) < 2 else "no value twice" if names[0][1] < 2 else None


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
    commas = [column["name"] for column in fitted["columns"] if column["decimal"] == ","]
    lines += [f"numbers with a decimal comma: {listed(commas, 30)}"] if commas else []
    if fitted["trend"] and fitted["trend"]["curves"]:
        lines.append(f"a trend carries on beyond the range of: {listed(list(fitted['trend']['curves']), 30)}")
    if "left out (id-like)" in names and not fitted["id"]:
        lines.append("ids in predictions: none, as the id-like columns have repeats; data.id names one anyway")
    return lines
