"""Code that says `import pytorch_lightning`."""

import sys
from pathlib import Path

import pytest

import project

from tests.helpers import assert_same_run, checkpoint, run_process, stopped_at_every_step

MODULE = """
import pytorch_lightning as pl
import torch
from pytorch_lightning import LightningDataModule
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.utilities import CombinedLoader
from torch.utils.data import DataLoader

class Halving(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        assert isinstance(trainer, pl.Trainer)
        module.layer.weight.data /= 2

class Net(pl.LightningModule):
    def __init__(self, lr: float = 0.1):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.layer, self.stop = torch.nn.Linear(1, 1), EarlyStopping("loss", patience=1, min_delta=99)

    def training_step(self, batch):
        self.log("loss", loss := self.layer(batch["x"]).square().mean(), batch_size=2)
        return loss

    def configure_callbacks(self):
        return [Halving(), self.stop]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)

class Numbers(LightningDataModule):
    def train_dataloader(self):
        return CombinedLoader({"x": DataLoader(torch.linspace(0, 1, 6)[:, None], 2)})
"""
NOTEBOOK = """
def stock():
    model = Net()
    pl.Trainer(max_epochs=9, accelerator="cpu", logger=False, enable_checkpointing=False).fit(model, Numbers())
    return model.layer.weight.item()

expected, built = stock(), Net()
import project
run = project.fit(overrides={"trainer.max_epochs": 9, "trainer.accelerator": "cpu"}, model=built, datamodule=Numbers())
assert run.summary["step"] == 6 and built.layer.weight.item() == expected == stock()
"""


def test_it_works_from_a_config():
    Path("published_code.py").write_text(MODULE)
    settings = {"model": "published_code.Net", "data": "published_code.Numbers", "trainer.accelerator": "cpu"}
    settings |= {"trainer.max_epochs": 9, "trainer.callbacks": ["pytorch_lightning.callbacks.LearningRateMonitor"]}
    whole = project.fit([], settings)
    assert checkpoint(whole)["global_step"] == 6
    assert_same_run(whole, stopped_at_every_step(settings)[0])


@pytest.mark.slow
def test_it_works_where_it_was_imported_and_used_before():
    Path("notebook.py").write_text(MODULE + NOTEBOOK)
    done = run_process(sys.executable, "notebook.py")
    assert done.returncode == 0, done.stderr
