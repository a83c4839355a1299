"""The corrections for GPUs and Macs, as far as a CPU or a pretend device shows them."""

import pytest
import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

import project
from project.core.engine.callbacks import devices

from tests.devices import pretend
from tests.helpers import checkpoint
from tests.toy import TOY

pytestmark = pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="this CPU is too old for half precision")
def test_fused_sgd_equals_plain_sgd_when_fp16_skips_the_first_step():
    def weights(fused):
        plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**20))
        # `deterministic` fills new memory with NaN, which would otherwise be there by chance.
        settings = TOY | {"model.optimizer.fused": fused, "trainer.deterministic": True}
        trainer, task, data = project.build([], settings)
        trainer.strategy.precision_plugin = plugin
        try:
            trainer.fit(task, data)
        finally:
            torch.use_deterministic_algorithms(False)
        assert 0 < task.updates < trainer.global_step
        return task.state_dict()

    torch.testing.assert_close(weights(fused=True), weights(fused=False), rtol=1e-3, atol=1e-4)


class LongestSum(TorchFunctionMode):
    longest = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is F.linear:
            self.longest = max(self.longest, args[0].shape[:-1].numel(), *args[1].shape)
        return function(*args, **kwargs or {})


def test_a_mac_sums_in_pieces_and_gets_the_same_weights(monkeypatch):
    monkeypatch.setattr(devices, "LONGEST_SUM", 5)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.13.0"))
    settings = TOY | {"model.network.dropout": 0.0}
    with pretend("mps"), LongestSum() as sums:
        pieced = project.fit([], settings | {"trainer.accelerator": "mps"})
    assert sums.longest == 5
    torch.testing.assert_close(checkpoint(pieced)["state_dict"], checkpoint(project.fit([], settings))["state_dict"])


class Stacked(LightningModule):
    def __init__(self, dropout: float):
        super().__init__()
        self.lstm = nn.LSTM(2, 2, num_layers=2, dropout=dropout)

    def training_step(self, x):
        return self.lstm(x)[0].sum()

    def train_dataloader(self):
        return DataLoader(torch.ones(2, 3, 2))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_the_cost_of_cudnns_dropout_is_named(dropout, capsys):
    with pretend("cuda"):
        project.fit([], {"trainer.max_steps": 1}, model=Stacked(dropout))
    assert ("cuDNN rebuilds" in capsys.readouterr().err) == bool(dropout)
