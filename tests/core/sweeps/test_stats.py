import numpy as np
import pytest
from scipy import stats as scipy

from project.core.sweeps import stats


def by_seed(values):
    return {(seed, None): value for seed, value in enumerate(values)}


def by_fold(values, seed=0):
    return {(seed, fold): value for fold, value in enumerate(values)}


@pytest.mark.parametrize("count", [2, 3, 4, 5, 10, 31, 200])
def test_the_interval_and_the_paired_test_are_scipys(count):
    rng = np.random.default_rng(count)
    for shift in (0, 0.1, 1, -5):
        a, b = rng.normal(size=count), rng.normal(shift, size=count)
        low, high = scipy.t.interval(0.95, count - 1, a.mean(), scipy.sem(a))
        assert stats.interval(by_seed(a)) == pytest.approx((high - low) / 2, rel=1e-9)
        shuffled = dict(reversed(by_seed(b).items())) | {(-1, None): 100.0}
        expected = (a - b).mean(), scipy.ttest_rel(a, b).pvalue
        assert stats.paired(by_seed(a), shuffled) == pytest.approx(expected, rel=1e-6, abs=1e-12)


def test_folds_get_no_interval_of_their_own_and_a_corrected_test():
    a, b = np.random.default_rng(0).normal(size=(2, 5))
    assert stats.interval(by_fold(a)) is None
    t = (a - b).mean() / np.sqrt((1 / 5 + 1 / 4) * (a - b).var(ddof=1))
    _, p = stats.paired(by_fold(a), by_fold(b), folds=5)
    assert p == pytest.approx(2 * scipy.t.sf(abs(t), 4)) and p > scipy.ttest_rel(a, b).pvalue
    two_seeds = by_fold(a) | by_fold(b, seed=1)
    assert stats.interval(two_seeds) == pytest.approx(stats.interval(by_seed([a.mean(), b.mean()])))
    del two_seeds[1, 0]
    assert stats.interval(two_seeds) is None
    assert stats.mean(two_seeds) == pytest.approx(np.mean([a[0], *(a[1:] + b[1:]) / 2]))


def test_one_value_or_no_spread():
    assert stats.interval(by_seed([1.0])) is None and stats.paired(by_seed([1.0]), by_seed([2.0, 3.0])) is None
    assert stats.paired(by_seed([1.0, 2.0]), by_seed([1.0, 2.0])) == (0, 1)
    assert stats.paired(by_seed([1.0, 2.0]), by_seed([2.0, 3.0])) == pytest.approx((-1, 0))
