"""Small models and streams of published libraries, used as their documentation uses them."""

import random
from pathlib import Path

import lightning as L
import numpy as np
import pandas
import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.plain import Points


def contrastive(noisy):
    """lightly's own LightningModule, which is one of `pytorch_lightning`."""
    from lightly.loss import NTXentLoss
    from lightly.models.modules import MoCoProjectionHead
    from lightly.models.utils import update_momentum
    from lightly.transforms import SimCLRTransform
    from lightly.utils.scheduler import CosineWarmupScheduler
    from torchvision.datasets import FakeData
    from torchvision.transforms import ToTensor

    class MoCo(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.query, self.key = (nn.Sequential(nn.Flatten(), MoCoProjectionHead(192, 16, 8)) for _ in range(2))
            self.key.requires_grad_(False)
            self.criterion = NTXentLoss(memory_bank_size=(16, 8))  # whose buffers are not persistent

        def training_step(self, batch):
            one, other = batch[0] if noisy else (batch[0], batch[0].flip(-1))
            update_momentum(self.query, self.key, 0.9)
            self.log("loss", loss := self.criterion(self.query(one), self.key(other)), batch_size=4)
            return loss

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.query.parameters(), 0.05, 0.9)
            schedule = CosineWarmupScheduler(optimizer, 2, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    images = FakeData(16, (3, 8, 8), transform=SimCLRTransform(8) if noisy else ToTensor())
    return {"model": MoCo(), "train_dataloaders": DataLoader(images, 4, shuffle=noisy)}


def linear_probe(noisy):
    from lightly.utils.benchmarking import LinearClassifier

    points = Points(16, noisy)
    model = LinearClassifier(nn.Linear(6, 6), batch_size_per_device=4, feature_dim=6, num_classes=3, topk=(1,))
    loaders = {"train_dataloaders": DataLoader(points, 4, shuffle=noisy), "val_dataloaders": DataLoader(points, 8)}
    return {"model": model, **loaders}


def forecaster(noisy, kind="TemporalFusionTransformer"):
    import pytorch_forecasting as pf

    time = np.tile(np.arange(14), 2)
    frame = pandas.DataFrame(
        {"time": time, "shop": np.repeat(["a", "b"], 14), "sales": np.sin(time) + np.arange(28) / 9}
    )
    roles = dict(time_idx="time", target="sales", group_ids=["shop"], time_varying_unknown_reals=["sales"])
    series = pf.TimeSeriesDataSet(frame, max_encoder_length=5, max_prediction_length=2, **roles)
    options = dict(hidden_size=4, dropout=0.2 if noisy else 0.0, learning_rate=0.01, log_interval=-1)
    model = getattr(pf, kind).from_dataset(series, **options)
    loaders = series.to_dataloader(True, 4, shuffle=noisy), series.to_dataloader(False, 8)
    return {"model": model, "train_dataloaders": loaders[0], "val_dataloaders": loaders[1]}


def jitter(sample):
    return {
        "x": np.asarray(sample["x"], "float32") + np.float32(random.random() + torch.rand(()).item()),
        "y": sample["y"],
    }


def point(number):
    x, y = Points(24)[number]
    return {"x": x.numpy(), "y": int(y)}


def pairs(samples):
    batch = torch.utils.data.default_collate(samples)
    return batch["x"], batch["y"]


class Streaming(L.LightningDataModule):
    def __init__(self, library: str, num_workers: int = 0):
        super().__init__()
        self.library, self.num_workers = library, num_workers

    def train_dataloader(self):
        options = dict(batch_size=4, num_workers=self.num_workers, collate_fn=pairs)
        if self.library == "litdata":
            import litdata

            stream = litdata.StreamingDataset(str(Path("chunks").absolute()), shuffle=True, transform=jitter)
            return litdata.StreamingDataLoader(stream, **options)
        import datasets
        from torchdata.stateful_dataloader import StatefulDataLoader

        stream = datasets.Dataset.from_list(list(map(point, range(24)))).to_iterable_dataset(num_shards=4)
        stream = stream.shuffle(seed=1, buffer_size=6).map(jitter)
        return (StatefulDataLoader if self.library == "datasets_in_torchdata" else DataLoader)(stream, **options)

    def val_dataloader(self):
        return DataLoader(TensorDataset(*pairs(list(map(point, range(4))))), 4)


def write_chunks():
    from litdata.streaming.cache import Cache

    cache = Cache(str(Path("chunks").absolute()), chunk_size=6)
    for number in range(24):
        cache[number] = point(number)
    cache.done()
    cache.merge()
