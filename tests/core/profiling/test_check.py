import random
from pathlib import Path

import pytest
import torch
from lightning import Callback
from torch import nn

from project.cli import main

from tests.core.engine.resume.test_state import Drawing
from tests.helpers import flags
from tests.plain import PLAIN, Model

pytestmark = pytest.mark.slow


KEPT = {}


class Replaying(Model):
    """Its buffer is where no checkpoint looks."""

    def __init__(self):
        super().__init__()
        KEPT["batches"] = []

    def training_step(self, batch, batch_idx):
        KEPT["batches"].append(batch)
        return self.loss(KEPT["batches"][len(KEPT["batches"]) // 2])


class Cured(Replaying):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["buffer"] = KEPT["batches"]

    def on_load_checkpoint(self, checkpoint):
        KEPT["batches"] = checkpoint["buffer"]


class Moody(Model):
    def loss(self, batch):
        self.log("sentiment", random.Random().random())
        return super().loss(batch)


class CheckpointNoise(Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        batch[0].add_(random.Random().random())


class Unseeded(Model):
    def loss(self, batch):
        return super().loss(batch) * (1 + random.Random().random())


class Forgetful(Model):
    def __init__(self):
        super().__init__()
        self.unused, self.left_out = nn.Linear(2, 2), nn.Parameter(torch.ones(()))

    def loss(self, batch):
        return super().loss(batch) * self.left_out

    def configure_optimizers(self):
        return torch.optim.Adam([p for p in self.parameters() if p is not self.left_out])


def check(capsys, status, **parts):
    named = {key: f"{kind.__module__}.{kind.__name__}" for key, kind in parts.items()}
    assert main(["check", *flags(PLAIN | named)]) == status
    assert not Path("runs").exists()
    return capsys.readouterr().out


def test_a_task_passes(cli):
    printed = cli("check", "--config=toy.yaml")
    assert "inside an epoch" in printed and "at an epoch's end" in printed and "FAULT" not in printed


@pytest.mark.parametrize("model", [Model, Cured])
def test_sound_code_passes(model, capsys):
    assert check(capsys, 0, model=model).count("ok  ") == 3


@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
def test_a_stateful_loader_and_a_monitor_of_the_machine_raise_no_alarm(cli):
    data = {"data": "tests.stateful.StatefulData", "data.kind": "torchdata", "trainer.limit_train_batches": 3}
    assert "FAULT" not in cli("check", *flags(PLAIN | data | {"trainer.callbacks": "DeviceStatsMonitor"}))


@pytest.mark.parametrize(
    ("parts", "findings"),
    [
        ({"model": Replaying}, ["the loss differs first", "on_save_checkpoint"]),
        ({"model": Drawing}, ["`resume` refuses", "model.weights"]),
        ({"model": Moody}, ["two unbroken runs differ", "the logged sentiment"]),
        ({"trainer.callbacks": CheckpointNoise}, ["two unbroken runs differ"]),
        ({"model": Unseeded}, ["two unbroken runs differ", "the loss"]),
        (
            {"model": Forgetful},
            ["left_out\n       no optimizer has it", "unused.bias\n       the loss does not depend"],
        ),
    ],
    ids=["global_buffer", "generator", "logged", "callback", "unseeded", "never_updated"],
)
def test_a_fault_is_named_with_its_cure(parts, findings, capsys):
    printed = check(capsys, 1, **parts)
    assert all(finding in printed for finding in findings), printed
