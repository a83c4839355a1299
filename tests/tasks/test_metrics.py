"""The metrics of classifiers and regressors against scikit-learn."""

import multiprocessing
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from sklearn import metrics as sk

import project
from project.core.batch import DataInfo
from project.tasks.classifier import Classifier
from project.tasks.regressor import Regressor

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, to save importing Lightning again")


def measured(task, output, y, rows=7):
    metrics = task.metrics()
    for first in range(0, len(y), rows):
        for metric in metrics.values():
            metric.update(output[first : first + rows], y[first : first + rows])
    results = task.results({name: metric.compute() for name, metric in metrics.items()})
    return {name: value.item() for name, value in results.items() if not isinstance(value, list)}


def classification(classes, samples=90):
    """A task, outputs with many ties, labels of which the last of several never occurs, and the right metrics."""
    generator = torch.Generator().manual_seed(classes)
    output = torch.randn(samples, classes, generator=generator).round()
    y = torch.randint(max(classes - 1, 2), (samples,), generator=generator)
    output[torch.arange(samples), y] += 1
    predicted, probabilities = output.argmax(1), output.softmax(1)
    expected = {"accuracy": sk.accuracy_score(y, predicted), "f1": sk.f1_score(y, predicted, average="macro")}
    if classes <= 100:
        labels = [1] if classes == 2 else y.unique()
        expected["auroc"] = np.mean([sk.roc_auc_score(y == label, probabilities[:, label]) for label in labels])
    info = DataInfo(1, classes, [1], "", classes=[str(label) for label in range(classes)])
    return Classifier(info, network=torch.nn.Linear), output, y, expected


def regression(outputs, mean=0.0, std=1.0):
    generator = torch.Generator().manual_seed(outputs)
    y = torch.randn(90, outputs, generator=generator) * torch.arange(1, outputs + 1)
    output = y + torch.randn(90, outputs, generator=generator)
    pair = [values.double() * std + mean for values in (y, output)]
    expected = {"rmse": sk.root_mean_squared_error(*pair), "mae": sk.mean_absolute_error(*pair)}
    info = DataInfo(1, outputs, [1], "", preprocessing={"target": {"mean": mean, "std": std}})
    return Regressor(info, network=torch.nn.Linear), output, y, expected | {"r2": sk.r2_score(*pair)}


CASES = [
    *((classification, classes) for classes in (2, 5, 100, 101)),
    (regression, 3),
    (regression, 1, 1e6, 2.0),  # a sum of squares about zero would cancel
    (regression, 1, 0.0, 1e-6),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].__name__}{case[1:]}")
def test_they_equal_scikit_learn(case):
    task, output, y, expected = case[0](*case[1:])
    assert measured(task, output, y) == pytest.approx(expected, rel=1e-6)


def test_what_is_not_defined_is_left_out():
    task, output, y, _ = classification(2)
    assert measured(task, output, torch.zeros_like(y)).keys() == {"accuracy", "f1"}
    task, output, y, _ = regression(1)
    assert measured(task, output[:1], y[:1]).keys() == {"rmse", "mae"}
    assert measured(task, output.repeat(1, 2), y) == {}
    constant = torch.full_like(y, 0.1)
    assert [measured(task, guess, constant)["r2"] for guess in (constant, output)] == [1, 0]


def forked(function, count):
    children = [multiprocessing.get_context("fork").Process(target=function, args=(n,)) for n in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
        child.kill()
    return [child.exitcode for child in children]


@pytest.mark.slow
@on_linux
def test_they_are_exact_over_unequal_ranks_one_of_which_has_no_samples():
    def rank(number):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", Path("store").absolute().as_uri(), world_size=3, rank=number)
        share = [slice(0, 0), slice(0, 25), slice(25, None)][number]
        for make, *arguments in CASES:
            task, output, y, expected = make(*arguments)
            with pytest.warns(match="before the ``update``") if number == 0 else nullcontext():
                assert measured(task, output[share], y[share]) == pytest.approx(expected, rel=1e-6)
        torch.distributed.barrier()

    assert forked(rank, 3) == [0, 0, 0]


@on_linux
def test_twenty_thousand_classes_are_validated_in_little_memory():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(500, 4)), rng.integers(20_000, size=500)
    np.savez("many.npz", x=x, y=y, x_val=x, y_val=y)
    overrides = {"data": "project.data.npz.Npz", "data.path": "many.npz", "data.classes": 20_000, "run_dir": "run"}
    trainer, task, data = project.build("toy.yaml", overrides)

    def validate(_):
        import resource

        cap = psutil.Process().memory_info().vms + 2**28  # a confusion matrix would take 3 GB
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        assert "val/f1" in trainer.validate(task, data, verbose=False)[0]

    assert forked(validate, 1) == [0]
