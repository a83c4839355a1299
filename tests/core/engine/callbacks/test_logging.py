import statistics
import sys
import time

import pytest
from lightning import Callback

import project
from project.data.samples import Arrays
from project.tasks.classifier import Classifier

from tests.helpers import checkpoint, rows


@pytest.mark.slow
def test_a_logged_loss_is_the_mean_over_the_samples_since_the_row_before():
    each = project.fit("toy.yaml", {"trainer.log_every_n_steps": 1}).metrics.set_index("step")
    some = project.fit("toy.yaml").metrics.set_index("step")
    sizes = each["train/examples"].diff().fillna(16)
    assert list(sizes) == [16, 16, 16, 2] * 2 + [16, 16]
    assert list(some.index) == [3, 4, 5, 6, 8, 9, 10]
    totals = each["train/loss"] * sizes
    assert some["train/loss"][8] == pytest.approx(totals.loc[7:8].sum() / 18)
    assert some["train/epoch_loss"][8] == pytest.approx(totals.loc[5:8].sum() / 50)
    assert some["train/median_loss"][10] == pytest.approx(statistics.median(each["train/loss"]))
    assert some["train/epoch"][10] == 2.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ({"validate_every": 3}, [3, 6, 9, 10]),
        ({"validate_every": None}, [4, 8, 10]),
        ({"validate_every": None, "trainer.check_val_every_n_epoch": 2}, [8, 10]),
        ({"validate_every": 100, "trainer.max_time": {"microseconds": 1}}, [1]),
        ({"validate_every": 100, "trainer.max_time": {"microseconds": 1}, "trainer.min_steps": 6}, [6]),
        ({"validate_every": 100, "trainer.max_time": {"microseconds": 1}, "trainer.min_epochs": 2}, [8]),
    ],
)
def test_validation_counts_optimizer_steps_and_always_ends_the_run(overrides, steps):
    run = project.fit("toy.yaml", overrides)
    assert [row["step"] for row in rows(run) if "val/loss" in row] == steps
    assert checkpoint(run)["global_step"] == steps[-1]
    best = max((row for row in rows(run) if "val/loss" in row), key=lambda row: row["val/accuracy"])
    assert checkpoint(run, "best")["global_step"] == run.summary["best_step"] == best["step"]


def test_early_stopping_and_other_loggers_work_as_in_lightning():
    stopper = {
        "class_path": "lightning.pytorch.callbacks.EarlyStopping",
        "init_args": {"monitor": "val/loss", "min_delta": 9, "patience": 1},
    }
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": ".", "name": "csv"}}
    run = project.fit("toy.yaml", {"trainer.callbacks": [stopper], "trainer.logger": [logger], "validate_every": 3})
    assert (run.summary["status"], run.summary["step"], checkpoint(run)["global_step"]) == ("finished", 6, 6)
    assert "train/loss" in (run.path.parents[1] / "csv/version_0/metrics.csv").read_text()


def test_what_a_task_logs_itself_joins_the_steps_row(monkeypatch):
    monkeypatch.setattr(Classifier, "on_train_batch_end", lambda task, *_: task.log("mine", float(task.global_step)))
    assert {row["step"]: row["mine"] for row in rows(project.fit("toy.yaml")) if "mine" in row} == {3: 3, 6: 6, 9: 9}


def test_speed_is_reported_with_and_without_the_wait_for_data(monkeypatch):
    clock = [0.0]

    def pass_time(seconds):
        clock[0] += seconds

    class Slow(Callback):
        def on_before_backward(self, *_):
            pass_time(1)

        def on_validation_start(self, *_):
            pass_time(100)

    trainer, task, data = project.build("toy.yaml", {"run_dir": "run"})
    trainer.callbacks.append(Slow())
    gather = Arrays.gather
    monkeypatch.setattr(Arrays, "gather", lambda *args: pass_time(3) or gather(*args))
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr("project.core.engine.callbacks.throughput.perf_counter", lambda: clock[0])
    trainer.fit(task, data)
    summary = project.Run("run").summary
    assert summary["train_seconds"] == 10 * 2 * (1 + 3)
    assert summary["metrics"]["speed/samples_per_second"] == 16 / 8
    assert summary["metrics"]["speed/samples_per_second_without_data"] == 16 / 2
    assert summary["metrics"]["speed/median_step_seconds"] == 8


def test_only_logged_steps_wait_for_the_device(monkeypatch):
    calls = []
    monkeypatch.setattr("project.core.engine.callbacks.throughput.synchronize", calls.append)
    assert len(rows(project.fit("toy.yaml"))) == len(calls) == 7


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_file_plain_lines(cli, monkeypatch):
    plain = cli("fit", "--config", "toy.yaml")
    assert "\r" not in plain and "\x1b" not in plain and "steps/s" in plain and "left" in plain
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "step/s]" in cli("fit", "--config", "toy.yaml")


@pytest.mark.parametrize(("epochs", "line"), [(1, "4 steps (trainer.max_epochs 1 ends it"), (2, "5 steps, 1 x cpu")])
def test_the_header_says_when_the_epochs_end_a_run_before_its_steps(epochs, line, cli):
    assert line in cli("fit", "--config", "toy.yaml", "--trainer.max_epochs", epochs, "--trainer.max_steps", 5)
