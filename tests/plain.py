"""Ordinary Lightning code, which inherits nothing of the package."""

import random
import signal

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities import CombinedLoader
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler, WeightedRandomSampler
from torchmetrics.classification import MulticlassAccuracy


class Points(Dataset):
    def __init__(self, size=22, noisy=False, seed=0):
        self.x = torch.randn(size, 6, generator=torch.Generator().manual_seed(seed))
        self.noisy, self.scale = noisy, 1.0

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        noise = torch.randn(6) / 9 + np.random.rand() / 9 + random.random() / 9 if self.noisy else 0
        return self.x[index] * self.scale + noise, self.x[index, :3].argmax()


class Ragged(Points):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x.repeat(1 + index % 3, 1), y


def padded(samples):
    x, y = zip(*samples, strict=True)
    return nn.utils.rnn.pad_sequence(x, batch_first=True), torch.stack(y)


class Stream(IterableDataset):
    def __init__(self, noisy):
        self.points = Points(noisy=noisy)

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        order = torch.randperm(22).tolist() if self.points.noisy else range(22)
        return (
            (self.points[index] for index in order[worker.id :: worker.num_workers])
            if worker
            else map(self.points.__getitem__, order)
        )


class Endless(IterableDataset):
    """Goes on from epoch to epoch, and knows its place."""

    def __init__(self, noisy):
        self.points, self.at = Points(noisy=noisy), 0

    def __iter__(self):
        while True:
            self.at += 1
            yield self.points[self.at * 7 % 22]

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class Rotating(Sampler):
    """Keeps count of the epochs itself, and has a generator of its own."""

    def __init__(self):
        self.epochs, self.rng = 0, np.random.default_rng(0)

    def __len__(self):
        return 4

    def __iter__(self):
        self.epochs += 1
        for size in (3, 5, 2, 4):
            yield ((self.rng.integers(22, size=size) + self.epochs) % 22).tolist()


class Batches:
    """No DataLoader at all."""

    def __init__(self, points):
        self.points = points

    def __len__(self):
        return 3

    def __iter__(self):
        return (torch.utils.data.default_collate([self.points[i] for i in range(n, 22, 3)]) for n in range(3))


class Data(L.LightningDataModule):
    def __init__(
        self,
        kind: str = "plain",
        noisy: bool = True,
        batch_size: int = 6,
        num_workers: int = 0,
        persistent: bool = False,
    ):
        super().__init__()
        self.kind, self.noisy, self.batch_size = kind, noisy, batch_size
        self.workers = dict(num_workers=num_workers, persistent_workers=persistent)

    def setup(self, stage):
        self.points = Points(noisy=self.noisy)

    def loader(self, dataset, **options):
        return DataLoader(dataset, **{"batch_size": self.batch_size} | self.workers | options)

    def train_dataloader(self):
        shuffled = self.loader(self.points, shuffle=self.noisy)
        short = self.loader(Points(9, self.noisy, seed=1), shuffle=self.noisy)
        return {
            "plain": lambda: shuffled,
            "two_val": lambda: shuffled,
            "seeded": lambda: self.loader(self.points, shuffle=True, generator=torch.Generator().manual_seed(1)),
            "weighted": lambda: self.loader(self.points, sampler=WeightedRandomSampler(range(1, 23), 20)),
            "own_sampler": lambda: DataLoader(self.points, batch_sampler=Rotating(), **self.workers),
            "ragged": lambda: self.loader(Ragged(noisy=self.noisy), shuffle=self.noisy, collate_fn=padded),
            "several": lambda: {"long": shuffled, "short": short},
            "shortest": lambda: CombinedLoader({"long": shuffled, "short": short}, "min_size"),
            "stream": lambda: self.loader(Stream(self.noisy)),
            "streams": lambda: {"long": self.loader(Stream(self.noisy)), "short": short},
            "endless": lambda: self.loader(Endless(self.noisy)),
            "growing": lambda: self.loader(Points(8 + 6 * self.trainer.current_epoch, self.noisy), shuffle=self.noisy),
            "iterable": lambda: Batches(self.points),
        }[self.kind]()

    def val_dataloader(self):
        loaders = [self.loader(Points(size, self.noisy, seed=size)) for size in (8, 11)]
        return loaders if self.kind == "two_val" else loaders[0]

    def test_dataloader(self):
        return self.loader(Points(7, seed=7))


class Model(L.LightningModule):
    def __init__(self, dropout: float = 0.2, lr: float = 0.05, scheduler: str = "none", width: int = 8):
        super().__init__()
        self.save_hyperparameters()
        self.lr, self.kind = lr, scheduler
        self.backbone = nn.Sequential(nn.Linear(6, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Linear(width, 3)
        self.accuracy, self.val_accuracy = MulticlassAccuracy(3), MulticlassAccuracy(3)
        self.seen, self.temperature, self.recent = 0, 1.0, []

    def forward(self, x):
        return self.head(self.backbone(x.sum(1) if x.ndim == 3 else x))

    def on_train_epoch_start(self):
        self.temperature *= 0.9
        if hasattr(data := self.trainer.datamodule, "points") and not data.workers["persistent_workers"]:
            data.points.scale = 1 + self.current_epoch / 4

    def loss(self, batch):
        x, y = map(torch.cat, zip(*batch.values(), strict=True)) if isinstance(batch, dict) else batch
        logits = self(x) / self.temperature
        loss = F.cross_entropy(logits, y) * (1 + 1 / (1 + self.seen))
        self.seen += len(y)
        self.recent.append(loss.detach())
        self.accuracy(logits, y)
        self.log("loss", loss, on_step=True, on_epoch=True, prog_bar=True, batch_size=len(y), sync_dist=True)
        self.log("accuracy", self.accuracy, on_step=False, on_epoch=True)
        return loss

    def training_step(self, batch, batch_idx):
        return self.loss(batch)

    def on_train_epoch_end(self):
        self.log_dict({"worst": torch.stack(self.recent).max()}, sync_dist=True)
        self.recent.clear()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        x, y = batch
        self.log("val_loss", F.cross_entropy(self(x), y), sync_dist=True)
        if not dataloader_idx:
            self.val_accuracy(self(x), y)
            self.log("val_acc", self.val_accuracy)

    def test_step(self, batch):
        self.log("test_loss", F.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam([p for p in self.parameters() if p.requires_grad], lr=self.lr)
        schedulers = torch.optim.lr_scheduler
        if self.kind == "cycle":
            cycle = schedulers.OneCycleLR(optimizer, 0.1, total_steps=self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": cycle, "interval": "step"}]
        if self.kind == "plateau":
            plateau = schedulers.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}
        if self.kind == "epoch":
            return [optimizer], [schedulers.StepLR(optimizer, 1, 0.5)]
        return optimizer


class ByHand(Model):
    """Two optimizers, the second of which steps on every other batch."""

    def __init__(self, dropout: float = 0.2):
        super().__init__(dropout)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        first, second = self.optimizers()
        first.zero_grad()
        self.manual_backward(self.loss(batch))
        first.step()
        if batch_idx % 2:
            second.step()
            second.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.Adam(self.backbone.parameters(), 0.05), torch.optim.SGD(self.head.parameters(), 0.1, 0.9)]


class StopAt(L.Callback):
    """Ctrl-C during these batches, counted through the run."""

    def __init__(self, batches: list[int]):
        self.batches = batches

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.fit_loop.total_batch_idx + 1 in self.batches and trainer.global_rank == trainer.world_size - 1:
            signal.raise_signal(signal.SIGINT)


class Simple(Model):
    """Without state in plain attributes or metrics, which a copy of the module would not follow."""

    def on_train_epoch_start(self):
        pass

    on_train_epoch_end = on_train_epoch_start

    def loss(self, batch):
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss)
        return loss


# Three epochs of four steps.
PLAIN = {
    "model": "tests.plain.Simple",
    "data": "tests.plain.Data",
    "trainer.accelerator": "cpu",
    "trainer.max_epochs": 3,
    "trainer.log_every_n_steps": 2,
}
CALM = PLAIN | {"model.dropout": 0.0, "data.noisy": False}  # nothing is random after the first weights


def stock_fit(model=None, **flags):
    """What stock Lightning makes of `CALM`."""
    L.seed_everything(0, verbose=False)
    quiet = dict(enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False, logger=False)
    usual = dict(accelerator="cpu", devices=1, max_epochs=3, log_every_n_steps=2, num_sanity_val_steps=0)
    trainer = L.Trainer(**quiet | usual | flags)
    trainer.fit(model or Simple(0.0), Data(noisy=False))
    return trainer
