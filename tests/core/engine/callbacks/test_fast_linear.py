"""Linear layers through oneDNN, against torch's own. Here they are used on any x86 CPU, and at any size."""

import platform
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad

import project
from project.core.engine.callbacks import fast_linear

from tests.helpers import assert_same_run, checkpoint, interrupted_in
from tests.plain import PLAIN
from tests.toy import TOY

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="they are for x86 only")


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    made, product = [], fast_linear.product
    monkeypatch.setattr(fast_linear, "product", lambda *tensors: made.append(1) or product(*tensors))
    monkeypatch.setattr(fast_linear, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(fast_linear, "SHORTEST_SIDE", 1)
    monkeypatch.setattr(fast_linear, "FEWEST_PRODUCTS", 1)
    return made


@pytest.mark.parametrize("seed", range(30))
def test_outputs_and_two_orders_of_gradients_are_torchs(seed, calls):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    layer = nn.Linear(rng.choice([1, 7, 40]), rng.choice([1, 5, 33]), bias=rng.random() < 0.7)
    layer.weight.requires_grad_(rng.random() < 0.7)
    shape = [rng.choice([1, 3, 9]) for _ in range(rng.randrange(4))]
    x = torch.randn(layer.in_features, *shape, requires_grad=True)
    wanted = [x, *(each for each in layer.parameters() if each.requires_grad)]

    def results(forward):
        output = forward(x.movedim(0, -1)).tanh_()
        plain = torch.autograd.grad(output.sum(), wanted, retain_graph=True)
        first = torch.autograd.grad(output.square().sum(), wanted, create_graph=True)
        return output, plain, first, torch.autograd.grad(first[0].square().sum(), wanted)

    torch.testing.assert_close(results(lambda x: fast_linear.forward(layer, x)), results(layer), rtol=1e-4, atol=1e-4)
    assert calls


def autocast(forward, x):
    with torch.autocast("cpu", torch.bfloat16):
        return forward(x)


def tangent(forward, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward(forward_ad.make_dual(x, x))).tangent


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize(
    "use", [autocast, tangent, lambda forward, x: torch.func.jacrev(forward)(x), lambda forward, x: forward(x[:0])]
)
def test_what_onednn_cannot_do_is_left_to_torch(use, calls):
    layer, x = nn.Linear(4, 3), torch.randn(5, 4)
    assert torch.equal(
        use(lambda x: fast_linear.forward(layer, x), x), use(lambda x: F.linear(x, *layer.parameters()), x)
    )
    assert not calls


def test_a_task_learns_and_counts_the_same_and_resumes_exactly(calls, monkeypatch):
    whole = project.fit([], TOY)
    assert calls
    with interrupted_in(3):
        project.fit([], TOY | {"run_dir": "stopped"})
    assert_same_run(project.resume("stopped"), whole)
    monkeypatch.setattr(fast_linear, "onednn_is_faster", lambda: False)
    stock = project.fit([], TOY)
    torch.testing.assert_close(checkpoint(whole)["state_dict"], checkpoint(stock)["state_dict"])
    assert whole.summary["metrics"]["speed/total_flops"] == stock.summary["metrics"]["speed/total_flops"]


def test_the_layers_are_as_they_were_after_a_fit(calls):
    trainer, task, data = project.build([], TOY)
    trainer.fit(task, data)
    assert calls and not any("forward" in vars(layer) for layer in task.modules())


def test_a_plain_module_keeps_the_kernels_of_stock_lightning(calls):
    assert project.fit([], PLAIN).summary["status"] == "finished" and not calls
