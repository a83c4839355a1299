"""Rows of totals, which a spreadsheet puts among the data. Neither a label nor a place is enough: the sum must hold."""

import numpy as np
import pandas as pd

from project.data.readers import cells
from project.data.readers.table_files import column_of

TOTAL = r"(?i)(.*[ (])?((sub-?)?totals?|sum|summe|gesamt|somme|totale|average|mean)([ :)].*)?"
ROUNDING = 1e-3


def totals_in(frame: pd.DataFrame, target: str) -> list[int]:
    """A labelled row needs one sum. Without a label, the first or last row needs the target's or two, and most."""
    target, labelled = str(column_of(frame, target).name), np.zeros(len(frame), bool)
    for name in frame.columns[:3].drop(target, errors="ignore"):
        if frame[name].dtype.kind not in "biufM":
            labelled |= frame[name].astype("string").str.fullmatch(TOTAL).to_numpy(bool, na_value=False)
    ends = np.isin(np.arange(len(frame)), [0, len(frame) - 1])
    sums, misses = np.zeros(len(frame)), np.zeros(len(frame))
    for name in dict.fromkeys([target, *frame.columns[:30]]):
        column = frame[name]
        mark = cells.mark_shown(column) or ("," if frame.attrs.get("separator") == ";" else ".")
        some = np.nan_to_num(abs(cells.numbers(column.iloc[[0, -1, *range(1, len(frame) - 1)[:50]]], mark)))
        if some.any() and (labelled.any() or some.argmax() < 2):  # else the whole column need not be parsed
            values = cells.numbers(column, mark)
            hits = sums_up(values, labelled) | (ends & sum_of_all(values))
            sums += hits * (2 if name == target else 1)
            misses += ~hits & ~np.isnan(values)
    return frame.index[np.where(labelled, sums > 0, sums >= np.maximum(misses, 2))].tolist()


def sum_of_all(values: np.ndarray) -> np.ndarray:
    sizes = np.sort(abs(np.nan_to_num(values)))
    if np.count_nonzero(sizes) < 5:
        return np.zeros(len(values), bool)
    lead = 3 if np.nanmin(values) < 0 < np.nanmax(values) else 1.2  # of both signs, a few may cancel by chance
    return np.isclose(2 * values, np.nansum(values), ROUNDING) & (abs(values) > lead * sizes[-2])


def sums_up(values: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """The labelled rows that hold the sum of the others or of their section, or at the end the mean; if most do."""
    others, own, hits = values[~labelled & ~np.isnan(values)], values[labelled], np.zeros(len(values), bool)
    if len(own) and len(np.unique(others)) > 2:
        sections = np.diff(np.nancumsum(np.where(labelled, 0, values))[labelled], prepend=0)
        sums = np.isclose(own, others.sum(), ROUNDING) & (abs(own) > abs(others).max())
        sums |= np.isclose(own, sections, ROUNDING) & (len(own) > 1) & labelled[-1]
        means = np.isclose(own, others.mean(), ROUNDING) & (np.flatnonzero(labelled) >= len(values) - 2)
        found = (sums | means) & (own != 0)
        hits[labelled] = found & (found.mean() > 0.6)
    return hits
