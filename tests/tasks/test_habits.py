"""What people do to a LightningModule, done to a task."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning import Callback, Trainer
from torch import nn

import project
from project.optim import parameter_groups
from project.tasks.classifier import Classifier

from tests.helpers import assert_same_run, checkpoint, rows, stopped_at_every_step
from tests.toy import TOY, Net

pytestmark = pytest.mark.slow


class Tempered(Classifier):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.temperature = nn.Parameter(torch.ones(()))

    def loss(self, output, y):
        return super().loss(output / self.temperature, y)


class Bare(Classifier):
    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch.x), batch.y)


class Heedless(Classifier):
    """No override calls `super()`."""

    def on_save_checkpoint(self, checkpoint):
        checkpoint["mine"] = np.arange(3)

    def on_load_checkpoint(self, checkpoint):
        assert checkpoint["mine"].tolist() == [0, 1, 2]

    def optimizer_step(self, epoch, batch_idx, optimizer, optimizer_closure):
        optimizer.step(optimizer_closure)

    def configure_callbacks(self):
        return []

    def nothing(self, *args, **kwargs):
        pass

    setup = on_fit_start = on_train_start = on_train_batch_start = on_before_optimizer_step = nothing
    on_train_batch_end = on_validation_epoch_start = on_validation_epoch_end = on_train_epoch_end = nothing


class Logging(Classifier):
    def validation_step(self, batch, batch_idx):
        self.log("val/width", batch.x.size(1), batch_size=len(batch))
        super().validation_step(batch, batch_idx)

    def loss(self, output, y):
        if not self.training:
            self.log("val/size", output.abs().mean(), batch_size=len(y))
        return super().loss(output, y)

    def results(self, values):
        return {"loss": float(values["loss"]), "accuracy": float(values["accuracy"])}


class Counting(torch.optim.SGD):
    """Keeps its state in `param_groups`, as schedule-free optimizers do."""

    def step(self, closure=None):
        for group in self.param_groups:
            group["k"] = group.get("k", 0) + 1
            group["momentum"] = 1 / (1 + group["k"])
        return super().step(closure)


class OwnOptimizer(Classifier):
    def configure_optimizers(self):
        optimizer = Counting(self.network.parameters(), 0.1)
        return [optimizer], [{"scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5), "interval": "step"}]


def as_task(kind):
    return TOY | {"model": f"{__name__}.{kind.__name__}"}


class OwnNames(Heedless):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.lr, self.backbone = 7.0, self.network


@pytest.mark.filterwarnings("ignore:.*(smaller than the logging|LeafSpec)")
def test_a_stock_trainer_gets_the_tasks_callbacks_whatever_the_task_overrides():
    _, task, data = project.build([], as_task(OwnNames))
    before = task.averaged[0].weight.clone()
    trainer = Trainer(accelerator="cpu", max_steps=3, logger=False, enable_checkpointing=False)
    trainer.fit(task, data)
    assert task.updates == 3 and not task.averaged[0].weight.equal(before)
    assert trainer.test(task, data, verbose=False)[0].keys() >= {"test/accuracy", "test/raw_accuracy"}
    assert (task.lr, task.backbone, trainer.optimizers[0].param_groups[0]["initial_lr"]) == (7.0, task.network, 0.1)


def test_a_tasks_own_parameter_is_trained():
    assert checkpoint(project.fit([], as_task(Tempered)))["state_dict"]["temperature"] != 1


def test_a_bare_loss_is_weighted_like_any_other():
    assert_same_run(project.fit([], as_task(Bare)), project.fit([], TOY))


def test_hooks_without_super_break_neither_weighting_nor_metrics_nor_resume():
    assert_same_run(stopped_at_every_step(as_task(Heedless))[0], project.fit([], TOY))


@pytest.mark.parametrize(
    "settings",
    [as_task(OwnOptimizer), TOY | {"model.optimizer": f"{__name__}.Counting"}],
    ids=["own_scheduler", "state_in_groups"],
)
def test_an_optimizer_and_a_scheduler_go_on_where_they_were(settings):
    whole = project.fit([], settings)
    assert_same_run(whole, stopped_at_every_step(settings)[0])
    assert checkpoint("stopped")["optimizer_states"][0]["param_groups"][0]["k"] == 10


def test_what_is_logged_in_validation_keeps_the_two_sets_of_weights_apart(cli):
    trainer, task, data = project.build([], as_task(Logging) | {"run_dir": "run", "data.eval_batch_size": 8})
    trainer.fit(task, data)
    final, x = project.Run("run").summary["final"], data.splits["val"].x
    for name, network in (("val/size", task.averaged), ("val/raw_size", task.network)):
        assert final[name] == pytest.approx(network.eval()(x).abs().mean().item())
    assert "test/width" in cli("test", "run")  # the overridden `validation_step`


def test_a_callback_and_the_log_see_the_gradient_of_the_mean_over_the_whole_batch():
    class Norms(Callback):
        def on_before_optimizer_step(self, trainer, task, optimizer):
            seen.append(float(torch.nn.utils.get_total_norm([p.grad for p in task.network.parameters()])))
            twin, source = copy.deepcopy(task.network), data.source("train", 16, task.device)
            x, y = source.take(trainer.global_step, slice(0, source.size(trainer.global_step)))
            gradients = torch.autograd.grad(F.cross_entropy(twin(x), y), list(twin.parameters()))
            expected.append(float(torch.nn.utils.get_total_norm(gradients)))

    seen, expected = [], []
    settings = {"model.network.dropout": 0, "trainer.log_every_n_steps": 1, "trainer.gradient_clip_val": 0.01}
    trainer, task, data = project.build([], TOY | settings | {"run_dir": "run"})
    trainer.callbacks.insert(0, Norms())
    trainer.fit(task, data)
    assert seen == pytest.approx(expected, rel=1e-5) == [row["train/grad_norm"] for row in rows("run")]


def test_a_network_that_arrives_in_eval_mode_trains_in_training_mode():
    torch.manual_seed(0)
    network = Net(6, 3)
    twin = copy.deepcopy(network).eval()
    assert_same_run(project.fit([], TOY, network=network), project.fit([], TOY, network=twin))


@pytest.mark.parametrize("head_first", [False, True])
def test_tied_embeddings_are_no_hidden_matrix(head_first):
    layers = {"embed": nn.Embedding(9, 4), "hidden": nn.Linear(4, 4), "head": nn.Linear(4, 9, bias=False)}
    layers["head"].weight = layers["embed"].weight
    network = nn.ModuleDict(reversed(layers.items()) if head_first else layers)
    groups = {group["name"]: set(group["params"]) for group in parameter_groups(network)}
    assert groups["hidden"] == {network.hidden.weight} and groups["ends"] == {network.embed.weight}


def test_the_average_moves_under_true_bf16():
    slow = {"model.average.decay": 0.999, "model.average.warmup": 0, "trainer.precision": "bf16-true"}
    settings = TOY | slow | {"trainer.max_steps": 60, "validate_every": 60}
    trainer, task, data = project.build([], settings | {"run_dir": "run"})
    first = task.network[0].weight.detach().bfloat16().double()
    exact = first.clone()

    class Follow(Callback):
        def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
            if batch_idx % 2:
                exact.lerp_(task.network[0].weight.detach().double(), 0.001)

    trainer.callbacks.append(Follow())
    trainer.fit(task, data)
    assert not task.averaged[0].weight.double().equal(first)
    torch.testing.assert_close(task.averaged[0].weight, exact.bfloat16())
    short = {"trainer.max_steps": 4}
    assert_same_run(project.fit([], settings | short), stopped_at_every_step(settings | short)[0])
