import csv

import pytest
import torch

import project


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
    assert run.summary["final"].keys() == {"val/loss", "val/accuracy", "val/raw_loss", "val/raw_accuracy"}

    names = ["a", "'=b", "c"]  # a spreadsheet would run =b
    counts = [[str(((y == true) & (predicted == guess)).sum().item()) for guess in range(3)] for true in range(3)]
    assert read("run/test_confusion.csv")[1:] == [[name, *row] for name, row in zip(names, counts, strict=True)]
    assert float(read("run/test_per_class.csv")[1][2]) == pytest.approx((predicted[y == 0] == 0).float().mean().item())
    cli("predict", "run", "--output", "out.csv")
    assert [row[1] for row in read("out.csv")[1:]] == [names[label] for label in predicted]

    cli("test", "run", "--checkpoint", "last")
    assert trainer.test(task, data, verbose=False)[0]["test/loss"] == run.summary["metrics"]["test/loss"]
