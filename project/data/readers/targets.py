"""Class labels from a column of a table."""

from collections import Counter

import numpy as np
import pandas as pd

from project.core.errors import InputError, suggestion
from project.data.readers.cells import NUMBER, distinct, refuse, word


def class_names(column: pd.Series) -> list[str]:
    """Each class in its most common spelling, in order; numbers in the order of their values."""
    codes, texts = distinct(column)
    spellings: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        spellings[text] += count
    names = {word(text): text for text, _ in reversed(spellings.most_common()) if text}
    if not all(map(NUMBER.fullmatch, names)):
        return [names[key] for key in sorted(names)]
    if len(names) > 20 and any(float(key) % 1 for key in names):
        raise InputError(f"column {column.name} holds {len(names):,} real values, not classes; use a regressor")
    return [names[key] for key in sorted(names, key=float)]


def class_labels(column: pd.Series, classes: list[str] | None = None) -> tuple[np.ndarray, list[str]]:
    """Each row's class, or -1 where the cell is empty, and the classes: those given, or else the column's own."""
    classes = classes or class_names(column)
    if len(classes) < 2:
        raise InputError(f"column {column.name} has only {len(classes)} distinct values; a classifier needs at least 2")
    known = {word(name): label for label, name in enumerate(classes)} | {"": -1}
    codes, texts = distinct(column)
    unknown = [text for text in texts if word(text) not in known]
    if unknown:
        advice = suggestion(unknown[0], classes) or "; fix it, or add the class to the training data"
        refuse(column, codes == texts.index(unknown[0]), f"which is no class of the training data{advice}")
    return np.array([known[word(text)] for text in texts], dtype=np.int64)[codes], classes
