"""Modules are built as stock LightningCLI builds them."""

import pickle
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from lightning import LightningModule
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos.boring_classes import BoringDataModule, BoringModel
from torch import nn

import project
from project.core.engine.parts import construct_model, make_data
from project.core.errors import InputError
from project.core.settings.config import resolve
from project.tasks.classifier import Classifier

from tests.helpers import flags
from tests.toy import TOY, Blobs

HERE = __name__
BORING = "lightning.pytorch.demos.boring_classes"


class Injected(LightningModule):
    def __init__(self, backbone: nn.Module, scale, rate=0.5):
        super().__init__()
        self.save_hyperparameters()
        self.backbone = backbone

    def training_step(self, batch):
        return self.backbone(batch).square().mean() * self.hparams.scale


class Informed(LightningModule):
    def __init__(self, info, width: int = 1):
        super().__init__()
        self.info = info


class Renamed(Classifier):
    def __init__(self, description, **kwargs):
        super().__init__(description, **kwargs)
        self.save_hyperparameters()


class Passing(Classifier):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


INJECTED = {
    "model": f"{HERE}.Injected",
    "model.backbone": "torch.nn.Linear",
    "model.backbone.in_features": 32,
    "model.backbone.out_features": 2,
    "model.scale": "3",
    "data": f"{BORING}.BoringDataModule",
    "optimizer": "SGD",
    "optimizer.lr": 0.1,
}


def made(settings, info=None):
    return construct_model(resolve(settings), info)


def stock(settings):
    with mock.patch.object(sys, "argv", ["main.py"]):
        return LightningCLI(args=flags(settings | {"trainer.logger": False}), run=False, seed_everything_default=0)


def test_a_module_gets_the_weights_and_hyperparameters_that_lightning_cli_gives_it():
    theirs, config = stock(INJECTED).model, resolve(INJECTED)
    torch.manual_seed(0)  # nothing of the model has been built yet
    ours = construct_model(config, None)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert (ours.hparams.scale, ours.hparams.rate) == (theirs.hparams.scale, theirs.hparams.rate) == (3, 0.5)
    assert isinstance(make_data(config), BoringDataModule)


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_is_plain_data_from_which_the_module_loads():
    trainer, module, data = project.build([], INJECTED | {"trainer.max_steps": 2})
    module = pickle.loads(pickle.dumps(module))
    trainer.fit(module, data)
    trainer.save_checkpoint("a.ckpt")
    loaded = Injected.load_from_checkpoint("a.ckpt", weights_only=True)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)


def test_a_plateau_scheduler_watches_its_metric():
    settings = INJECTED | {"lr_scheduler": "ReduceLROnPlateau", "lr_scheduler.monitor": "loss"}
    ours = made(settings).configure_optimizers()
    theirs = stock(settings).model.configure_optimizers()
    assert ours["lr_scheduler"]["monitor"] == "loss"
    assert ours["optimizer"].state_dict() == theirs["optimizer"].state_dict()
    assert ours["lr_scheduler"]["scheduler"].state_dict() == theirs["lr_scheduler"]["scheduler"].state_dict()


def test_model_and_data_may_be_absent_or_come_from_python():
    config = resolve({})
    assert (
        config["model"] is None and make_data(config) is None and config.instantiate("trainer").use_distributed_sampler
    )
    objects = {"model": BoringModel(), "data": BoringDataModule()}
    config = resolve({"optimizer": "Adam"}, objects)
    assert make_data(config) is objects["data"] and construct_model(config, None) is objects["model"]
    assert isinstance(objects["model"].configure_optimizers(), torch.optim.Adam)


def test_info_is_passed_unless_the_config_sets_it():
    info = Blobs().info
    assert made({"model": "Informed"}, info).info is info
    assert made({"model": f"{HERE}.Informed", "model.info": "set"}, info).info == "set"


@pytest.mark.parametrize("task", ["Renamed", "Passing"])
def test_a_subclass_of_a_task_may_take_info_in_its_own_way(task):
    info = Blobs().info
    assert made(TOY | {"model": f"{HERE}.{task}"}, info).info is info


def test_a_class_may_come_from_the_working_directory():
    Path("my_own_file.py").write_text("import lightning\nclass Mine(lightning.LightningModule): pass\n")
    assert type(made({"model": "my_own_file.Mine"})).__name__ == "Mine"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer.lr": -1}, "optimizer: Invalid learning rate"),
        ({"patience": 0}, "patience must be at least 1"),
        ({"monitor_mode": "up"}, "monitor_mode cannot be 'up'"),
    ],
)
def test_a_wrong_setting_is_named(change, message):
    with pytest.raises(InputError, match=message):
        made(INJECTED | change)
