import lightning as L
import pytest
import torch
from torch.utils.data import DataLoader
from torchmetrics import SumMetric

import project

from tests.helpers import CLI, flags, run_process

VALUES = torch.tensor([2.5, 0.0, 0.25, 0.5, 0.5])


class Counting(L.LightningModule):
    """Sums up a validation in each of the usual ways."""

    def __init__(self):
        super().__init__()
        self.weight, self.total, self.outputs = torch.nn.Parameter(torch.ones(())), SumMetric(), []

    def training_step(self, batch):
        return self.weight * batch.mean()

    def validation_step(self, batch):
        self.log("val_loss", batch.mean(), sync_dist=True)
        self.log("count", float(len(batch)), sync_dist=True, reduce_fx="sum")
        self.total.update(batch)
        self.log("total", self.total)
        self.outputs.append(self.all_gather(batch).flatten())

    def on_validation_epoch_end(self):
        self.log("gathered", torch.cat(self.outputs).mean(), sync_dist=True)
        self.outputs.clear()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return DataLoader(VALUES, 2)

    val_dataloader = train_dataloader


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", pytest.param("ddp_spawn", marks=pytest.mark.exhaustive)])
def test_on_two_devices_each_sample_counts_once(strategy):
    settings = {"model": f"{__name__}.Counting", "trainer.accelerator": "cpu", "trainer.max_epochs": 2}
    settings |= {"trainer.devices": 2, "trainer.strategy": strategy, "run_dir": "run"}
    done = run_process(*CLI, "fit", *flags(settings))
    assert done.returncode == 0, done.stderr
    expected = {"val_loss": 0.75, "count": 5, "total": 3.75, "gathered": 0.75}
    assert project.Run("run").summary["final"] == pytest.approx(expected) == project.Run("run").validate()
