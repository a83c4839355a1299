"""The commands that must feel instant, each as a whole process."""

import json
import shutil
import statistics
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import project
from project.core.runs.folder import read_rows, write_config
from project.core.settings.compose import nest

from benchmarks.timing import in_turns, python, row, spread, timed, within
from tests.toy import TOY

STOCK = """
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos.boring_classes import BoringDataModule, DemoModel
LightningCLI(DemoModel, BoringDataModule)
"""


def rows() -> Iterator[str]:
    run = project.fit([], TOY | {"run_dir": "one", "wandb.mode": "disabled"})
    last = read_rows(run.path)[-1]
    of_training = {key: value for key, value in last.items() if not key.startswith("val/")}
    # As of 20,000 steps: a row every 50, and a validation every 1,000.
    logged = [
        (of_training if step % 1000 else last) | {"step": step, "speed/total_flops": 1e9 * step}
        for step in range(50, 20_001, 50)
    ]
    (run.path / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in logged))
    for number in range(200):
        copy = shutil.copytree(run, f"runs/{number}")
        write_config(
            Path(copy), run.config | nest({"validate_every": 1 + number // 25, "seed_everything": number % 25})
        )
    paper = [
        "--metric",
        "val/loss",
        "--metric",
        "train/loss",
        "--table",
        "results.tex",
        "--plot",
        "figure.pdf",
        "--x",
        "flops",
    ]
    sides = {
        "stock": lambda: timed(lambda: python("-c", STOCK, "--help")),
        "help": lambda: timed(lambda: python("-m", "project.cli", "--help")),
        "compare": lambda: timed(lambda: python("-m", "project.cli", "compare", "runs")),
        "paper": lambda: timed(lambda: python("-m", "project.cli", "compare", "runs", *paper)),
    }
    times = in_turns(sides, turns=5)
    for work, baseline, ours, limit in [
        ("`--help`, against LightningCLI", spread(times["stock"], "s"), times["help"], 0.3),
        ("`compare` of 200 runs", "", times["compare"], 2),
        ("the table and the figure of 200 runs of 400 rows each", "", times["paper"], 5),
    ]:
        yield row(work, baseline, spread(ours, "s"), "", f"under {limit} s", statistics.median(ours) < limit)

    with (run.path / "metrics.jsonl").open("w") as file:
        file.writelines(json.dumps(last | {"step": step}) + "\n" for step in range(200_000))
    tracemalloc.start()
    run.plot().savefig("curves.png")
    peak, size = tracemalloc.get_traced_memory()[1], (run.path / "metrics.jsonl").stat().st_size
    tracemalloc.stop()
    yield within("memory of a plot of 200,000 rows, against their file", [size], [peak], "MiB", 1)
