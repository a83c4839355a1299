import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from project.cli import main

from tests.helpers import flags
from tests.plain import PLAIN, Data, Model, Points

pytestmark = pytest.mark.slow


class Buffer:
    def __init__(self):
        self.batches = []


class Replaying(Model):
    def __init__(self):
        super().__init__()
        self.buffer = Buffer()

    def training_step(self, batch, batch_idx):
        self.buffer.batches.append(batch)
        return self.loss(self.buffer.batches[len(self.buffer.batches) // 2])


class Cured(Replaying):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["buffer"] = self.buffer.batches

    def on_load_checkpoint(self, checkpoint):
        self.buffer.batches = checkpoint["buffer"]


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


class Jittered(Points):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + self.rng.random(), y


class JitteredData(Data):
    def setup(self, stage):
        self.points = Jittered()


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


@pytest.mark.parametrize(
    ("parts", "findings"),
    [
        ({"model": Replaying}, ["the loss differs first", "on_save_checkpoint", "Replaying.buffer"]),
        ({"data": JitteredData}, ["of epoch 1 differs first", "Jittered.rng"]),
        ({"model": Unseeded}, ["two unbroken runs differ", "the loss"]),
        (
            {"model": Forgetful},
            ["left_out\n       no optimizer has it", "unused.bias\n       the loss does not depend"],
        ),
    ],
    ids=["replay_buffer", "own_generator", "unseeded", "never_updated"],
)
def test_a_fault_is_named_with_its_cure(parts, findings, capsys):
    printed = check(capsys, 1, **parts)
    assert all(finding in printed for finding in findings), printed
