import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import project
from project.data.trend import Trend


def fitted(y, others=None, **amounts):
    others = np.empty((len(y), 0)) if others is None else others
    return Trend.fit(amounts, y, np.arange(len(y)), others, [])


def test_a_line_that_explains_nearly_all_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    y = 3 * x[:, 0] - x[:, 1] + rng.normal(size=500) / 5
    trend, far = fitted(y, **dict(zip("abc", x.T, strict=True))), 5 * x
    assert list(trend.curves) == ["a", "b"]
    expected = LinearRegression().fit(x[:, :2], y).predict(far[:, :2])
    np.testing.assert_allclose(trend({"a": far[:, 0], "b": far[:, 1]}), expected, atol=1e-6)


def test_a_weaker_trend_acts_only_beyond_the_range_and_with_the_slope_at_that_end():
    rng = np.random.default_rng(0)
    area, town = np.linspace(0, 100, 2000), rng.integers(2, size=2000)
    trend = fitted(np.minimum(area, 80) + 50 * town + rng.normal(size=2000), town[:, None], area=area)
    assert trend.spread == 1 and not trend({"area": area}).any()
    assert list(trend({"area": np.array([-50, 200, np.nan])})) == pytest.approx([-50, 0, 0], abs=2)


def test_noise_has_no_trend_however_many_columns():
    x = np.random.default_rng(0).normal(size=(201, 100))
    assert not fitted(x[0], **{str(number): column for number, column in enumerate(x[1:])}).curves


def test_a_wild_cell_spoils_neither_the_slope_nor_its_row():
    area = np.linspace(20, 120, 300)
    trend = fitted(10 * area, area=np.append(area[:-1], 1e9))
    assert list(trend({"area": np.array([400, 99999, -1e12])})) == pytest.approx([4000, 1200, 200], rel=0.01)


@pytest.mark.slow
def test_a_forecast_is_about_as_good_as_repeating_last_weeks_value():
    sales = pd.Series(100 + np.random.default_rng(0).normal(3, 4, 300).cumsum())
    frame = pd.DataFrame(
        {"week": pd.date_range("2018-01-01", periods=300, freq="7D"), "last": sales.shift(), "y": sales}
    )
    frame.to_csv("sales.csv", index=False)
    settings = {"data.path": "sales.csv", "data.target": "y", "data.time": "week", "trainer.max_steps": 30}
    run, test = project.fit("table_regressor", settings | {"validate_every": 30}), frame[270:]
    assert (run.predict()["prediction"] - test["y"].to_numpy()).pow(2).mean() < (test["last"] - test["y"]).pow(2).mean()
