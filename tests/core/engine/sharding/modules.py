"""Ordinary Lightning code, with the habits that FSDP2 alone gets wrong, refuses or hangs on."""

import copy
from pathlib import Path

import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule
from lightning.pytorch.utilities import grad_norm
from torch import nn
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from project.core.engine.sharding.strategy import Sharded

from tests.plain import Points, Simple


class Sampler(nn.Linear):
    def forward(self, x):
        return torch.distributions.Normal(super().forward(x), 0.1)


class Positions(nn.Embedding):
    def forward(self, length):
        return self.weight[:length]


class Awkward(LightningModule):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(1.5))
        self.embedding, self.head = nn.Embedding(7, 8), nn.Linear(8, 7)
        self.head.weight = self.embedding.weight
        self.positions, self.conv = Positions(9, 8), nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last)
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)
        self.lstm, self.norm, self.sampler = nn.LSTM(8, 8, batch_first=True), nn.BatchNorm1d(6), Sampler(8, 8)
        self.blocks = nn.ModuleList(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 8)) for _ in range(2))
        self.by_hand, self.unused = nn.Linear(8, 8), nn.Linear(1, 1)
        self.teacher = copy.deepcopy(self.by_hand).requires_grad_(False)

    def forward(self, x):
        x = self.embedding((x.abs() * 3).long().clamp(max=6)) + self.positions(6)
        x = self.norm(self.lstm(checkpoint(self.attention, x, use_reentrant=False))[0])
        x = x + self.conv(x.unflatten(1, (2, 3))).mean()
        for block in (*self.blocks, self.blocks[0]):
            x = block(x * 1).add_(x)
        x = F.linear(self.sampler(x).rsample(), self.by_hand.weight.T, self.by_hand.bias) + self.teacher(x)
        return self.head(x.mean(1)) * self.scale

    def training_step(self, batch):
        penalty = sum(weight.square().mean() for weight in self.blocks.parameters())
        return F.cross_entropy(self(batch[0]), batch[1]) + penalty

    def on_before_optimizer_step(self, optimizer):
        self.log("norm", grad_norm(self, 2)["grad_2.0_norm_total"])

    def on_train_batch_end(self, *args):
        self.log("scale", self.scale.detach())
        for old, new in zip(self.teacher.parameters(), self.by_hand.parameters(), strict=True):
            old.data = 0.5 * old.data + 0.5 * new.data

    def on_train_epoch_end(self):
        with torch.no_grad():
            self.log("probe", self.sampler(torch.ones(8)).mean.sum() + self.head.weight.sum(), sync_dist=True)

    def val_dataloader(self):
        return DataLoader(Points(6 + 12 * self.global_rank), 2)

    def validation_step(self, batch):
        self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]), sync_dist=True, batch_size=2)

    def on_validation_epoch_end(self):
        self.by_hand.bias.data.mul_(0.9)
        if self.trainer.is_global_zero:
            self.log("sample", self(torch.ones(2, 6)).sum(), rank_zero_only=True)

    def on_fit_end(self):
        if self.trainer.is_global_zero and isinstance(self.trainer.strategy, Sharded):
            torch.save(nn.ModuleDict(copy.deepcopy(self._modules)), Path(self.trainer.default_root_dir, "layers.pt"))

    def train_dataloader(self):
        return DataLoader(Points(12), 3, shuffle=True)

    def configure_optimizers(self):
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.SGD(trained, 0.02, 0.9)


class ByHand(Awkward):
    """Two optimizers, the second of which has gradients pending after every other batch."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        first, second = self.optimizers()
        first.zero_grad()
        self.manual_backward(super().training_step(batch))
        self.clip_gradients(first, 1.0, "norm")
        first.step()
        if batch_idx % 2 == 0:
            second.step()
            second.zero_grad()

    def on_before_optimizer_step(self, optimizer):
        pass

    def configure_optimizers(self):
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [torch.optim.SGD(trained[:9], 0.02, 0.9), torch.optim.Adafactor(trained[9:], 1e-3, eps=(1e-3, 1e-3))]


class Faulty(Simple):
    def __init__(self, fault: str):
        super().__init__()
        self.fault, self.experts = fault, nn.ModuleList(nn.Linear(3, 3) for _ in range(2))
        self.early = list(self.parameters())
        self.table = nn.Embedding(2, 2, sparse=fault == "sparse")

    def training_step(self, batch):
        if self.fault == "routing":
            return self.experts[self.global_rank](self(batch[0])).sum()
        if self.fault == "choosing":
            return [expert(self(batch[0])) for expert in self.experts][self.global_rank].sum()
        return None if self.fault == "skipping" and self.global_rank else self.loss(batch)

    def on_train_epoch_end(self):
        if self.fault == "alone" and self.trainer.is_global_zero:
            self(torch.ones(2, 6))

    def configure_optimizers(self):
        kind = torch.optim.LBFGS if self.fault == "lbfgs" else torch.optim.SGD
        return kind(self.early if self.fault == "early" else self.parameters(), 0.1)


class HoldsItsShare(Callback):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        if isinstance(trainer.strategy, Sharded):
            for weight in (weight for weight in module.parameters() if weight.ndim):
                state = [each for each in optimizer.state.get(weight, {}).values() if each.shape == weight.shape]
                for tensor in (weight, *state, *([] if weight.grad is None else [weight.grad])):
                    assert isinstance(tensor, DTensor) and len(tensor.to_local()) <= -(
                        -len(tensor) // trainer.world_size
                    )
