"""From labels as people store them to classes, which are matched by name and numbered from 0."""

from collections.abc import Sequence

import numpy as np

from ..batch import DataInfo
from ..errors import InputError, listed
from .limits import MAX_CLASSES, at_most


def keep_trained(classes: list[str], inherited: DataInfo | None) -> list[str]:
    """The classes of the weights in use, if `classes` are among them. Each then keeps the output that it had."""
    trained = inherited.classes if inherited else None
    return trained if trained and set(classes) <= set(trained) else classes


def class_names(classes: int | Sequence[object]) -> list[str]:
    """The names that a setting gives, either as they are or by their number."""
    if isinstance(classes, int):
        at_most(MAX_CLASSES, classes=classes)
        classes = range(classes)
    return [str(name) for name in classes]


def refuse_first(wrong: np.ndarray, labels: np.ndarray, split: str, where: object, fault: str) -> None:
    if wrong.any():
        row = wrong.argmax()
        label = f"{labels[row]:.10g}" if labels.dtype.kind == "f" else labels[row]
        raise InputError(f"the {split} label {label} in row {row} of {where} {fault}")


def whole_numbers(labels: dict[str, np.ndarray], where: object) -> dict[str, np.ndarray]:
    """A negative label usually marks a sample that has none, unless the two classes are -1 and 1."""
    lowest = -1 if np.unique(labels["train"]).tolist() == [-1, 1] else 0
    fault = (
        f"is out of range: labels are text, or whole numbers from 0 to {MAX_CLASSES - 1:,}\n"
        "renumber them, drop the rows that have no label, or train a regressor"
    )
    for split, y in labels.items():
        refuse_first((y != np.floor(y)) | (y < lowest) | (y >= MAX_CLASSES), y, split, where, fault)
    return {split: y.astype(np.int64) for split, y in labels.items()}


def classes_in(labels: dict[str, np.ndarray], where: object) -> list[str]:
    """The training labels in order. A number between two of them is a rare class, even if only another split has it."""
    found, samples = np.unique(labels["train"]), len(labels["train"])
    if found.dtype.kind == "i":
        if len(found) > max(samples / 2, 50) and found[-1] > len(found):
            raise InputError(
                f"{where} has {len(found):,} different labels in {samples:,} rows, which look like amounts\n"
                "train a regressor, or, if they are classes, number them from 0"
            )
        every = np.unique(np.concatenate(list(labels.values())))
        found = every[(every >= found[0]) & (every <= found[-1])]
    return [str(label) for label in found]


def number_labels(
    labels: dict[str, np.ndarray], where: object, given: int | Sequence[str] | None, inherited: DataInfo | None
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The classes, and each split's labels as places among them.

    A label is its class's name: labels 1, 2 and 5 make three classes. Only where the classes are `given` is a number
    a place among them already.
    """
    text = any(y.dtype.kind in "SU" for y in labels.values())
    if text:
        labels = {split: np.strings.strip(as_text(y)) for split, y in labels.items()}
        for split, y in labels.items():
            refuse_first(y == "", y, split, where, "is empty; fill in or drop such rows")
    else:
        labels = whole_numbers(labels, where)
    classes = class_names(given) if given else keep_trained(classes_in(labels, where), inherited)
    names = class_names(len(classes)) if given and not text else classes
    places = {name: place for place, name in enumerate(names)}
    fault = (
        f"is out of range: the classes are {listed(names)}\nmend it, train on some of that class, or set data.classes"
    )
    numbered = {}
    for split, y in labels.items():
        distinct, inverse = np.unique(y, return_inverse=True)
        numbered[split] = np.array([places.get(str(label), -1) for label in distinct], np.int64)[inverse]
        refuse_first(numbered[split] < 0, y, split, where, fault)
    return classes, numbered


def as_text(labels: np.ndarray) -> np.ndarray:
    return np.strings.decode(labels, errors="backslashreplace") if labels.dtype.kind == "S" else labels.astype(str)
