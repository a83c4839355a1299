"""The parts of the recipe in toy.yaml."""

import os
import time
from pathlib import Path

import torch
from lightning import Callback
from torch import nn

from project.core.data.downloads import download
from project.core.settings.compose import compose
from project.data.samples import Arrays, SampleData, describe

TOY = compose(Path(__file__).with_suffix(".yaml"))


class Net(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, width: int = 16, dropout: float = 0.2):
        super().__init__(nn.Linear(inputs, width), nn.LayerNorm(width), nn.Dropout(dropout), nn.Linear(width, outputs))


class Blobs(SampleData):
    def __init__(self, samples: int = 50, held_out: int = 21, **kwargs):
        super().__init__(**kwargs)
        self.sizes = {"train": samples, "val": held_out, "test": held_out}

    def load(self):
        generator = torch.Generator().manual_seed(self.seed)
        inputs = {name: torch.randn(size, 6, generator=generator) for name, size in self.sizes.items()}
        return describe({name: Arrays(x, x[:, :3].argmax(1)) for name, x in inputs.items()}, ["a", "=b", "c"])


class Fetched(Blobs):
    def __init__(self, url: str, sha256: str, **kwargs):
        super().__init__(**kwargs)
        self.url, self.sha256 = url, sha256

    def load(self):
        download(self.url, self.sha256, self.home / "fetched")
        return super().load()


class Fault(Callback):
    """With FAULT="rank step signal", that rank signals itself in that step; "group" signals all, as a terminal does."""

    def on_before_backward(self, trainer, task, loss):
        rank, step, *signals = os.environ.get("FAULT", "0 -1").split()
        if rank in ("group", str(trainer.global_rank)) and trainer.global_step + 1 == int(step):
            del os.environ["FAULT"]
            for signum in signals:
                os.kill(0 if rank == "group" else os.getpid(), int(signum))
                time.sleep(0.05)
