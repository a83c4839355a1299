"""A least-squares trend of a regressor's target, which carries on where the network's inputs end.

Within the training range the network needs no help, and the trend is 0. Only where it explains nearly everything, as
last week's value does in a forecast, is it the whole line, and the network learns what is left.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

REACH = 10  # widths of the training range. A value further out is a slip, and counts as the nearest within the range
LINEAR = 0.9  # the share of the variance above which the trend is the whole line
TERMS = 24


def tamed(values: np.ndarray, low: float, high: float) -> np.ndarray:
    edge = values.clip(low, high)
    return np.where(abs(values - edge) > REACH * (high - low), edge, values)


def knots_of(values: np.ndarray) -> np.ndarray:
    """The ends of the reach, those of the range without its slips, and the two points at which the line may bend."""
    known = np.sort(values[~np.isnan(values)])
    inner = known[[len(known) // 50 + 1, -(len(known) // 50) - 2]] if len(known) > 20 else known[[0, -1]]
    usual = known[tamed(known, *inner) == known] if inner[0] < inner[1] else known
    low, *bends, high = np.quantile(usual, [0, 0.2, 0.8, 1])
    return np.array([low - REACH * (high - low), low, *bends, high, high + REACH * (high - low)])


def terms_of(values: np.ndarray, knots: np.ndarray, straight: bool) -> np.ndarray:
    """(values, 3): the line, and its bends at either end."""
    below, above = np.minimum(values - knots[2], 0), np.maximum(values - knots[3], 0)
    return np.column_stack([values - knots[2], below * (not straight), above * (not straight)])


def sure_slopes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Least squares on those columns that explain more than chance would, which are picked one by one."""
    x, y = x - x.mean(axis=0), y - y.mean()
    sizes = np.linalg.norm(x, axis=0)
    x /= np.where(sizes, sizes, 1)
    chosen: list[int] = []
    left, residual, chance = x.copy(), y, 8 + 2 * np.log(x.shape[1])  # a squared t-statistic
    while len(chosen) < min(TERMS, len(y) // 4) and residual @ residual > 1e-12 * len(y):
        squares = np.einsum("ij,ij->j", left, left)
        gains = (residual @ left) ** 2 / np.where(squares > 1e-9, squares, np.inf)
        best = gains.argmax()
        if gains[best] * (len(y) - len(chosen) - 2) <= chance * (residual @ residual - gains[best]):
            break
        unit = left[:, best] / squares[best] ** 0.5
        residual, chosen = residual - unit * (unit @ residual), [*chosen, best]
        left -= np.outer(unit, unit @ left)
    slopes = np.zeros(x.shape[1])
    slopes[chosen] = np.linalg.lstsq(x[:, chosen], y)[0] / sizes[chosen]
    return slopes


@dataclass
class Trend:
    """In units of the standardised target. A prediction is the trend plus `spread` times the network's own output."""

    curves: dict[str, list[list[float]]] = field(default_factory=dict)  # by column: values, and the trend at each
    gaps: dict[str, float] = field(default_factory=dict)  # by column: the trend at a missing value
    offset: float = 0.0
    spread: float = 1.0

    def __call__(self, amounts: Mapping[str, np.ndarray]) -> np.ndarray | float:
        total: np.ndarray | float = self.offset
        for name, (xs, ys) in self.curves.items():
            part = np.interp(tamed(amounts[name], xs[1], xs[-2]), xs, ys)
            total = total + np.nan_to_num(part, nan=self.gaps.get(name, 0.0))
        return total

    @classmethod
    def fit(
        cls,
        amounts: Mapping[str, np.ndarray],
        y: np.ndarray,
        sample: np.ndarray,
        others: np.ndarray,
        straight: Collection[str],
    ) -> "Trend":
        """The slopes come from the rows in `sample`, whose `others`, such as categories, must not be mistaken for one.

        The columns in `straight` are times, in which a bend is more often a season than the start of a new trend.
        """
        knots = {name: knots_of(values) for name, values in amounts.items()}
        terms = [
            np.nan_to_num(terms_of(tamed(amounts[name][sample], xs[1], xs[-2]), xs, name in straight))
            for name, xs in knots.items()
        ]
        slopes = sure_slopes(np.column_stack([*terms, others]), y[sample])[: 3 * len(knots)].reshape(-1, 3)
        whole = cls()
        for (name, xs), slope in zip(knots.items(), slopes, strict=True):
            if slope.any():
                whole.curves[name] = [xs.tolist(), (terms_of(xs, xs, name in straight) @ slope).tolist()]
        for name in whole.curves:
            residual, gaps = y - whole(amounts), np.isnan(amounts[name])
            if gaps.any():
                whole.gaps[name] = float(residual[gaps].mean() - residual[~gaps].mean())
        residual = y - whole(amounts)
        if residual.var() < (1 - LINEAR) * y.var():
            return cls(whole.curves, whole.gaps, float(residual.mean()), max(float(residual.std()), 1e-3))
        ends = {name: [xs, [ys[0] - ys[1], 0, 0, 0, 0, ys[5] - ys[4]]] for name, (xs, ys) in whole.curves.items()}
        return cls(ends)
