"""How each column of a table becomes inputs. All of it is fitted on the training rows, and is plain data for JSON."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from project.data.readers import cells

Kind = Literal["number", "category", "boolean", "date"]
ID_NAME = re.compile(r"(^|[\W_])(?i:id|index|key|uuid)$|[a-z]I[Dd]$|^column 1$|^Unnamed: 0$")
FEW = 20  # distinct values that are no sign of an id or of free text
KNOTS = 64
FIX = "fix or empty the cell, or add the column to data.categories or data.ignore"


def kind_of(column: pd.Series) -> str:
    """A `Kind`, or the reason to leave the column out: constant, id-like or free text."""
    if column.dtype.kind in "iuf":
        return kind_of_numbers(str(column.name), column.to_numpy(np.float64, na_value=np.nan))
    codes, texts = cells.distinct(column)
    if len({cells.word(texts[code]) for code in np.unique(codes)}) < 2:
        return "constant"
    filled = codes[cells.present(texts)[codes]]
    sample = [texts[code].lower() for code in filled[:: len(filled) // 2000 + 1]]
    words = {texts[code].lower() for code in np.unique(filled)}
    if words <= cells.BOOLEANS.keys() and words - {"0", "1"}:
        return "boolean"
    # A few cells that do not fit are slips, which `as_numbers` and `as_dates` then name.
    if sum(not np.isnan(cells.number(text, column.attrs.get("decimal"))) for text in sample) > 0.9 * len(sample):
        return kind_of_numbers(str(column.name), cells.as_numbers(column, FIX))
    if sum(bool(cells.DATE.fullmatch(text)) for text in sample) > 0.9 * len(sample):
        return "date"
    different = len(np.unique(filled))
    if different > max(len(filled) / 2, FEW) or different == len(column):
        return "free text" if sum(" " in text for text in sample) > len(sample) / 2 else "id-like"
    return "category"


def kind_of_numbers(name: str, values: np.ndarray) -> str:
    different = pd.unique(values)
    if len(different) < 2:
        return "constant"
    if len(different) == len(values) and (values == values.round()).all():
        counts_rows = len(values) > FEW and np.ptp(values) < 2 * len(values) and (np.diff(values) > 0).all()
        if counts_rows or ID_NAME.search(name):
            return "id-like"
    return "number"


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
    scales: dict[str, list[list[float]]] = field(default_factory=dict)  # by the name of the quantity
    categories: list[str] = field(default_factory=list)
    day_first: bool | None = None

    @classmethod
    def fit(cls, column: pd.Series, kind: str, max_categories: int) -> "Column":
        self = cls(str(column.name), kind)
        if kind == "category":
            words, counts = np.unique(cells.as_words(column), return_counts=True)
            common = np.argsort(-counts, kind="stable")[:max_categories]
            self.categories = words[common[counts[common] > 1]].tolist()  # so training meets "unseen" too
            return self
        if kind == "date":
            self.day_first = cells.day_comes_first(column)
        for name, values in self.quantities(column).items():
            known = values[~np.isnan(values)]
            self.categories = [""] if len(known) < len(values) else []
            if len(known) and np.ptp(known):
                self.scales[name] = fit_scale(known)
        return self

    def quantities(self, column: pd.Series) -> dict[str, np.ndarray]:
        if self.kind != "date":
            return {"value": cells.as_booleans(column) if self.kind == "boolean" else cells.as_numbers(column, FIX)}
        dates = cells.as_dates(column, self.day_first)
        parts: dict[str, Any] = {
            "days since 1970": (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(1, "D").as_unit("s"),
            "day of year": dates.day_of_year,
            "day of week": dates.day_of_week,
            "hour": dates.hour + dates.minute / 60,
        }
        return {name: np.asarray(values, np.float64) for name, values in parts.items()}

    def encode(self, column: pd.Series) -> tuple[list[np.ndarray], np.ndarray]:
        """The scaled numbers, and each row's place among the categories, or -1."""
        if self.kind == "category":
            return [], pd.Index(self.categories, dtype=object).get_indexer(cells.as_words(column))
        quantities = self.quantities(column)
        scaled = [np.nan_to_num(np.interp(quantities[name], xs, ys)) for name, (xs, ys) in self.scales.items()]
        return scaled, np.isnan(next(iter(quantities.values()))) - 1
