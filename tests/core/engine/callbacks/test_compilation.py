"""`compile`, with a backend that only counts the graphs."""

import pytest
import torch
from lightning import LightningModule
from torch import nn
from torch.utils.data import DataLoader

import project

from tests.devices import counting_graphs
from tests.helpers import assert_same_run, interrupted_in
from tests.toy import TOY

# Dynamo hides that warning of its own making, but not where warnings are errors.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not")]


class Stock(LightningModule):
    """Built-in layers alone, on batches that each have another length."""

    def __init__(self, parts: int = 1, lengths: int = 1):
        super().__init__()
        self.lengths = lengths
        self.parts = nn.ModuleList(nn.Sequential(nn.Linear(3 + i, 4 + i), nn.Tanh()) for i in range(parts))

    def training_step(self, x):
        for part in self.parts:
            x = part(x)
        return x.square().mean()

    def train_dataloader(self):
        return DataLoader([torch.ones(2, 5 + i % self.lengths, 3) for i in range(12)], batch_size=None)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Manual(Stock):
    automatic_optimization = False

    def training_step(self, x):
        self.manual_backward(super().training_step(x))
        self.optimizers().step()


class NoLayers(Stock):
    def __init__(self):
        super().__init__(parts=0)
        self.weight = nn.Parameter(torch.ones(3))

    def training_step(self, x):
        return (x @ self.weight).square().mean()


class PastTheCall(Stock):
    def training_step(self, x):
        return self.parts[0].forward(x).mean()


def settings(kind, **arguments):
    given = {f"model.{name}": value for name, value in arguments.items()}
    return {"model": f"{__name__}.{kind.__name__}", "trainer.max_epochs": 1, "compile": True} | given


@pytest.mark.parametrize(
    ("overrides", "count"),
    [(settings(Stock, parts=10), 10), (settings(Stock, lengths=12), 2), (settings(NoLayers), 1)],
    ids=["more_parts_than_recompilations", "a_length_for_each_batch", "no_layers"],
)
def test_every_part_gets_its_graph_and_trains_as_without(overrides, count):
    with counting_graphs() as graphs:
        run = project.fit([], overrides)
    assert len(graphs) == count
    assert_same_run(run, project.fit([], overrides | {"compile": False}))


def test_a_resume_goes_straight_to_the_graph_for_any_length():
    with counting_graphs(), interrupted_in(4):
        project.fit([], settings(Stock, lengths=12) | {"run_dir": "run"})
    with counting_graphs() as graphs:
        project.resume("run")
    assert len(graphs) == 1


def test_a_step_that_calls_nothing_compiled_is_refused():
    with counting_graphs(), pytest.raises(project.InputError, match="called no network"):
        project.fit([], settings(PastTheCall))


SCHEDULER = {"class_path": "GradientAccumulationScheduler", "init_args": {"scheduling": {0: 1, 1: 2}}}


@pytest.mark.parametrize(
    ("overrides", "mode"),
    [
        (settings(Stock), "reduce-overhead"),
        (settings(Manual), None),
        (settings(Stock) | {"trainer.callbacks": [SCHEDULER]}, None),
        (TOY, None),
    ],
    ids=["one_backward", "manual", "scheduled", "accumulation"],
)
def test_cuda_graphs_are_used_only_with_one_backward_pass_a_step(overrides, mode):
    with counting_graphs() as graphs:
        project.fit([], overrides | {"compile": "reduce-overhead", "trainer.max_steps": 2})
    assert graphs == [mode]
