"""Every recipe on a pretend GPU, which notes mixed devices and every wait of the host."""

import pytest
import torch

import project
from project.core.callback import StepCallback
from project.core.settings.compose import recipes

from tests.devices import pretend
from tests.helpers import interrupted_in, small

pytestmark = pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")

READS_ITS_MASK = "pretrained.py"  # transformers looks at a padding mask, to see whether it can drop it


class SecondStep(StepCallback):
    """Keeps the syncs from the first step's end to the second's, fetching included."""

    def __init__(self, device):
        self.device, self.marks = device, {}

    def on_step_end(self, trainer, module):
        self.marks[len(self.marks)] = len(self.device.syncs)

    @property
    def syncs(self):
        return self.device.syncs[self.marks[0] : self.marks[1]]


def test_the_device_notes_what_a_real_one_would_refuse_or_wait_for():
    with pretend("cuda") as device:
        x = torch.ones(3, device="cuda")
        assert (x * torch.tensor(2.0))[1:].is_cuda and not device.faults + device.syncs
        x + torch.ones(3), torch.ones(3)[x.long()], x.numpy(), torch.zeros(()).add_(x[0])
        assert len(device.faults) == 4 and not device.syncs
        x.sum().item(), x[x > 0], x.cpu(), torch.ones(3).cuda(), torch.tensor([1], device="cuda")
        assert len(device.faults) == 4 and len(device.syncs) == 5
    with pretend("mps") as device:
        torch.ones(3, device="mps").double()
        assert len(device.faults) == 1


@pytest.mark.slow
@pytest.mark.parametrize("recipe", recipes())
def test_a_recipe_mixes_no_devices_and_never_waits_between_logged_steps(recipe, files):
    settings = small(recipe, files) | {"trainer.accelerator": "cuda", "trainer.max_steps": 6 if recipe == "gan" else 3}
    settings |= {"validate_every": 100, "trainer.limit_val_batches": 1, "trainer.log_every_n_steps": 100}
    with pretend("cuda") as device:
        trainer, module, data = project.build(recipe, settings)
        trainer.callbacks.append(second := SecondStep(device))
        trainer.fit(module, data)
    assert device.faults == [] and device.syncs
    syncs = [sync for sync in second.syncs if READS_ITS_MASK not in sync]
    assert len(syncs) == len(trainer.progress_bar_metrics), syncs  # Lightning reads those of `prog_bar` at once


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("recipe", recipes())
def test_a_recipe_resumes_without_mixing_devices(recipe, kind, files):
    settings = small(recipe, files, run_dir="run") | {"trainer.accelerator": kind}
    with pretend(kind) as device:
        with interrupted_in(2):
            project.fit(recipe, settings | ({} if recipe == "gan" else {"data.on_device": True}))
        assert project.resume("run").summary["status"] == "finished"
    assert device.faults == []
