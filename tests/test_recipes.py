"""What holds for every recipe. A recipe without a small version in tests/recipes/ fails here."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import project
from project.core.settings.compose import recipes

from tests.helpers import assert_same_run, flags, interrupted_in, small

each_recipe = pytest.mark.parametrize("recipe", recipes())


def loss_of(run):
    return next(value for name, value in sorted(run.summary["metrics"].items()) if name.endswith("loss"))


@torch.no_grad()
def first_predictions(run):
    """For two held-out batches, by calling the stored network."""
    task, data = run.load(), project.build(run.path / "config.yaml", {"run_dir": "unused"})[2]
    loader = data.loader("test" if "test" in data.splits else "val")
    batches = [batch.x for batch in itertools.islice(loader, 2)]
    if getattr(task, "carries_state", False):
        return torch.cat(task(torch.cat(batches, dim=1)).argmax(-1).split(batches[0].size(1), dim=1))
    outputs = torch.cat([task.network(**x).logits if isinstance(x, dict) else task(x) for x in batches])
    return outputs.softmax(-1) if task.info.classes else outputs.argmax(-1) if task.unit == "tokens" else outputs


@pytest.mark.slow
@each_recipe
def test_it_fits_evaluates_and_predicts(recipe, files, cli):
    assert recipe in cli("recipes")
    cli("fit", "--config", recipe, "--config", "debug", *flags(small(recipe, files)), "--run_dir", "run")
    run = project.Run("run")
    assert run.summary["status"] == "finished" and math.isfinite(loss_of(run))
    expected = {
        "config.yaml",
        "data.json",
        "metadata.json",
        "metrics.jsonl",
        "summary.json",
        "curves.png",
        "checkpoints",
    }
    assert expected <= {path.name for path in run.path.iterdir()}
    assert not run.load().training
    if "val" in run.data.get("sizes", ()):
        best = run.summary["best"]
        cli("validate", "run")
        assert json.loads(Path("run/evaluations.json").read_text())[0]["metrics"] == best
        stored = ["--config", "run/config.yaml", "--ckpt_path", run.checkpoint()]
        cli("predict", *stored, "--trainer.limit_predict_batches", 2, "--output", "out.npz")
        torch.testing.assert_close(
            torch.from_numpy(np.load("out.npz")["predictions"]), first_predictions(run), rtol=1e-4, atol=1e-6
        )


@pytest.mark.slow
@each_recipe
def test_resumed_twice_it_ends_bit_identical(recipe, files):
    project.fit(recipe, small(recipe, files, run_dir="whole"))
    with interrupted_in(2):
        project.fit(recipe, small(recipe, files, run_dir="stopped"))
    with interrupted_in(4):
        project.resume("stopped")
    assert_same_run("whole", project.resume("stopped"))
