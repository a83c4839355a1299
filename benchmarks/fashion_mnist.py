"""A step of "fashion_mnist" against a bare loop on batches made in advance; and its test accuracy for three seeds."""

import itertools
import statistics
from collections.abc import Callable, Iterator

import torch.nn.functional as F

import project
from project.cli import main
from project.optim import parameter_groups

from benchmarks.timing import ON_CPU, against_fit, row, spread, within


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
    runs = [project.fit("fashion_mnist", ON_CPU | {"seed_everything": seed}) for seed in range(3)]
    for run in runs:
        main(["test", str(run.path)])
    accuracies = [run.summary["metrics"]["test/accuracy"] for run in runs]
    mean, passes = statistics.fmean(accuracies), runs[0].summary["metrics"]["train/epoch"]
    result = (
        f"mean {mean:.4f} after {passes:.1f} passes, in {spread([run.summary['train_seconds'] for run in runs], 's')}"
    )
    target = "at least 0.930 within 6 passes"
    yield row("`fashion_mnist` test accuracy", "", spread(accuracies), result, target, mean >= 0.93 and passes <= 6)
