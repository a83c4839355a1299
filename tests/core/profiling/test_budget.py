import copy
import shlex
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning import Callback

import project
from project.core.profiling import budget
from project.core.profiling.budget import Costs

from tests.core.engine.callbacks.test_flops import Varying

TUNE = ["tune", "--output", "budget.yaml"]
VARYING = f"{Varying.__module__}.Varying"


class Sleeping(Callback):
    def on_before_backward(self, trainer, *_):
        time.sleep(0.02)


class Scheduled(Varying):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 5)]


@pytest.mark.parametrize("period", [1, 3, 7])
def test_the_nearest_step_is_found_beyond_those_that_were_seen(period):
    rng = np.random.default_rng(period)
    costs = np.tile(rng.uniform(1, 9, period), 1000)
    seen = Costs(list(costs[:17]), list(costs[:17]), period)
    for amount in rng.uniform(10, costs.sum() - 10, 50) ** rng.choice([0.5, 1], 50):
        best = abs(np.cumsum([0, *costs]) - amount).argmin()
        assert seen.nearest(amount) == (best, pytest.approx(costs[:best].sum()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "flops"),
    [
        (
            ["--config", "toy.yaml", "--trainer.max_time", "00:00:00:01", "--patience", 1],
            1e6,
        ),  # every fourth step is short
        (["--model", VARYING, "--model.habit", "lengths", "--trainer.max_epochs", 1], 1e5),
        (["--model", VARYING, "--model.habit", "critic"], 1e5),  # some batches take two steps
    ],
)
def test_a_run_spends_the_operations(cli, settings, flops):
    said = cli(*TUNE, *settings, "--flops", flops)
    assert not Path("runs").exists()
    cli(*shlex.split(said.split("\nnext")[1])[3:], "--run_dir", "run")
    summary = project.Run("run").summary
    assert summary["metrics"]["speed/total_flops"] == pytest.approx(flops, rel=0.01)
    assert summary["step"] == yaml.safe_load(Path("budget.yaml").read_text())["trainer"]["max_steps"]


def test_python_gets_the_overrides_and_its_module_stays_untrained():
    model = Varying()
    before = copy.deepcopy(model.state_dict())
    found = project.tune(model=model, flops=50 * 576)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert found == {"trainer.max_steps": 50} and not Path("runs").exists()
    assert project.fit([], found, model=model).summary["metrics"]["speed/total_flops"] == 50 * 576


@pytest.mark.slow
def test_seconds_are_those_of_the_runs_own_clock_without_the_warm_up(cli, monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(
        "project.core.engine.callbacks.throughput.perf_counter", lambda: (n := next(ticks)) + min(n, 5) * 20
    )
    monkeypatch.setattr(budget, "SHORTEST", 0)
    cli(*TUNE, "--config", "toy.yaml", "--seconds", 1500)
    ticks = iter(range(10**9))
    assert project.fit(["toy.yaml", "budget.yaml"]).summary["train_seconds"] == pytest.approx(1500, rel=0.05)


@pytest.mark.slow
def test_a_schedule_in_epochs_moves_along(cli):
    cosine = ["--optimizer", "SGD", "--lr_scheduler", "CosineAnnealingLR", "--lr_scheduler.T_max", 2]
    cli(*TUNE, "--model", VARYING, *cosine, "--trainer.max_epochs", 2, "--flops", 100 * 576)
    expected = {"trainer": {"max_steps": 100, "max_epochs": 9}, "lr_scheduler": {"T_max": 9}}
    assert yaml.safe_load(Path("budget.yaml").read_text()) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--flops", 1, "--seconds", 1], "give one of them"),
        (["--flops", "nan"], "above zero"),
        (["--seconds", 0], "above zero"),
        (["--flops", 1], "the first step alone takes 576"),
        (["--flops", 1e9, "--model.habit", "by values"], "use --seconds"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(refused, words, message):
    assert message in refused(*TUNE, "--model", VARYING, *words) and not Path("budget.yaml").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "steps", "notes"), [(Scheduled, 10**5, 1), (Varying, 10**5, 0), (Scheduled, 9, 0)])
def test_a_time_limit_that_cuts_a_schedule_short_says_so(capsys, model, steps, notes):
    limits = {"trainer.max_steps": steps, "trainer.max_time": f"00:00:00:0{9 if steps == 9 else 2}"}
    project.fit(model=model(), overrides=limits | {"trainer.callbacks": [{"class_path": f"{__name__}.Sleeping"}]})
    assert capsys.readouterr().err.count("`tune` with seconds=2 finds") == notes
