"""What holds for every recipe whose model is a task."""

import pkgutil
from unittest import mock

import pytest
import torch
from lightning import Callback
from torch.utils._python_dispatch import TorchDispatchMode

import project
from project.core.settings.compose import compose, recipes
from project.tasks.base import Task

from tests.helpers import small

pytestmark = pytest.mark.slow

TASKS = [name for name in recipes() if issubclass(pkgutil.resolve_name(compose(name)["model"]), Task)]
each_task = pytest.mark.parametrize("recipe", TASKS)
each_network = pytest.mark.parametrize("recipe", {compose(name)["model.network"]: name for name in TASKS}.values())


@each_network
@pytest.mark.exhaustive
def test_it_trains_in_bf16(recipe, files):
    losses = [
        project.fit(recipe, small(recipe, files) | {"trainer.precision": precision, "trainer.max_steps": 1}).summary[
            "metrics"
        ]["train/loss"]
        for precision in ("32-true", "bf16-mixed")
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


@each_network
@pytest.mark.exhaustive
def test_the_network_compiles_to_one_graph(recipe, files):
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)  # traces the backward pass too

    compile_network = torch.nn.Module.compile
    torch.compiler.reset()
    with mock.patch.object(
        torch.nn.Module,
        "compile",
        lambda net, mode, **options: compile_network(net, backend=counting, fullgraph=True, **options),
    ):
        run = project.fit(recipe, small(recipe, files, compile=True))
    assert len(graphs) == 1
    assert not any("_orig_mod" in name for name in run.load().state_dict())


class HostReads(TorchDispatchMode):
    """Notes the steps in which a value that derives from the weights or from a batch is read by the host."""

    def __init__(self):
        super().__init__()
        self.on_device, self.steps, self.step = {}, set(), 0

    def mark(self, values):
        self.on_device |= {id(t): t for t in torch.utils._pytree.tree_leaves(values) if isinstance(t, torch.Tensor)}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if any(id(arg) in self.on_device for arg in torch.utils._pytree.tree_leaves(args)):
            self.mark(result)
            if func.__name__.split(".")[0] in (
                "_local_scalar_dense",
                "nonzero",
                "is_nonzero",
                "equal",
                "masked_select",
            ):
                self.steps.add(self.step)
        return result


@each_task
@pytest.mark.exhaustive
def test_no_value_is_read_back_between_logging_steps(recipe, files, monkeypatch):
    if recipe == "text_classifier":
        pytest.skip("transformers reads the padding mask, to see whether it can drop it")
    reads = HostReads()
    for name in ("tolist", "numpy", "cpu"):  # on a CPU these never reach the dispatcher
        original = getattr(torch.Tensor, name)

        def noted(tensor, *args, original=original, **kwargs):
            reads.steps |= {reads.step} if id(tensor) in reads.on_device else set()
            return original(tensor, *args, **kwargs)

        monkeypatch.setattr(torch.Tensor, name, noted)

    class Watch(Callback):
        def on_train_batch_start(self, trainer, task, batch, batch_idx):
            reads.mark([list(task.parameters()), batch.x, batch.y])

        def on_before_backward(self, trainer, task, loss):
            reads.step = trainer.global_step + 1

    trainer, task, data = project.build(recipe, small(recipe, files) | {"trainer.max_steps": 3})
    trainer.callbacks.insert(0, Watch())
    with reads:
        trainer.fit(task, data)
    assert reads.steps == {3}
