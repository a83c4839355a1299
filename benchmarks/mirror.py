"""What `mirror` adds to a fit, to a folder and to an S3 server on loopback. It needs Linux, and two cores.

A real store works on another machine, so the server has a core of its own. The uploads share the others with training.
"""

import itertools
import os
import shutil
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter

import torch
from lightning import LightningModule, Trainer

from project.core.callback import StepCallback
from project.core.engine import fitting
from project.core.runs.mirror import Mirror
from project.core.settings.compose import compose

from benchmarks.processes import remark
from benchmarks.timing import ON_CPU, in_turns, spread, within
from tests import s3

# A checkpoint of 45 MB every six seconds or so, which is twenty times as often as by default.
WORK = {"model.network.width": 512, "model.network.blocks": 4, "data.samples": 100_000}
PLAN = {"trainer.max_steps": 120, "trainer.max_epochs": -1, "checkpoint_every": 40, "validate_every": 120}


class Clock(StepCallback):
    """From before the first upload to after the last checkpoint."""

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.began = perf_counter()

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.ended = perf_counter()


def run_on(cores: set[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)


@contextmanager
def bucket_on_its_own_core() -> Iterator[str]:
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    try:
        run_on({max(cores)})  # which the server inherits
        with s3.bucket() as bucket:
            run_on(cores - {max(cores)})
            torch.set_num_threads(min(threads, len(cores) - 1))
            yield bucket
    finally:
        run_on(cores)
        torch.set_num_threads(threads)


def rows() -> Iterator[str]:
    numbers, sizes, endings = itertools.count(), [], {}

    def train(store: str | None) -> float:
        clock, url = Clock(), store and f"{store}/{next(numbers)}"
        run = fitting.fit(compose("deep_mlp", ON_CPU | WORK | PLAN | {"mirror": url}), "run", callbacks=[clock])
        endings.setdefault(store, []).append(perf_counter() - clock.ended)
        if url and Mirror(url).read().version.step != PLAN["trainer.max_steps"]:
            raise RuntimeError(f"{url} lacks the end of the run")
        sizes.append((run / "checkpoints/last.ckpt").stat().st_size)
        shutil.rmtree(run)
        return clock.ended - clock.began

    with bucket_on_its_own_core() as bucket:
        stores = {"none": None, "a folder": Path("mirror").absolute().as_uri(), "S3": bucket}
        times = in_turns({name: partial(train, store) for name, store in stores.items()}, turns=3)
    every = statistics.median(times["none"]) * PLAN["checkpoint_every"] / PLAN["trainer.max_steps"]
    for name in ("a folder", "S3"):
        work = f"training with a mirror in {name}, {sizes[0] / 1e6:.0f} MB every {every:.0f} s, against none"
        yield within(work, times["none"], times[name], "s", at_most=1.05)
    after = ", ".join(f"{name} {spread(endings[store][1:], 's')}" for name, store in stores.items())
    yield remark("from the last step to the end of the fit", after)
