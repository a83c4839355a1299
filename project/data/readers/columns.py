"""A column's kind, format and scale. They are decided once, at `fit`, and are plain data for JSON."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from project.data.readers import cells
from project.data.readers.table_files import column_of, find_columns

MISSING = ["?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#DIV/0!", "#VALUE!", "#REF!"]
NO_VALUE = ["-", "None", "none", "NONE"]  # missing among numbers and dates, but possibly the name of a category
CODE = re.compile("[A-Z]{2}|EMEA|APAC|LATAM")  # among these, NA is North America, Namibia or sodium
ID_NAME = re.compile(r"(^|[\W_])(?i:id|index|key|uuid)$|[a-z]I[Dd]$|^column 1$|^Unnamed: 0$")
FEW = 20  # distinct values that are no sign of an id or of free text
KNOTS = 64
FIX = "fix or empty the cell, or add the column to data.categories or data.ignore, or the word to data.missing"


@dataclass
class Told:
    """What the user has said about the cells. It takes the place of what a file shows, and of what a run has stored."""

    missing: list[str] | None = None
    decimal: str | None = None
    day_first: bool | None = None


def kind_of(column: pd.Series, told: Told) -> str:
    """One of number, category, boolean and date, or the reason to leave the column out: id-like or free text."""
    missing = MISSING + NO_VALUE if told.missing is None else told.missing
    sample = [text.lower() for text in cells.sample_of(column, missing)]
    # A few cells that do not fit are slips, which are named as the column is read.
    if sum(map(cells.is_number, sample)) > 0.9 * len(sample):
        return "id-like" if numbers_the_rows(column, sample) else "number"
    if sum(bool(cells.DATE.fullmatch(text)) for text in sample) > 0.9 * len(sample):
        return "date"
    codes, texts = cells.distinct(column, missing)
    words, filled = {text.lower() for text in texts} - {""}, np.array([bool(text) for text in texts])[codes].sum()
    if words and words <= cells.BOOLEANS.keys():
        return "boolean"
    if len(words) > max(filled / 2, FEW) or len(words) == len(column):
        return "free text" if sum(" " in text for text in sample) > len(sample) / 2 else "id-like"
    return "category"


def numbers_the_rows(column: pd.Series, sample: list[str]) -> bool:
    digits = [cells.plain(text).removeprefix("-") for text in sample]
    if not all(map(str.isdigit, digits)):
        return False
    if not ID_NAME.search(str(column.name)) and min(map(len, digits)) <= 15:  # no amount has more digits
        values = cells.numbers(column, ".")
        return bool(len(values) > FEW and np.ptp(values) < 2 * len(values) and (np.diff(values) > 0).all())
    return column[column.notna() & ~column.isin([""])].is_unique


def fit_scale(values: np.ndarray) -> list[list[float]]:
    """Points (value, input) of a rising curve, which gives the inputs a mean of 0 and a deviation of 1.

    It is the mean of three: the value's rank, which tames outliers; its rank among the distinct values, which keeps
    rare ones apart; and the value itself, which keeps distances.
    """
    different, counts = np.unique(values, return_counts=True)
    curve = (counts.cumsum() - counts / 2) / len(values) + np.linspace(0, 1, len(different))
    curve += (different - different[0]) / np.ptp(different)
    curve -= np.average(curve, weights=counts)
    curve /= np.average(curve**2, weights=counts) ** 0.5
    kept = np.unique(curve.searchsorted(np.linspace(curve[0], curve[-1], KNOTS)))
    kept = np.arange(len(curve)) if len(curve) <= KNOTS else np.union1d(kept, (kept - 1).clip(min=0))
    return [different[kept].tolist(), curve[kept].round(6).tolist()]


@dataclass
class Column:
    """A column gives a number for each of its `scales`, and an input of 0 or 1 for each of its `categories`.

    A missing number is 0, and the category "" marks it if the training rows had any. An unseen category is all zeros.
    """

    name: str
    kind: str
    missing: list[str] = field(default_factory=list)  # words that count as an empty cell
    decimal: str | None = None
    day_first: bool | None = None  # None: each date must show it
    lenient: bool = False  # each file shows what `decimal` and `day_first` leave open, and 007 is the category 7
    scales: dict[str, list[list[float]]] = field(default_factory=dict)  # by the name of the quantity
    categories: list[str] = field(default_factory=list)
    rare: float = 0.0  # the share of the training rows whose category has no input

    @classmethod
    def of(cls, column: pd.Series, kind: str, told: Told, decimal: str | None) -> "Column":
        """With the format that the cells show. `decimal` is the mark that the rest of the table shows."""
        self = cls(str(column.name), kind, MISSING + NO_VALUE)
        if kind == "category":
            others = set(cells.distinct(column, MISSING)[1]) - {""}
            codes = sum(bool(CODE.fullmatch(text)) for text in others) > len(others) / 2
            self.missing = [word for word in MISSING if not (codes and word == "NA")]
        elif kind == "date":
            self.day_first = cells.day_comes_first(column)
        elif kind == "number":
            self.decimal = told.decimal or cells.mark_shown(column) or decimal or usual_mark(column)
        self.missing = self.missing if told.missing is None else told.missing
        self.day_first = self.day_first if told.day_first is None else told.day_first
        return self

    def read(self, column: pd.Series, told: Told, shown: str | None = None, advice: str = FIX) -> Any:
        """Floats, dates, or a Categorical of the texts. `shown` is the decimal mark that this file shows."""
        missing = self.missing if told.missing is None else told.missing
        if self.kind == "category":
            codes, texts = cells.distinct(column, missing)
            places, different = pd.factorize(np.array(texts, object))
            return pd.Categorical.from_codes(places[codes], pd.Index(different, object))
        if self.kind == "boolean":
            return cells.as_booleans(column, missing)
        if self.kind == "date":
            first = self.day_first if told.day_first is None else told.day_first
            return cells.as_dates(
                column, missing, cells.day_comes_first(column) if first is None and self.lenient else first
            )
        decimal = told.decimal or self.decimal or shown or usual_mark(column)
        return cells.as_numbers(column, missing, decimal, not told.decimal and shown not in (None, decimal), advice)

    def fit(self, values: pd.Series, max_categories: int) -> None:
        """On what `read` made of the training rows."""
        if self.kind == "category":
            common = names_in(values)[:max_categories]
            self.categories = [name for name, count in common if count > 1]  # so training meets "unseen" too
            self.rare = float((self.places(values) < 0).mean())
            return
        for name, quantity in self.quantities(values).items():
            known = quantity[~np.isnan(quantity)]
            self.categories = [""] if len(known) < len(quantity) else []
            if len(known) and np.ptp(known):
                self.scales[name] = fit_scale(known)

    def quantities(self, values: pd.Series) -> dict[str, np.ndarray]:
        """The first is the one that may grow without end."""
        if self.kind != "date":
            return {} if self.kind == "category" else {"value": values.to_numpy()}
        dates = pd.DatetimeIndex(values)
        parts: dict[str, Any] = {
            "days since 1970": (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(1, "D").as_unit("s"),
            "day of year": dates.day_of_year,
            "day of week": dates.day_of_week,
            "hour": dates.hour + dates.minute / 60,
        }
        return {name: np.asarray(part, np.float64) for name, part in parts.items()}

    def amounts(self, values: pd.Series) -> np.ndarray:
        return next(iter(self.quantities(values).values()))

    @property
    def range(self) -> list[float] | None:
        """The least and the greatest of the training rows' `amounts`, if they differ."""
        scale = self.scales.get("value") or self.scales.get("days since 1970")
        return [scale[0][0], scale[0][-1]] if scale else None

    def scaled(self, values: pd.Series) -> list[np.ndarray]:
        """A value beyond the training range counts as the nearest within it. `Trend` has the rest."""
        quantities = self.quantities(values)
        return [np.nan_to_num(np.interp(quantities[name], xs, ys)) for name, (xs, ys) in self.scales.items()]

    def places(self, values: pd.Series) -> np.ndarray:
        """Each row's place among the categories, or -1."""
        if self.kind != "category":
            return values.isna().to_numpy() - 1
        return cells.places(values.cat.categories.tolist(), self.categories, self.lenient)[values.cat.codes]


def names_in(values: pd.Series) -> list[tuple[str, int]]:
    return cells.count_names(values.cat.codes.to_numpy(), values.cat.categories.tolist())


def usual_mark(column: pd.Series) -> str:
    """For a table that shows no decimal mark. Only `1.234` between commas or tabs is taken on trust."""
    semicolons = column.attrs.get("separator") == ";"
    if column.dtype.kind not in "biuf":
        marked = column.astype("string").str.contains("[.,]" if semicolons else ",").to_numpy(bool, na_value=False)
        cells.refuse_doubtful(column[marked])
    return "," if semicolons else "."


def table_mark(columns: Iterable[pd.Series]) -> str | None:
    """The decimal mark that most of the columns show, if any does."""
    marks = Counter(filter(None, map(cells.mark_shown, columns)))
    return marks.most_common(1)[0][0] if marks else None


def read_columns(frame: pd.DataFrame, columns: Sequence[Column], told: Told) -> dict[str, Any]:
    names = find_columns(frame, [column.name for column in columns])
    numbers = defaultdict(list)  # by their stored decimal mark
    for column, name in zip(columns, names, strict=True):
        if column.kind == "number":
            numbers[column.decimal].append(name)
    shown = {mark: table_mark(frame[name] for name in (some if mark else frame)) for mark, some in numbers.items()}
    return {
        column.name: column.read(frame[name], told, shown.get(column.decimal))
        for column, name in zip(columns, names, strict=True)
    }


def groups_in(frame: pd.DataFrame, name: str, told: Told) -> np.ndarray:
    """A number for each row's group. In doubt two spellings are one group, which can leak nothing."""
    column = column_of(frame, name)
    codes, texts = cells.distinct(column, Column.of(column, "category", told, None).missing)
    cells.refuse(column, np.array([not text for text in texts])[codes], "but every row needs a group; fill it in")
    names = [text.lstrip("0") if text.isdigit() else text for text in map(cells.plain, texts)]
    return pd.factorize(np.array(names, object)[codes])[0]


def times_in(frame: pd.DataFrame, name: str, told: Told) -> np.ndarray:
    column = column_of(frame, name)
    kind = "date" if kind_of(column, told) == "date" else "number"
    time = Column.of(column, kind, told, table_mark(frame[name] for name in frame))
    times = time.amounts(pd.Series(time.read(column, told, advice="data.time takes dates or numbers")))
    cells.refuse(column, np.isnan(times), "but every row needs a time; fill it in")
    return times
