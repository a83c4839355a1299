"""The column to predict. It is a `Column` of numbers, or of categories that are the classes."""

import numpy as np
import pandas as pd

from project.core.errors import InputError, suggestion
from project.data.readers import cells
from project.data.readers.columns import FEW, Column, Told, names_in, table_mark
from project.data.readers.table_files import column_of


def new_target(frame: pd.DataFrame, name: str, labels: bool, told: Told, trained: list[str] | None) -> Column:
    """It has the `trained` classes if its own are among them, so that each keeps its output."""
    column = column_of(frame, name)
    if not labels:
        return Column.of(column, "number", told, table_mark(frame[name] for name in frame))
    target = Column.of(column, "category", told, None)
    values = pd.Series(target.read(column, told), name=column.name)
    known = trained and (cells.places([text for text in values.cat.categories if text], trained) >= 0).all()
    target.categories = trained if trained and known else class_names(values)
    return target


def class_names(values: pd.Series) -> list[str]:
    """In order; numbers in the order of their values. A column that does not hold classes is refused."""
    counts = {name: count for name, count in names_in(values) if name}
    names, rows = sorted(counts, key=lambda name: (cells.folded(name), name)), sum(counts.values())
    amounts = {name: cells.number(name, "," if "," in name else ".") for name in names}
    numeric = not np.isnan(list(amounts.values())).any()
    if len(names) < 2:
        raise InputError(f"column {values.name} has only {len(names)} distinct values; a classifier needs at least 2")
    fractions = numeric and any(amount % 1 for amount in amounts.values())
    if len(names) == rows or len(names) > max(rows / 2, 50) or (fractions and len(names) > max(rows / 5, FEW)):
        raise InputError(
            f"column {values.name} holds no classes: it has {len(names):,} different values in {rows:,} rows, which "
            f"hardly repeat\n{'use a regressor, or ' * numeric}check data.target"
        )
    return sorted(names, key=amounts.__getitem__) if numeric else names


def read_target(frame: pd.DataFrame, target: Column, told: Told) -> tuple[np.ndarray, np.ndarray]:
    """Each row's value or the place of its class, and whether it has one."""
    column = column_of(frame, target.name)
    if target.kind == "number":
        shown = cells.mark_shown(column) or table_mark(frame[name] for name in frame)
        y = target.read(column, told, shown, "fix the cell; or, if the column holds classes, train a classifier")
        return y, ~np.isnan(y)
    values = pd.Series(target.read(column, told))
    y = target.places(values)
    unknown = (y < 0) & (values != "").to_numpy()
    if unknown.any():
        nearest = suggestion(values.iloc[unknown.argmax()], target.categories)
        fix = nearest or "; fix it, or add the class to the training data"
        cells.refuse(column, unknown, f"which is no class of the training data{fix}")
    return y, y >= 0
