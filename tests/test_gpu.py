"""`make gpu` runs these. Without a GPU, one recipe goes through the same code on the CPU."""

import pytest
import torch

import project
from project.core.settings.compose import compose

from tests.helpers import interrupted_in, small
from tests.tasks.test_recipes import TASKS
from tests.test_recipes import loss_of

COMPILED = ("deep_mlp", "text", "fashion_mnist")  # each takes a while
on_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "device"), [(TASKS[-1], "cpu"), *(pytest.param(recipe, "cuda", marks=on_gpu) for recipe in TASKS)]
)
def test_the_gpu_overlay_trains_and_resumes(recipe, device, files):
    settings = small(recipe, files) | compose("gpu") | {"trainer.accelerator": device}
    if device == "cpu" or recipe not in COMPILED:
        settings["compile"] = False
    whole = project.fit(recipe, settings)
    with interrupted_in(3):
        project.fit(recipe, settings | {"run_dir": "stopped"})
    assert loss_of(project.resume("stopped")) == pytest.approx(loss_of(whole), rel=0.05)
