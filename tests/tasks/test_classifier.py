import copy
import csv

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.utils.class_weight import compute_class_weight

import project
from project.core.batch import DataInfo
from project.tasks.classifier import Classifier

pytestmark = pytest.mark.slow


def read(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("command", ["validate", "test", "predict"])
def test_a_split_that_the_data_lacks_is_named(command, refused):
    assert "split, only train" in refused(command, project.fit("toy.yaml", {"data.held_out": 0}).path)


def test_every_command_means_the_averaged_weights_of_the_best_step(cli):
    overrides = {
        "run_dir": "run",
        "model.average.warmup": 0,
        "model.average.decay": 0.97,
        "data.held_out": 300,
        "model.label_smoothing": 0.1,
    }
    trainer, task, data = project.build("toy.yaml", overrides)
    trainer.fit(task, data)
    run, (x, y) = project.Run("run"), data.splits["test"].gather(torch.arange(300))
    logits = run.load()(x)
    predicted = logits.argmax(1)
    cli("test", "run")
    metrics = run.summary["metrics"]
    assert (
        metrics["test/accuracy"] == pytest.approx((predicted == y).sum().item() / 300) != metrics["test/raw_accuracy"]
    )
    assert metrics["test/loss"] == pytest.approx(torch.nn.functional.cross_entropy(logits, y).item())
    assert run.summary["final"].keys() == {
        f"val/{weights}{name}" for weights in ("", "raw_") for name in ("loss", "accuracy", "f1", "auroc")
    }

    names = ["a", "'=b", "c"]  # a spreadsheet would run =b
    counts = [[str(((y == true) & (predicted == guess)).sum().item()) for guess in range(3)] for true in range(3)]
    assert read("run/test_confusion.csv")[1:] == [[name, *row] for name, row in zip(names, counts, strict=True)]
    assert float(read("run/test_per_class.csv")[1][2]) == pytest.approx((predicted[y == 0] == 0).float().mean().item())
    cli("predict", "run", "--output", "out.csv")
    assert [row[1] for row in read("out.csv")[1:]] == [names[label] for label in predicted]

    cli("test", "run", "--checkpoint", "last")
    assert trainer.test(task, data, verbose=False)[0]["test/loss"] == run.summary["metrics"]["test/loss"]


@pytest.mark.parametrize(("weights", "batch_size", "accumulation"), [("balanced", 16, 1), ([0.1, 0.02, 0.5], 4, 4)])
def test_weighted_losses_equal_a_plain_loop_however_the_batches_are_cut(weights, batch_size, accumulation):
    overrides = {
        "run_dir": "run",
        "model.class_weights": weights,
        "model.label_smoothing": 0.1,
        "model.network.dropout": 0,
        "model.schedule": None,
        "model.average": None,
        "data.batch_size": batch_size,
        "trainer.accumulate_grad_batches": accumulation,
        "trainer.log_every_n_steps": 1,
    }
    trainer, task, data = project.build("toy.yaml", overrides)
    network = copy.deepcopy(task.network)
    trainer.fit(task, data)

    if weights == "balanced":
        weights = compute_class_weight("balanced", classes=np.arange(3), y=data.splits["train"].y.numpy())
    weights, losses = torch.tensor(weights, dtype=torch.float32), []
    optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9)
    source = data.source("train", 16, torch.device("cpu"))
    for step in range(10):
        x, y = source.take(step, slice(0, source.size(step)))
        optimizer.zero_grad()
        (loss := F.cross_entropy(network(x), y, weights, label_smoothing=0.1)).backward()
        optimizer.step()
        losses.append(loss.item())
    run, val = project.Run("run"), data.splits["val"]
    assert list(run.metrics["train/loss"]) == pytest.approx(losses, rel=1e-4)
    expected = F.cross_entropy(network(val.x), val.y, weights).item()
    assert run.summary["final"]["val/loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("weights", ["[1,2]", "[1,0,2]", "[1,-1,2]"])
def test_class_weights_must_be_one_positive_number_a_class(weights, refused):
    assert "each of the 3 classes: a, =b, c" in refused("fit", "--config=toy.yaml", "--model.class_weights", weights)


def test_each_member_of_an_ensemble_has_its_own_loss():
    task = Classifier(DataInfo(2, 3, [2], "", classes=list("abc")), network=torch.nn.Linear)
    members, y = torch.randn(4, 5, 3), torch.tensor([0, 2, 1, 1, 0])
    torch.testing.assert_close(task.loss(members, y), sum(F.cross_entropy(member, y) for member in members) / 4)
