"""Student's intervals and paired tests over seeds and folds. The tests check them against SciPy."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import fmean, variance
from typing import Any

LEVEL = 0.95

Repeat = tuple[Any, Any]  # a seed and a fold
Values = Mapping[Repeat, float]
BY_SEED, BY_FOLD = 0, 1  # places in a Repeat


def coverage(angle: float, freedom: int) -> float:
    """The chance that |t| < sqrt(freedom) * tan(angle), by Abramowitz and Stegun's series 26.7.3 and 26.7.4."""
    odd = freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total


@cache
def half_width(count: int) -> float:
    """Of the interval for the mean of `count` values, in their sample deviations."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if coverage(middle, count - 1) < LEVEL else (low, middle)
    return math.tan(low) * math.sqrt((count - 1) / count)


def means(values: Values, by: int) -> list[float]:
    """One for each seed, or for each fold."""
    groups = defaultdict(list)
    for repeat, value in values.items():
        groups[repeat[by]].append(value)
    return [fmean(group) for group in groups.values()]


def has_folds(values: Values) -> bool:
    return len(means(values, BY_FOLD)) > 1


def mean(values: Values) -> float:
    """Each fold weighs the same, however many of its seeds have finished."""
    return fmean(means(values, BY_FOLD))


def interval(values: Values) -> float | None:
    """Half the interval over seeds. Folds share training data, so a seed's mean over all of them is one sample."""
    seeds = means(values, BY_SEED)
    if len(seeds) < 2 or len(values) < len(seeds) * len(means(values, BY_FOLD)):
        return None
    return half_width(len(seeds)) * math.sqrt(variance(seeds))


def p_value(differences: Sequence[float], overlap: float = 0.0) -> float:
    """Of the two-sided t-test for a mean of zero.

    For folds, `overlap` is a fold's size over that of its training data: the correction of Nadeau and Bengio (2003).
    """
    count = len(differences)
    error = math.sqrt(variance(differences) * (1 / count + overlap))
    return 1 - coverage(math.atan2(abs(fmean(differences)), error * math.sqrt(count - 1)), count - 1)


def paired(one: Values, other: Values, folds: int | None = None) -> tuple[float, float] | None:
    """The mean of `one - other` and its p-value, by seed or, for data cut into `folds`, by fold. It takes two pairs."""
    shared = {repeat: one[repeat] - other[repeat] for repeat in one if repeat in other}
    differences = means(shared, BY_FOLD if folds else BY_SEED)
    if len(differences) < 2:
        return None
    return fmean(differences), p_value(differences, 1 / (folds - 1) if folds else 0)
