"""What holds for every recipe whose model is a task."""

import pkgutil

import pytest

import project
from project.core.settings.compose import compose, recipes
from project.tasks.base import Task

from tests.devices import counting_graphs
from tests.helpers import small

pytestmark = pytest.mark.slow

TASKS = [name for name in recipes() if issubclass(pkgutil.resolve_name(compose(name)["model"]), Task)]
each_network = pytest.mark.parametrize("recipe", {compose(name)["model.network"]: name for name in TASKS}.values())


@each_network
@pytest.mark.exhaustive
def test_it_trains_in_bf16(recipe, files):
    losses = [
        project.fit(recipe, small(recipe, files) | {"trainer.precision": precision, "trainer.max_steps": 1}).summary[
            "metrics"
        ]["train/loss"]
        for precision in ("32-true", "bf16-mixed")
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


@each_network
@pytest.mark.exhaustive
def test_the_network_compiles_to_one_graph(recipe, files):
    with counting_graphs("aot_eager", fullgraph=True) as graphs:  # this backend traces the backward pass too
        run = project.fit(recipe, small(recipe, files, compile=True))
    assert len(graphs) == 1 or (recipe, len(graphs)) == ("text_classifier", 2)  # one more for any length
    assert not any("_orig_mod" in name for name in run.load().state_dict())
