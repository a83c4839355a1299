"""Objects in hyperparameters and in checkpoints, and `weights_only`."""

from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import nn

import project

from tests.helpers import interrupted_in
from tests.plain import PLAIN, Data, Simple

SHORT = {"trainer.max_steps": 4, "trainer.accelerator": "cpu"}
LOADED = []


class Configurable(Simple):
    def __init__(self, optimizer: OptimizerCallable = torch.optim.Adam, activation: type[nn.Module] = nn.ReLU):
        super().__init__()
        self.save_hyperparameters()
        self.backbone[2] = activation()

    def configure_optimizers(self):
        return self.hparams.optimizer(params=self.parameters())


def factory(size: int = 2) -> Simple:
    return Simple(width=2 * size)


class Normaliser:
    def __setstate__(self, state):
        LOADED.append(state)
        vars(self).update(state)


class Fitted(Simple):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["normaliser"] = Normaliser()
        checkpoint["normaliser"].mean = 3

    def on_load_checkpoint(self, checkpoint):
        self.mean = checkpoint["normaliser"].mean


class WithObject(Simple):
    def __init__(self, normaliser=None):
        super().__init__()
        self.save_hyperparameters()


def test_hparams_hold_the_objects_of_a_config_and_the_checkpoint_its_words():
    optimizer = {"model.optimizer": "torch.optim.SGD", "model.optimizer.lr": 0.3, "model.activation": "torch.nn.Tanh"}
    run = project.fit([], PLAIN | SHORT | {"model": Configurable} | optimizer)
    assert run.metrics["train/lr"].dropna().iloc[0] == pytest.approx(0.3)
    assert torch.load(run.checkpoint(), weights_only=True)["hyper_parameters"]["activation"].endswith(".Tanh")
    assert type(Configurable.load_from_checkpoint(run.checkpoint()).backbone[2]) is nn.Tanh


def test_a_factorys_arguments_are_not_the_modules_hyperparameters():
    run = project.fit([], PLAIN | SHORT | {"model": f"{__name__}.factory", "model.size": 3})
    assert run.load().hparams == Simple(width=6).hparams == Simple.load_from_checkpoint(run.checkpoint()).hparams


def test_classes_and_callables_from_python_are_kept_and_never_unpickled():
    objects = dict(model=lambda: Configurable(partial(torch.optim.SGD, lr=0.3), nn.Tanh), datamodule=Data)
    with interrupted_in(2):
        project.fit([], SHORT | {"run_dir": "run"}, **objects)
    run = project.resume("run", **objects)
    assert run.summary["step"] == 4
    loaded = Configurable.load_from_checkpoint(run.checkpoint(), weights_only=False)
    assert type(loaded.backbone[2]) is nn.Tanh and loaded.configure_optimizers().defaults["lr"] == 0.3


@pytest.mark.parametrize("weights_only", [True, False])
def test_any_other_object_is_kept_if_weights_only_is_false(weights_only):
    settings = SHORT | {"weights_only": weights_only}
    run = project.fit([], settings, model=lambda: WithObject(Normaliser()), datamodule=Data)
    loaded = WithObject.load_from_checkpoint(run.checkpoint(), weights_only=weights_only)
    assert isinstance(loaded.hparams.normaliser, Normaliser) != weights_only


@pytest.mark.slow
def test_a_checkpoint_with_an_object_opens_only_on_the_users_word(cli, capsys):
    LOADED.clear()
    settings = PLAIN | SHORT | {"model": Fitted}
    with interrupted_in(2):
        project.fit([], settings | {"run_dir": "run"})
    for words in (["resume", "run"], ["test", "run"], ["fit", "--config=run/config.yaml", "--init_from=run"]):
        message = cli(*words, status=2)
        assert "Normaliser" in message and "--weights_only false" in message and "damaged" not in message
    assert not LOADED
    assert project.Run("run").load(weights_only=False).mean == 3
    cli("test", "run", "--weights_only=false")
    cli("resume", "run", "--weights_only=false")
    assert project.Run("run").load().mean == 3
    whole = project.fit([], settings | {"weights_only": False})
    torch.testing.assert_close(whole.load("last").state_dict(), project.Run("run").load("last").state_dict())
    Path("run/checkpoints/best.ckpt").write_bytes(b"no archive")
    assert "damaged" in cli("test", "run", status=2)
