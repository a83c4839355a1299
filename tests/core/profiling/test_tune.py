import math
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml

import project
from project.core.errors import InputError
from project.core.profiling import tune

TUNE = ["tune", "--config", "toy.yaml", "--output"]


@pytest.mark.slow
def test_the_overlay_keeps_the_global_batch_and_mends_a_poor_rate(cli, monkeypatch):
    monkeypatch.setattr(tune, "TIMED_SECONDS", 0)
    poor = {"model.optimizer.lr": 1e-5, "data.batch_size": 32, "data.samples": 640, "trainer.max_steps": 30}
    printed = cli(*TUNE, "tuned.yaml", *(f"--{key}={value}" for key, value in poor.items()))
    overlay = yaml.safe_load(Path("tuned.yaml").read_text())
    assert overlay["data"]["batch_size"] * overlay["trainer"]["accumulate_grad_batches"] == 64
    assert Path("tuned.png").exists() and not Path("runs").exists()
    cli(*shlex.split(printed.split("\nnext")[1])[3:], "--run_dir", "tuned")
    losses = [run.summary["final"]["val/loss"] for run in (project.Run("tuned"), project.fit("toy.yaml", poor))]
    assert losses[0] < 0.5 * losses[1]


@pytest.mark.parametrize(
    "own, fits, tried, chosen",
    [(4, 99, [4, 8, 16, 2], 16), (4, 8, [4, 8, 16, 2], 8), (16, 4, [16, 8, 4, 2], 4), (1, 1, [1, 2], 1)],
)
def test_the_fastest_split_that_fits_is_chosen(monkeypatch, own, fits, tried, chosen):
    def steps(settings):
        assert settings["data.batch_size"] * settings[tune.ACCUMULATION] == 16
        while True:
            yield tune.probe.Step(1 + settings[tune.ACCUMULATION], 1.0, settings["data.batch_size"])

    monkeypatch.setattr(tune.probe, "steps", steps)
    settings = {"data.batch_size": own, tune.ACCUMULATION: 16 // own}
    splits = list(tune.splits(settings, fits))
    assert [split.batch_size for split in splits] == tried and tune.fastest(splits).batch_size == chosen
    with pytest.raises(InputError, match="not even micro-batches of 1"):
        tune.fastest(list(tune.splits(settings, 0)))


@pytest.mark.parametrize("own, fits, tried", [(4, 99, [4]), (16, 4, [16, 8, 4])])
def test_with_batch_norm_the_split_changes_only_as_far_as_memory_demands(monkeypatch, own, fits, tried):
    def steps(settings):
        while True:
            yield tune.probe.Step(settings["data.batch_size"], 1.0, settings["data.batch_size"], batch_norm=True)

    monkeypatch.setattr(tune.probe, "steps", steps)
    splits = list(tune.splits({"data.batch_size": own, tune.ACCUMULATION: 16 // own}, fits))
    assert [split.batch_size for split in splits] == tried and tune.fastest(splits) is splits[-1]


def test_the_rate_is_a_tenth_of_the_best_and_noise_gives_none():
    rates = np.geomspace(1e-6, 10, 71).tolist()
    assert tune.RangeTest(rates, [abs(math.log10(rate) + 1) - 9 for rate in rates]).choice() == 0.01
    noise = np.random.default_rng(0).normal(2, 0.1, (20, 71))
    assert sum(tune.RangeTest(rates, list(losses)).choice() is not None for losses in noise) <= 1


def test_rates_that_belong_together_move_together():
    settings = {"model.optimizer.lr": 0.02, "model.optimizer.adam_lr": 0.003, "model.optimizer.momentum": 0.9}
    assert tune.scaled_rates(settings, 0.04) == {"model.optimizer.lr": 0.04, "model.optimizer.adam_lr": 0.006}


@pytest.mark.parametrize(
    "words, message",
    [(["toy.yaml"], "overwrite"), (["."], "overlay's file"), (["a.yaml", "--data.batch_size=0"], "batch_size")],
)
def test_bad_input_is_refused_before_any_training(refused, words, message):
    assert message in refused(*TUNE, *words) and not Path("a.yaml").exists()
