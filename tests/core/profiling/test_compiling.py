import itertools

import pytest

from project.core.commands.tune import choose_compile
from project.core.errors import RunError
from project.core.profiling import probe

LIMITS = {"trainer.max_steps": -1, "trainer.max_epochs": None, "trainer.max_time": None, "compile": False}


@pytest.mark.parametrize(
    "changes, compiled, chosen",
    [
        ({"trainer.max_steps": 3000}, 0.08, {"compile": True}),
        ({"trainer.max_steps": 1500}, 0.08, {"compile": False}),
        ({"trainer.max_steps": 10**6, "trainer.max_epochs": 15}, 0.08, {"compile": False}),
        ({"trainer.max_epochs": 30, "compile": "max-autotune"}, 0.08, {"compile": "max-autotune"}),
        ({"trainer.max_steps": 10**6, "trainer.max_time": "00:00:02:00"}, 0.08, {"compile": False}),
        ({"trainer.max_steps": 10**6}, 0.099, {"compile": False}),
        ({"trainer.max_steps": 10**6}, None, {"compile": False}),
        ({"trainer.max_steps": 100}, None, {}),
    ],
    ids=["pays", "too short", "epochs first", "own mode", "time first", "noise", "no compiler", "not tried"],
)
def test_compile_is_chosen_where_it_gains_more_than_it_takes(monkeypatch, changes, compiled, chosen):
    """A step takes 0.1 s without it, compiling takes 40 s, and an epoch has 100 steps."""

    def steps(settings):
        if settings["compile"] and not compiled:
            raise RunError("no C++ compiler")
        first, usual = (40, compiled) if settings["compile"] else (0.5, 0.1)
        for seconds in itertools.chain([first], itertools.repeat(usual)):
            yield probe.Step(seconds, 1.0, 0, per_epoch=100)

    monkeypatch.setattr(probe, "steps", steps)
    assert choose_compile(LIMITS | changes, 1) == chosen
