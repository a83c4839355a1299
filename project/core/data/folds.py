"""Sharing samples out among splits and folds, by class and with each group in one piece."""

import numpy as np

from ..errors import InputError


def strata_of(y: np.ndarray) -> np.ndarray:
    """What every fold should have its share of: the classes, or the tenths of the range of a real target."""
    first = y.reshape(len(y), -1)[:, 0]
    return np.quantile(first, np.arange(1, 10) / 10).searchsorted(first) if y.dtype.kind == "f" else first


def stratum_of_each_group(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A group counts as the rarest stratum in it. `groups` numbers them from 0, without a gap."""
    _, inverse, counts = np.unique(strata, return_inverse=True, return_counts=True)
    rarest_first = np.lexsort((strata, counts[inverse]))
    return strata[rarest_first[np.unique(groups[rarest_first], return_index=True)[1]]]


def deal(strata: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each sample's fold. Groups are sorted by stratum and size, and then dealt like cards."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < folds:
        raise InputError(f"{len(sizes)} samples or groups are too few for {folds} folds; lower data.folds")
    chance = np.random.default_rng([seed, folds]).random(len(sizes))
    order = np.lexsort((chance, -sizes, stratum_of_each_group(strata, groups)))
    return (order.argsort() % folds)[groups]


def hold_out(groups: np.ndarray, fractions: dict[str, float], seed: int) -> dict[str, np.ndarray]:
    """Indices for each named split, with that fraction of every group, and for `train` with the rest (at least one)."""
    if not (min(fractions.values(), default=0) >= 0 and sum(fractions.values()) < 1):  # nor NaN
        raise InputError(f"the held-out fractions {fractions} must be at least 0, and less than 1 together")
    rng = np.random.default_rng(seed)
    parts: dict[str, list[np.ndarray]] = {name: [] for name in ("train", *fractions)}
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.unique(groups[order], return_index=True)[1][1:]):
        left = rng.permutation(members)
        for name, share in fractions.items():
            count = max(round(share * len(members)), share > 0)
            taken, left = np.split(left, [min(count, len(left) - 1)])
            parts[name].append(taken)
        parts["train"].append(left)
    return {name: np.sort(np.concatenate(indices)) for name, indices in parts.items()}
