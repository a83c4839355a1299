"""Eight small trials: `sweep --parallel 2`, against one `fit` process after another."""

from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import torch

from benchmarks.timing import python, row, timed, within

RATES = [0.0005, 0.001, 0.002, 0.003, 0.004, 0.006, 0.008, 0.01]
SMALL = ["--config", "shakespeare_fast", "--trainer.accelerator", "cpu"]


def one_by_one() -> None:
    for rate in RATES:
        python("-m", "project.cli", "fit", *SMALL, "--model.optimizer.lr", rate, "--run_dir", f"single/{rate}")


def sweep(folder: str, parallel: int) -> None:
    grid = f"model.optimizer.lr={','.join(map(str, RATES))}"
    python("-m", "project.cli", "sweep", *SMALL, "--grid", grid, "--run_dir", folder, "--parallel", parallel)


def same_weights(one: Path, other: Path) -> bool:
    a, b = (torch.load(run / "checkpoints/last.ckpt")["state_dict"] for run in (one, other))
    return all(a[name].equal(b[name]) for name in a)


def against_one_by_one() -> str:
    python("-m", "project.cli", "fit", *SMALL, "--trainer.max_steps", 1)  # fetches the text, and warms the disk's cache
    single, ours = timed(one_by_one), timed(lambda: sweep("ours", 2))
    return within("eight small trials, `--parallel 2` against a process each", [single], [ours], "s", 0.65)


def against_one_at_a_time() -> str:
    threads = str(max(1, torch.get_num_threads() // 2))
    with mock.patch.dict("os.environ", OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads):
        sweep("in_turn", 1)
    same = sum(same_weights(run, Path("in_turn", run.name)) for run in Path("ours").iterdir())
    work = "their weights, against one at a time on the same threads"
    return row(work, "", "", f"{same} identical", f"all {len(RATES)}", same == len(RATES))


def rows() -> Iterator[str]:
    yield against_one_by_one()
    yield against_one_at_a_time()
