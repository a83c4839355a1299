"""What the record of a run costs: in a small fit, and for each trial as a sweep grows."""

import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch.utils.data import DataLoader, TensorDataset

import project
from project.core.engine.made_of import MadeOf
from project.core.runs.folder import RunFolder, write_config
from project.core.settings.compose import flatten
from project.core.sweeps.origins import Origin, tell_apart
from project.core.sweeps.same_data import SameData

from benchmarks.timing import ON_CPU, in_turns, python, row, spread, timed, within

SHORT = ON_CPU | {"trainer.max_steps": 100, "trainer.max_epochs": -1, "validate_every": 20, "wandb.mode": "disabled"}
METHODS = ("__init__", "note_objects", "write", "check_loaders", "watch_loaders", "close")  # all that a fit calls
FEW, MANY = 50, 400


class Plain(LightningModule):
    def __init__(self, rate: float = 0.1) -> None:
        super().__init__()
        self.rate, self.layer = rate, torch.nn.Linear(20, 2)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.rate)


def fit(kind: str) -> RunFolder:
    if kind == "recipe":
        return project.fit("npz_classifier", SHORT | {"data.path": "points.npz"})
    x, y = map(torch.from_numpy, np.load("points.npz").values())
    train, val = (DataLoader(TensorDataset(x[part], y[part]), 64) for part in (slice(9000), slice(9000, None)))
    return project.fit(overrides=SHORT, model=Plain, train_dataloaders=train, val_dataloaders=val)


def seconds_in_the_record(kind: str) -> float:
    """Of this process's first fit, in which nothing is cached yet."""
    spent = []

    def clocked(method: Callable[..., None]) -> Callable[..., None]:
        return lambda *args: spent.append(timed(partial(method, *args)))

    for name in METHODS:
        setattr(MadeOf, name, clocked(getattr(MadeOf, name)))
    fit(kind)
    return sum(spent)


def sweep_of(run: RunFolder, count: int) -> Path:
    sweep = Path(f"sweep-{count}")
    for seed in range(count):
        shutil.copytree(run, sweep / str(seed), ignore=shutil.ignore_patterns("code", "checkpoints"))
        write_config(sweep / str(seed), run.config | {"seed_everything": seed})
    return sweep


def seconds_a_trial(sweep: Path) -> float:
    """Each trial's check of its data against the earlier ones, and `compare`'s telling them all apart."""
    began, origins = perf_counter(), dict[Path, Any]()
    for folder in sweep.iterdir():
        if not folder.name.startswith("."):
            run = RunFolder(folder)
            SameData(sweep, {}).admit(folder.name, flatten(run.config), run.record)
            origins[folder] = Origin.of(run, {})
    tell_apart(origins)
    return (perf_counter() - began) / len(origins)


def rows() -> Iterator[str]:
    x = np.random.default_rng(0).normal(size=(10_000, 20)).astype(np.float32)
    np.savez("points.npz", x=x, y=(x[:, 0] > 0).astype(np.int64))
    for kind, work in [("recipe", "`npz_classifier`"), ("objects", "a module and loaders from Python")]:
        spent = [float(python("-m", "benchmarks.record", kind).split()[-1]) for _ in range(3)]
        met = statistics.median(spent) <= 0.3
        yield row(f"the record in a first fit of {work}", "", spread(spent, "s"), "", "at most 0.3 s", met)
    run = fit("recipe")
    times = in_turns({str(count): partial(seconds_a_trial, sweep_of(run, count)) for count in (FEW, MANY)}, 3)
    yield within(f"the record's time a trial, with {MANY} trials against {FEW}", *times.values(), "ms", 1.5)


if __name__ == "__main__":
    print(seconds_in_the_record(sys.argv[1]))
