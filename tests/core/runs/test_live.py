import itertools
import math
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import project
from project.core.runs import live

from tests.helpers import interrupted_in


def curves_in(picture):
    lines = ElementTree.fromstring(picture).iterfind(".//{*}polyline")
    return [np.array([point.split(",") for point in line.get("points").split()], float) for line in lines]


@pytest.fixture
def shown(monkeypatch):
    """What a notebook would be sent."""
    sent = []
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=None))
    for method in ("display", "update"):
        monkeypatch.setattr(
            f"IPython.display.DisplayHandle.{method}", lambda _, data, raw, how=method: sent.append((how, data))
        )
    return sent


def test_a_fit_draws_in_one_place_and_a_resume_shows_the_whole_run(shown, monkeypatch, capsys):
    monkeypatch.setattr(live.LiveCurves, "due", True)
    with interrupted_in(4):
        project.fit("toy.yaml", {"run_dir": "run", "trainer.log_every_n_steps": 1})
    assert [how for how, _ in shown] == ["display"] + ["update"] * 4
    assert [len(curves_in(data["image/svg+xml"])[0]) for _, data in shown] == [1, 2, 3, 4, 4]
    losses = project.resume("run").metrics["train/loss"]
    x, y = curves_in(shown[-1][1]["image/svg+xml"])[0].T
    assert len(x) == 10 and x[-1] == live.RIGHT and np.corrcoef(y, losses)[0, 1] < -0.9999
    assert "step 10/10" in shown[-1][1]["text/plain"] and "steps/s)" not in capsys.readouterr().out


def test_nothing_is_drawn_without_a_progress_bar_or_for_a_check(shown):
    project.check("toy.yaml", {"trainer.limit_train_batches": 2})
    project.fit("toy.yaml", {"trainer.enable_progress_bar": False})
    assert not shown


def test_the_start_of_a_long_run_fills_half_of_its_panel():
    (curve,) = curves_in(live.svg("", [{"loss": [(10, 2.0), (70, 1.0)]}], 50_000))
    assert curve[-1, 0] >= (live.LEFT + live.RIGHT) / 2


def test_slow_drawing_is_done_more_rarely(shown, monkeypatch):
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=itertools.count().__next__))  # a second for each look
    curves = live.LiveCurves(math.inf)
    for _ in range(2000):
        if curves.due:
            curves.draw("", [])
    assert 2 <= len(shown) <= 0.02 * 2000


@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [1e-30, 2e-30], [-1e30, 1e30], np.sin(range(100_000))])
def test_any_curve_stays_in_its_panel_and_its_name_stays_text(values):
    picture = live.svg("<b>", [{"a</text>&\0": list(enumerate(values))}], math.inf)
    ((x, y),) = (curve.T for curve in curves_in(picture))
    assert len(x) <= live.POINTS and x.min() >= live.LEFT and x.max() <= live.RIGHT
    assert y.min() >= live.TOP and y.max() <= live.BOTTOM
    assert "a</text>&" in "".join(ElementTree.fromstring(picture).itertext())
