"""What the loaders of both halves need of a DataLoader's workers and of a Dataset."""

import random
import signal
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .errors import STOPPING

GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
GRACE = 120  # seconds


def outlive_signals(worker: int = 0) -> None:
    """Ctrl-C and job schedulers signal every process. Workers must outlive the step that is then finished."""
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "alarm"):  # SIGTERM is also how torch and Python end a worker that is stuck
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(GRACE))


def own_generators(dataset: Any, workers: int) -> Iterator[str]:
    """A warning for each generator in a Dataset, or in those that it wraps."""
    fields = getattr(dataset, "__dict__", {})
    harm = "repeats the same draws in every worker and epoch" if workers else "starts again on a resume"
    for name, value in fields.items():
        if isinstance(value, GENERATORS):
            yield (
                f"{type(dataset).__name__}.{name} is a generator of its own, which {harm}; "
                "draw from torch, numpy.random or random, which are seeded for each batch"
            )
        elif isinstance(value, torch.utils.data.Dataset):
            yield from own_generators(value, workers)
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        for part in dataset.datasets:
            yield from own_generators(part, workers)
