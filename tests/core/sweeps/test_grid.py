import math

import pytest

from project.core.errors import InputError
from project.core.sweeps.grid import folder_name, trials


def test_draws_are_seeded_within_their_ranges_and_crossed_with_seeds():
    grid = {"lr": "log(1e-4,1)", "width": "int(1,3)", "betas": "[0.9,0.99],[0.8,0.9]", "seed_everything": "0,1"}
    drawn = trials(grid, draws=200)
    assert drawn == trials(grid, draws=200) != trials(grid, draws=200, seed=1)
    assert len(drawn) == 400 and drawn[0] | {"seed_everything": "1"} == drawn[1]
    assert {trial["width"] for trial in drawn} == {1, 2, 3} and len({str(trial["betas"]) for trial in drawn}) == 2
    assert -2.3 < sum(math.log10(trial["lr"]) for trial in drawn) / 400 < -1.7


def test_a_stored_sweep_finds_its_folders_again():
    grid = {"model.optimizer.lr": "log(1e-4,1e-2)", "data.batch_size": "8,16", "seed_everything": "0"}
    assert [folder_name(trial) for trial in trials(grid, draws=2)] == [
        "batch_size=16-lr=0.004885-seed=0-076cdf",
        "batch_size=16-lr=0.0001205-seed=0-57952b",
    ]


def test_rounding_stays_inside_a_range_and_brackets_nest():
    assert all(0.99991 <= trial["a"] <= 0.99999 for trial in trials({"a": "uniform(0.99991,0.99999)"}, draws=20))
    assert trials({"a": "[[1,2],[3]],[]"}) == [{"a": [[1, 2], [3]]}, {"a": []}]


@pytest.mark.parametrize(
    "text", ["log(0,1)", "int(3,1)", "int(1,2.5)", "uniform(0,inf)", "uniform(nan,1)", "log(1,2,3)"]
)
def test_a_range_that_cannot_work_is_refused(text):
    with pytest.raises(InputError, match="is no range"):
        trials({"a": text}, draws=1)
