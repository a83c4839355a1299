import math
from unittest import mock

import lightning as L
import pytest
import torch
from lightning import Callback
from torch import nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils.data import DataLoader

import project
from project.core.engine.callbacks import flops
from project.core.engine.callbacks.flops import Tally

from tests.helpers import assert_same_run, crashing_in, interrupted_in, small

ROW = 2 * 2 * 4 * 4  # operations of a row in a layer whose input needs no gradient


class Varying(L.LightningModule):
    """Adds up its own operations by hand."""

    def __init__(self, habit: str = ""):
        super().__init__()
        self.habit, self.by_hand = habit, 0
        self.layer, self.late = nn.Linear(4, 4), nn.Linear(4, 4).requires_grad_(False)
        self.automatic_optimization = habit != "critic"

    def train_dataloader(self):
        lengths = [1 + number % 5 if self.habit == "lengths" else 3 for number in range(12)]
        return DataLoader([torch.ones(2, length, 4) for length in lengths], batch_size=None)

    def on_train_batch_start(self, batch, index):
        self.late.requires_grad_(self.habit == "unfreezes" and self.global_step >= 5)

    def loss(self, x):
        self.by_hand += x[..., 0].numel() * (ROW + ROW * (1 + self.late.weight.requires_grad) // 2)
        return (self.layer(x) + self.late(x)).square().mean()

    def training_step(self, x, index):
        if self.automatic_optimization:
            return self.loss(x[:, : 1 + (index >= 5)] if self.habit == "by values" else x)
        for _ in range(1 + (index % 4 == 3)):
            self.manual_backward(self.loss(x))
            self.optimizers().step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


def fit(habit, **overrides):
    model = Varying(habit)
    return model, project.fit(
        model=model, overrides={"trainer.max_epochs": 2, "trainer.log_every_n_steps": 2} | overrides
    )


@pytest.mark.parametrize(("habit", "accumulation"), [("", 1), ("lengths", 5), ("unfreezes", 1), ("critic", 1)])
def test_the_total_is_the_count_by_hand_though_the_batches_differ(habit, accumulation):
    model, run = fit(habit, **{"trainer.accumulate_grad_batches": accumulation})
    assert run.summary["metrics"]["speed/total_flops"] == model.by_hand


@pytest.mark.parametrize(("habit", "most"), [("by values", 500), ("lengths", 3)])
def test_a_count_that_cannot_be_kept_up_is_absent(habit, most, monkeypatch):
    monkeypatch.setattr(flops, "MOST_COUNTED", most)
    _, run = fit(habit)
    assert list(run.metrics["speed/total_flops"].notna())[:: len(run.metrics) - 1] == [True, False]
    assert not [name for name in run.summary["metrics"] if "flops" in name]


def test_the_rate_is_the_operations_of_a_sample_times_the_samples_a_second():
    summary = project.fit("toy.yaml").summary
    metrics, of_a_sample = summary["metrics"], 2 * (2 * 6 * 16 + 3 * 16 * 3)  # the inputs need no gradient
    assert metrics["speed/flops_per_second"] == pytest.approx(of_a_sample * metrics["speed/samples_per_second"])
    assert metrics["speed/total_flops"] == of_a_sample * metrics["train/examples"]
    assert metrics["speed/total_seconds"] == pytest.approx(summary["train_seconds"], rel=0.1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_all_ranks_count_also_after_a_resume_on_fewer():
    overrides = {"trainer.devices": 2, "trainer.strategy": "ddp_spawn", "trainer.accumulate_grad_batches": 1}
    project.fit("toy.yaml", overrides | {"run_dir": "run"})
    overrides = {"trainer.devices": 1, "trainer.strategy": "auto", "trainer.accumulate_grad_batches": 2}
    metrics = project.resume("run", overrides | {"trainer.max_steps": 12}).summary["metrics"]
    assert metrics["speed/total_flops"] == 2 * (2 * 6 * 16 + 3 * 16 * 3) * metrics["train/examples"]


def test_work_of_unknown_cost_ends_the_count():
    tally = Tally()
    tally.add(kind=0, steps=1, count=math.nan)
    assert math.isnan(tally.total) and not tally.wants_count(kind=1)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["text", "text_lstm", "fashion_mnist", "checkpointed_mlp", "gan"])
def test_counting_changes_no_bit_of_a_run(recipe, files):
    watched = project.fit(recipe, small(recipe, files))
    with mock.patch.object(Tally, "wants_count", lambda *_: False):
        unwatched = project.fit(recipe, small(recipe, files))
    assert "speed/flops_per_second" in watched.summary["metrics"].keys() - unwatched.summary["metrics"].keys()
    assert_same_run(watched, unwatched)


class Noting(Callback):
    watched: list[int] = []

    def on_before_backward(self, trainer, *_):
        Noting.watched += [trainer.global_step] * is_in_torch_dispatch_mode()


@pytest.mark.slow
def test_a_resumed_run_counts_the_batches_that_an_unbroken_one_does(monkeypatch):
    monkeypatch.setattr(Noting, "watched", [])
    noting = {"trainer.callbacks": [{"class_path": f"{__name__}.Noting"}]}
    total = project.fit("toy.yaml", noting).summary["metrics"]["speed/total_flops"]
    unbroken, Noting.watched = Noting.watched, []
    with interrupted_in(3):
        project.fit("toy.yaml", noting | {"run_dir": "run"})
    assert project.resume("run").summary["metrics"]["speed/total_flops"] == total
    assert Noting.watched == unbroken and unbroken == [0, 0, 3, 3]  # the first step, and the short one


def test_an_error_in_that_step_ends_the_watch():
    with crashing_in(1):
        project.fit("toy.yaml")
    assert not is_in_torch_dispatch_mode()
