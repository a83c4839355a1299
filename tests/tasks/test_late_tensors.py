"""Networks whose tensors get their shape from a forward pass, trained with an average."""

import pytest
import torch
from torch import nn

import project

from tests.helpers import assert_same_run, checkpoint, interrupted_in
from tests.toy import TOY

pytestmark = pytest.mark.slow


class Centred(nn.Linear):
    """Its centre is None until the first batch, and its history grows with every batch."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs)
        self.register_buffer("centre", None)
        self.register_buffer("history", torch.empty(0))
        self.register_buffer("cache", torch.empty(0), persistent=False)
        self.cached = 0

    def forward(self, x):
        if len(x) > self.cached:
            self.cached, self.cache = len(x), torch.ones(len(x), 1)
        if self.training:
            self.centre = x.mean(0) if self.centre is None else self.centre
            self.history = torch.cat([self.history, x.mean()[None]])
        return super().forward(x if self.centre is None else x - self.centre) * self.cache[: len(x)]


class Lazy(nn.Sequential):
    def __init__(self, inputs: int, outputs: int):
        super().__init__(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(outputs))


class Sized(nn.Sequential):
    def __init__(self, inputs: int, outputs: int):
        super().__init__(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Linear(8, outputs))


class HalfUsed(nn.Linear):
    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs)
        self.spare = nn.LazyLinear(2)


def using(kind):
    return TOY | {"model.network": f"{__name__}.{kind.__name__}", "model.optimizer.weight_decay": 0.1}


def test_buffers_that_are_filled_or_grow_are_averaged_resumed_and_loaded():
    whole = project.fit([], using(Centred))
    weights = checkpoint(whole)["state_dict"]
    assert len(weights["averaged.history"]) > 10 and weights["averaged.history"].equal(weights["network.history"])
    assert whole.load("last").network.centre.equal(weights["network.centre"])
    with interrupted_in(7):
        project.fit([], using(Centred) | {"run_dir": "stopped"})
    assert_same_run(whole, project.resume("stopped"))


def test_lazy_layers_train_as_those_with_sizes():
    assert_same_run(project.fit([], using(Lazy)), project.fit([], using(Sized)))


def test_a_lazy_layer_that_no_call_reaches_is_refused():
    with pytest.raises(project.InputError, match="did not reach spare.weight"):
        project.build([], using(HalfUsed))
