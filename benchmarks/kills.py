"""Stop small versions of all recipes, and plain modules, at seeded random moments, resume them, and count those that end bit-identical.

A moment is anywhere from a command's start to its end, so it may fall into a save, a validation or another resume.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import runpy
import signal
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path

from project.core.errors import STOPPING
from project.core.runs.folder import holds_run
from project.core.settings.compose import recipes

from benchmarks.timing import row, timed
from tests import made_up
from tests.helpers import assert_same_run, flags, small
from tests.plain import PLAIN

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, *STOPPING)
PLAN = {"trainer.max_steps": 60, "validate_every": 20, "checkpoint_every": 3, "trainer.log_every_n_steps": 2}
STATEFUL = {"data": "tests.stateful.StatefulData"}
MODULES = {
    "by_hand": {"model": "tests.plain.ByHand"},
    "workers": {"model": "tests.plain.Model", "model.scheduler": "cycle", "data.num_workers": 1},
    "stream": {"model": "tests.plain.Model", "model.scheduler": "epoch", "data.kind": "streams"},
    "replay_buffer": {"model": "tests.stateful.Replaying", "trainer.callbacks": ["tests.stateful.Annealing"]},
    "own_sampler": STATEFUL | {"data.kind": "curriculum"},
    "own_generator": STATEFUL | {"data.kind": "jittered"},
    "shuffle_buffer": STATEFUL | {"data.kind": "buffered", "data.num_workers": 1},
    "torchdata": STATEFUL | {"data.kind": "torchdata_stream", "data.num_workers": 1},
    "persistent": STATEFUL
    | {"model": "tests.stateful.Scaling", "data.kind": "scaled", "data.num_workers": 1, "data.persistent": True},
}


def command(words: list[str], started: Event) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the command handles it, as a shell would see it end
    started.set()
    multiprocessing.set_start_method(None, force=True)  # else each loader's worker would import Lightning anew
    os.environ.update(PROJECT_DATA_DIR="data", WANDB_MODE="disabled")
    sys.argv[1:], sys.stdout = words, Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = Path("errors.txt").open("w", buffering=1)  # noqa: SIM115
    try:
        runpy.run_module("project.cli", run_name="__main__")
    finally:  # multiprocessing would turn a signal during its own clean-up into status 1
        for signum in STOPPING:
            signal.signal(signum, signal.SIG_IGN)


def run(words: list[str], seconds: float | None = None, signum: int = 0) -> bool:
    """Run a command in a process that has Lightning imported already. Returns whether the signal stopped it."""
    context = multiprocessing.get_context("forkserver")
    started = context.Event()
    process = context.Process(target=command, args=(words, started))
    process.start()
    started.wait(120)  # before that, multiprocessing would turn Ctrl-C into a silent status 1
    process.join(seconds)
    if process.is_alive():
        os.kill(process.pid or 0, signum)
        process.join()
    if process.exitcode not in (0, -signum, 128 + signum):
        raise RuntimeError(f"{words} ended with {process.exitcode}: {Path('errors.txt').read_text()}")
    return process.exitcode != 0


def trials(wanted: int, seed: int) -> tuple[int, int, int]:
    """Returns the number of stops, of runs that had any, and of those that ended as if they had had none."""
    os.environ["OMP_NUM_THREADS"] = "1"  # a process that has started threads cannot be forked safely
    multiprocessing.set_forkserver_preload(["project.core.engine.fitting", "project.core.runs.plots", "torch._dynamo"])
    rng, files, durations = random.Random(seed), made_up.write_all(Path.cwd()), {}
    stops = runs = identical = 0
    run(["recipes"])  # starts the server, which no duration should include
    kinds = {recipe: ["--config", recipe, *flags(small(recipe, files) | PLAN)] for recipe in recipes()}
    for name, settings in MODULES.items():
        kinds[name] = [*flags(PLAIN | {"trainer.max_epochs": -1} | settings | PLAN)]
    for number, recipe in enumerate(itertools.cycle(rng.sample(list(kinds), len(kinds)))):
        if stops >= wanted:
            break
        fit, folder = ["fit", *kinds[recipe], "--run_dir"], f"stopped/{number}"
        if recipe not in durations:
            durations[recipe] = timed(partial(run, [*fit, f"whole/{recipe}"]))
        landed = 0
        for seconds in (rng.uniform(0, durations[recipe]), rng.uniform(0, durations[recipe]), None):
            words = ["resume", folder] if holds_run(Path(folder)) else [*fit, folder]
            if not run(words, seconds, rng.choice(SIGNALS)):
                break
            landed += 1
        stops, runs = stops + landed, runs + bool(landed)
        try:
            assert_same_run(f"whole/{recipe}", folder)
            identical += bool(landed)
        except AssertionError as error:
            print(f"run {number}, of {recipe}, differs: {error}", file=sys.stderr)
    return stops, runs, identical


def rows(wanted: int = 60, seed: int = 0) -> Iterator[str]:
    stops, runs, identical = trials(wanted, seed)
    result = f"{identical} of {runs} runs bit-identical, after {stops} stops"
    yield row("runs stopped at random moments", "", "", result, "all", identical == runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--stops", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print(*rows(args.stops, args.seed))
