"""A validation of "npz_classifier" with 1,000 classes against one with 10, on the same samples."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np

import project

from benchmarks.timing import in_turns, timed, within

SAMPLES, TURNS = 10_000, 15


def rows() -> Iterator[str]:
    """A turn is one step of a real fit, with the validation, tables and checkpoints that follow it."""
    x = np.random.default_rng(0).normal(size=(SAMPLES, 32))
    plan = {"trainer.max_steps": TURNS + 5, "validate_every": 1, "trainer.accelerator": "cpu"}
    times = {}
    for classes in (10, 1000):  # one after the other, as a process has one W&B run at a time
        y = np.arange(SAMPLES) % classes
        np.savez(f"{classes}.npz", x=x, y=y, x_val=x, y_val=y)
        with closing(project.train_iter("npz_classifier", plan | {"data.path": f"{classes}.npz"})) as steps:
            times |= in_turns({str(classes): partial(timed, steps.__next__)}, TURNS)
    yield within("validation with 1,000 classes, against 10", times["10"], times["1000"], "ms", 2)
