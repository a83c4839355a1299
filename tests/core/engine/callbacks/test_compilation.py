"""`compile`, with a backend that only counts the graphs."""

from unittest import mock

import pytest
import torch
from lightning import LightningModule
from torch import nn
from torch.utils.data import DataLoader

import project
from project.core.engine.callbacks import fast_linear
from project.core.engine.callbacks.compilation import Compile
from project.tasks.classifier import Classifier

from tests.devices import counting_graphs
from tests.helpers import assert_same_run, checkpoint, interrupted_in, small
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
        project.fit([], overrides | {"compile": "reduce-overhead", "trainer.max_steps": 3})
    assert graphs == [mode]


MUON = {key: value for key, value in TOY.items() if not key.startswith("model.optimizer")}
MUON |= {"model.optimizer": "project.optim.Muon", "model.network.dropout": 0, "compile": True}


class Annealed(Classifier):
    def loss(self, output, y):
        return super().loss(output, y) * (1 + self.updates)


def test_a_task_has_one_graph_with_its_loss_and_one_of_its_optimizer_whatever_the_schedule_does():
    with counting_graphs() as graphs, mock.patch.object(Compile, "compile_parts", None):
        run = project.fit([], MUON)
    assert len(graphs) == 2
    with counting_graphs():
        with interrupted_in(4):
            project.fit([], MUON | {"run_dir": "stopped"})
        assert_same_run(project.resume("stopped"), run)
    eager = project.fit([], MUON | {"compile": False})
    torch.testing.assert_close(checkpoint(run)["state_dict"], checkpoint(eager)["state_dict"], atol=1e-5, rtol=0)
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_loss_of_a_subclass_may_read_what_changes():
    with counting_graphs() as graphs:
        project.fit([], TOY | {"model": f"{__name__}.Annealed", "compile": True})
    assert len(graphs) == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("recipe", ["text", "fashion_mnist", "table_classifier"])
def test_with_the_real_compiler_and_two_threads_a_run_resumes_exactly_and_counts_the_same(recipe, files, monkeypatch):
    torch.set_num_threads(2)
    monkeypatch.setattr(fast_linear, "SHORTEST_SIDE", 2)  # so that a small recipe takes the kernels of a large one
    monkeypatch.setattr(fast_linear, "FEWEST_PRODUCTS", 1)
    overrides = small(recipe, files, compile=True)
    whole, eager = project.fit(recipe, overrides), project.fit(recipe, overrides | {"compile": False})
    with interrupted_in(3):
        project.fit(recipe, overrides | {"run_dir": "stopped"})
    assert_same_run(project.resume("stopped"), whole)
    for name in ("speed/total_flops", "val/loss"):
        assert whole.summary["metrics"][name] == pytest.approx(eager.summary["metrics"][name], rel=0.01)
