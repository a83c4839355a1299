"""A step of "fashion_mnist" against a bare loop on batches made in advance."""

import itertools
from collections.abc import Callable, Iterator

import torch.nn.functional as F

import project
from project.optim import parameter_groups

from benchmarks.timing import against_fit, within


def bare_loop() -> Callable[[], object]:
    """The same network and optimizer, with no augmentation, schedule, average or logging."""
    _, task, data = project.build("fashion_mnist")
    batches = itertools.cycle([(task.normalise(x), y) for x, y in itertools.islice(data.loader("train"), 50)])
    optimizer = task.make_optimizer(parameter_groups(task.network))

    def step() -> None:
        x, y = next(batches)
        optimizer.zero_grad()
        F.cross_entropy(task.network(x), y, label_smoothing=task.label_smoothing).backward()
        optimizer.step()

    return step


def rows() -> Iterator[str]:
    times = against_fit("fashion_mnist", {"bare": bare_loop()}, steps=10, turns=30)
    yield within("`fashion_mnist` step, against a bare loop", times["bare"], times["ours"], "ms", 1.1)
