"""The training steps that `sweep --search` needs to reach the median best of 40 random draws, over five seeds."""

import math
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

import project
from project.data.idx_files import fetch_fashion_mnist, read_idx
from project.tools.grid import trials
from project.tools.search import JOURNAL

from benchmarks.timing import row, spread

SEEDS, DRAWS, STEPS, METRIC = range(5), 40, 300, "val/loss"
GRID = {
    "model.optimizer.lr": "log(1e-4,1e-1)",
    "model.optimizer.weight_decay": "log(1e-4,1)",
    "model.network.width": "int(8,96)",
    "model.schedule.warmup": "uniform(0,0.5)",
}
TASK = {
    "data.path": "clothes.npz",
    "data.batch_size": 64,
    "data.eval_batch_size": 2000,
    "trainer.accelerator": "cpu",
    "trainer.max_steps": STEPS,
    "validate_every": STEPS // 10,
    "monitor": METRIC,
    "wandb.mode": "disabled",
}


def write_data() -> None:
    """12,000 of Fashion-MNIST's training images at 14 x 14, of which 2,000 validate."""
    fetch_fashion_mnist(folder := Path(os.environ["PROJECT_DATA_DIR"], "fashion-mnist"))
    images, y = (read_idx(folder, f"train-{name}-ubyte")[:12_000] for name in ("images-idx3", "labels-idx1"))
    x = images.reshape(-1, 14, 2, 14, 2).mean((2, 4), dtype=np.float32) / 255
    np.savez(TASK["data.path"], x=x[2000:], y=y[2000:], x_val=x[:2000], y_val=y[:2000])


def best_of_draws(seed: int) -> float:
    """The trials of `sweep --draws`, in this process, which is quicker."""
    best = math.inf
    for changes in trials(GRID, DRAWS, seed):
        try:
            best = min(best, project.fit("npz_classifier", TASK | changes).summary["best"][METRIC])
        except project.RunError:  # it diverged
            continue
    return best


def steps_to_reach(goal: float, seed: int) -> float:
    """Of all trials, pruned ones too, up to the end of the first that gets there. Infinite if none of 80 does."""
    folder = Path(f"search-{seed}")
    for count in range(20, 81, 10):
        project.sweep("npz_classifier", GRID, folder, TASK, search=count, seed=seed)
        storage = JournalStorage(JournalFileBackend(str(folder / JOURNAL)))
        steps = 0
        for trial in optuna.load_study(study_name="search", storage=storage).trials:
            if "name" in trial.user_attrs:
                summary = project.Run(folder / trial.user_attrs["name"]).summary
                steps += summary["step"]
                if summary["best"].get(METRIC, math.inf) <= goal:
                    return steps
    return math.inf


def rows() -> Iterator[str]:
    write_data()
    bests = [best_of_draws(seed) for seed in SEEDS]
    steps = [steps_to_reach(statistics.median(bests), seed) for seed in SEEDS]
    share = statistics.median(steps) / (DRAWS * STEPS)
    baseline = f"{DRAWS * STEPS:,} steps, to a loss of {spread(bests)}"
    ours = ", ".join(f"{count:,}" for count in sorted(steps)) + " steps"
    yield row("`--search`, against 40 random draws", baseline, ours, f"{share:.2f} of it", "at most 0.5", share <= 0.5)
