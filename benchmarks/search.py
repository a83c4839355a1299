"""The training steps that `sweep --search` needs to reach the median best of 40 random draws, over five seeds."""

import math
import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader

import project
from project.core.sweeps.grid import trials
from project.data.readers.idx_files import fetch_fashion_mnist, read_idx

from benchmarks.timing import row, spread

SEEDS, DRAWS, STEPS, METRIC = range(5), 40, 100, "val_loss"
GRID = {
    "model.lr": "log(1e-3,1)",
    "model.momentum": "uniform(0,0.99)",
    "model.weight_decay": "log(1e-6,1e-1)",
    "model.width": "int(8,128)",
}
TASK = {
    "model": "benchmarks.search.Small",
    "trainer.accelerator": "cpu",
    "trainer.max_steps": STEPS,
    "validate_every": STEPS // 10,
    "wandb.mode": "disabled",
}


class Small(LightningModule):
    """One hidden layer, and one pass over 10,000 small images."""

    def __init__(self, lr: float, momentum: float, weight_decay: float, width: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(14 * 14, width), nn.ReLU(), nn.Linear(width, 10))
        self.sgd: dict[str, Any] = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return F.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log(METRIC, self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.SGD:
        return torch.optim.SGD(self.parameters(), **self.sgd)

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(torch.load("train.pt"), batch_size=None, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(torch.load("val.pt"), batch_size=None)


def write_batches() -> None:
    """12,000 of Fashion-MNIST's training images at 14 x 14, of which 2,000 validate."""
    fetch_fashion_mnist(folder := Path(os.environ["PROJECT_DATA_DIR"], "fashion-mnist"))
    images, labels = (read_idx(folder, f"train-{name}-ubyte")[:12_000] for name in ("images-idx3", "labels-idx1"))
    x, y = F.avg_pool2d(torch.tensor(images) / 127.5 - 1, 2).flatten(1), torch.tensor(labels).long()
    torch.save([(x[:2000], y[:2000])], "val.pt")
    torch.save(list(zip(x[2000:].chunk(STEPS), y[2000:].chunk(STEPS), strict=True)), "train.pt")


def best_of_draws(seed: int) -> float:
    """The trials of `sweep --draws`, in this process, which is quicker."""
    best = math.inf
    for changes in trials(GRID, DRAWS, seed):
        try:
            best = min(best, project.fit([], TASK | changes).summary["best"][METRIC])
        except project.RunError:  # it diverged
            continue
    return best


def steps_to_reach(goal: float, seed: int) -> float:
    """Of all trials, pruned ones too, up to the end of the first that gets there. Infinite if none of 80 does."""
    folder = Path(f"search-{seed}")
    for count in range(20, 81, 10):
        project.sweep([], GRID, folder, TASK, search=count, seed=seed)
        steps = 0
        for config in sorted(folder.glob("*/config.yaml"), key=os.path.getmtime):  # in the order of their starts
            summary = project.Run(config.parent).summary
            steps += summary["step"]
            if summary["best"].get(METRIC, math.inf) <= goal:
                return steps
    return math.inf


def rows() -> Iterator[str]:
    write_batches()
    bests = [best_of_draws(seed) for seed in SEEDS]
    steps = [steps_to_reach(statistics.median(bests), seed) for seed in SEEDS]
    share = statistics.median(steps) / (DRAWS * STEPS)
    baseline = f"{DRAWS * STEPS:,} steps, to a loss of {spread(bests)}"
    ours = ", ".join(f"{count:,}" for count in sorted(steps)) + " steps"
    yield row("`--search`, against 40 random draws", baseline, ours, f"{share:.2f} of it", "at most 0.5", share <= 0.5)
