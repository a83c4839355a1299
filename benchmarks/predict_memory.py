"""The peak memory of `predict` against the size of the weights, for runs whose checkpoints hold much more than those."""

import resource
import sys
from collections.abc import Iterator

import numpy as np

import project

from benchmarks.timing import ON_CPU, python, row

WIDTH = 2048  # 34 million parameters
RUNS = {
    "a plain run": {},
    "a run with an average": {"model.average": "project.optim.EMA"},
    "a run with an average and frozen parts": {"model.average": "project.optim.EMA", "model.freeze": 0.5},
}


def peak(name: str, width: int, settings: dict[str, object]) -> tuple[int, int]:
    """In bytes: of a process that predicts, and of the network's weights."""
    small = {"data.samples": 8, "data.held_out": 8, "data.batch_size": 8, "trainer.max_steps": 1, "run_dir": name}
    run = project.fit("deep_mlp", ON_CPU | small | settings | {"model.network.width": width})
    # Through a small process, as a child's peak begins at the size of its parent.
    relay = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    most = int(python("-c", relay, sys.executable, "-m", __name__, name).split()[-1])
    return most, sum(parameter.nbytes for parameter in run.load().parameters())


def rows() -> Iterator[str]:
    np.save("x.npy", np.zeros((8, 100), np.float32))
    base, _ = peak("tiny", 8, {})
    for number, (work, settings) in enumerate(RUNS.items()):
        most, weights = peak(f"run{number}", WIDTH, settings)
        sizes, ratio = (f"{size / 2**20:.0f} MiB" for size in (weights, most - base)), (most - base) / weights
        yield row(
            f"memory to predict, against the weights: {work}", *sizes, f"{ratio:.2f}", "at most 1.5", ratio <= 1.5
        )


if __name__ == "__main__":
    project.Run(sys.argv[1]).predict("x.npy")
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
