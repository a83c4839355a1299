"""What the benchmarks of the fine-tuning recipes share. For their data, see docs/reference/performance.md."""

import os
from functools import partial
from pathlib import Path
from time import perf_counter

from huggingface_hub import snapshot_download

import project
from project.core.data.storage import existing
from project.core.settings.compose import compose
from project.hub import fetch

from benchmarks.timing import python, row

LIMIT = 300  # seconds


def sample(name: str) -> Path:
    return existing(Path(os.environ["PROJECT_DATA_DIR"], name), "this benchmark's data as PROJECT_DATA_DIR")


def fit(recipe: str, *options: object) -> tuple[project.Run, float]:
    """The run, and the seconds of the whole command. A published model is fetched before the clock starts."""
    if name := compose(recipe).get("model.network.pretrained"):
        fetch(partial(snapshot_download, allow_patterns=["*.json", "*.txt", "model.safetensors"]), name, "the files")
    began = perf_counter()
    python("-m", "project.cli", "fit", "--config", recipe, "--run_dir", recipe, "--trainer.accelerator=cpu", *options)
    return project.Run(recipe), perf_counter() - began


def accuracy_on_test(run: project.Run) -> float:
    python("-m", "project.cli", "test", run.path)
    return run.summary["metrics"]["test/accuracy"]


def in_time(run: project.Run, seconds: float) -> str:
    training = f"{run.summary['train_seconds']:.0f} s of it training, in {run.metadata['precision']}"
    return row(
        f"`{run.path.name}` whole command", "", f"{seconds:.0f} s", training, f"under {LIMIT} s", seconds < LIMIT
    )
