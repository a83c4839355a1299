"""`make ecosystem` runs these, in an environment that has the libraries."""

import os
from functools import partial

import lightning as L
import pytest
import torch

import project
from project.core.engine.resume import loaders

from tests.helpers import assert_same_run, checkpoint, stopped_at_every_step
from tests.plain import PLAIN

pytest.importorskip("lightly", reason="`make ecosystem` installs it")

from tests.ecosystem import libraries  # noqa: E402

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("ignore")]

MODELS = {
    "moco": libraries.contrastive,
    "linear_probe": libraries.linear_probe,
    "transformer": libraries.forecaster,
    "deep_ar": partial(libraries.forecaster, kind="DeepAR"),
}
SETTINGS = {
    "trainer.max_epochs": 2,
    "trainer.accelerator": "cpu",
    "trainer.log_every_n_steps": 1,
    "weights_only": False,
}


@pytest.fixture(autouse=True)
def offline():
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME="hub", LITDATA_DISABLE_VERSION_CHECK="1")


def seeded(name, noisy):
    L.seed_everything(0, verbose=False)
    return MODELS[name](noisy)


@pytest.mark.parametrize("name", MODELS)
def test_where_nothing_is_random_the_weights_are_stock_lightnings(name):
    stock = seeded(name, noisy=False)
    L.Trainer(max_epochs=2, accelerator="cpu", logger=False, num_sanity_val_steps=0).fit(**stock)
    run = project.fit([], SETTINGS, **seeded(name, noisy=False))
    weights = checkpoint(run)["state_dict"]
    torch.testing.assert_close(weights, stock["model"].state_dict(), rtol=0, atol=0)
    if name in ("transformer", "deep_ar"):
        loaded = type(stock["model"]).load_from_checkpoint(run.checkpoint("last"), weights_only=False)
        torch.testing.assert_close(loaded.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_resumes_exactly_at_every_step(name):
    whole = project.fit([], SETTINGS, **seeded(name, noisy=True))
    stopped, stops = stopped_at_every_step(SETTINGS, partial(seeded, name, noisy=True))
    assert stops == 7
    assert_same_run(whole, stopped)


@pytest.mark.parametrize("slow", [False, True], ids=["read_past", "too_slow_to_read"])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("library", ["datasets", "datasets_in_torchdata", "litdata"])
def test_a_stream_resumes_exactly_at_every_step(library, workers, slow, monkeypatch):
    libraries.write_chunks()
    for limit in ("READ_SECONDS", "BOOKMARK_SECONDS") if slow else ():
        monkeypatch.setattr(loaders, limit, 0)
    settings = PLAIN | {"data": libraries.Streaming, "data.library": library, "data.num_workers": workers}
    whole = project.fit([], settings)
    assert whole.summary["step"] == 18
    assert_same_run(whole, stopped_at_every_step(settings)[0])
