from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from lightning import Callback
from torch import nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils.flop_counter import FlopCounterMode

import project
from project.core.engine.callbacks.flops import Counter, Flops

from tests.helpers import assert_same_run, checkpoint, crashing_in, interrupted_in, small
from tests.plain import ByHand, Data


def counted(function, *inputs):
    with Counter() as counter:
        function(*inputs).sum().backward()
    return counter.total


def by_torch(function, *inputs):
    with FlopCounterMode(display=False) as counter:
        function(*inputs).sum().backward()
    return counter.get_total_flops()


def test_the_count_is_that_of_torchs_counter():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 5))
    assert counted(network, torch.randn(2, 3, 5, 5)) == by_torch(network, torch.randn(2, 3, 5, 5)) > 0


def test_a_fused_lstm_counts_as_its_cells_do():
    lstm, cell = nn.LSTM(6, 8), nn.LSTMCell(6, 8)
    x, state = torch.randn(5, 3, 6, requires_grad=True), torch.randn(3, 8, requires_grad=True)
    assert counted(lambda: lstm(x)[0]) == 5 * by_torch(lambda: cell(x[0], (state, state))[0])


def test_fused_attention_counts_as_its_products_do():
    q = torch.randn(2, 3, 7, 8, requires_grad=True)
    plain = by_torch(lambda: (q @ q.mT).softmax(-1) @ q)
    assert counted(F.scaled_dot_product_attention, q, q, q) == plain * 7 // 6  # its backward pass scores again


@pytest.mark.filterwarnings("ignore:.*(prototype|Sparse)")
def test_sparse_and_nested_tensors_pass():
    linear = nn.Linear(4, 4)
    nested = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=torch.jagged)
    assert counted(torch.mm, torch.eye(4).to_sparse(), linear.weight) == 0
    counted(lambda: linear(nested).values())
    assert linear.bias.grad.tolist() == [5] * 4


def test_the_metric_is_the_operations_of_a_sample_times_the_samples_a_second():
    metrics = project.fit("toy.yaml").summary["metrics"]
    of_a_sample = 2 * (2 * 6 * 16 + 3 * 16 * 3)  # the inputs need no gradient
    assert metrics["speed/flops_per_second"] == pytest.approx(of_a_sample * metrics["speed/samples_per_second"])


def test_a_plain_module_has_it_too():
    run = project.fit(model=ByHand(0.0), datamodule=Data(), overrides={"trainer.max_epochs": 1})
    assert run.summary["metrics"]["speed/flops_per_second"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["text", "text_lstm", "fashion_mnist", "checkpointed_mlp", "gan"])
def test_counting_changes_no_bit_of_a_run(recipe, files):
    watched = project.fit(recipe, small(recipe, files))
    with mock.patch.object(Flops, "on_train_start", None):
        unwatched = project.fit(recipe, small(recipe, files))
    assert "speed/flops_per_second" in watched.summary["metrics"].keys() - unwatched.summary["metrics"].keys()
    assert_same_run(watched, unwatched)


class Noting(Callback):
    watched: list[int] = []

    def on_before_backward(self, trainer, *_):
        self.watched += [trainer.global_step] * is_in_torch_dispatch_mode()


@pytest.mark.slow
def test_only_the_first_step_is_watched_also_after_a_resume(monkeypatch):
    monkeypatch.setattr(Noting, "watched", [])
    with interrupted_in(3):
        project.fit("toy.yaml", {"run_dir": "run", "trainer.callbacks": [{"class_path": f"{__name__}.Noting"}]})
    assert project.resume("run").metrics["speed/flops_per_second"].iloc[-1] > 0
    assert Noting.watched == [0, 0] and checkpoint("run")["global_step"] == 10


def test_an_error_in_that_step_ends_the_watch():
    with crashing_in(1):
        project.fit("toy.yaml")
    assert not is_in_torch_dispatch_mode()
