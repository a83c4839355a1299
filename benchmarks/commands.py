"""The commands that must feel instant, each as a whole process."""

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

import project
from project.core.runs.folder import write_config
from project.core.settings.compose import nest

from benchmarks.timing import in_turns, python, row, spread, timed
from tests.toy import TOY

STOCK = """
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos.boring_classes import BoringDataModule, DemoModel
LightningCLI(DemoModel, BoringDataModule)
"""


def rows() -> Iterator[str]:
    run = project.fit([], TOY | {"run_dir": "one", "wandb.mode": "disabled"})
    for seed in range(200):
        copy = shutil.copytree(run, f"runs/{seed}")
        write_config(Path(copy), run.config | nest({"seed_everything": seed}))
    sides = {
        "stock": lambda: timed(lambda: python("-c", STOCK, "--help")),
        "help": lambda: timed(lambda: python("-m", "project.cli", "--help")),
        "compare": lambda: timed(lambda: python("-m", "project.cli", "compare", "runs")),
    }
    times = in_turns(sides, turns=5)
    for work, baseline, ours, limit in [
        ("`--help`, against LightningCLI", spread(times["stock"], "s"), times["help"], 0.3),
        ("`compare` of 200 runs", "", times["compare"], 2),
    ]:
        yield row(work, baseline, spread(ours, "s"), "", f"under {limit} s", statistics.median(ours) < limit)
