"""Fashion-MNIST's pictures, as an ordinary LightningDataModule that inherits nothing of this package."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from project.data.readers.idx_files import fetch_fashion_mnist, read_idx


class Clothes(LightningDataModule):
    """Without a `path` to a folder of IDX files, they are downloaded into fashion-mnist/ in the data folder."""

    def __init__(
        self, path: str | None = None, batch_size: int = 64, eval_batch_size: int = 500, num_workers: int = 0
    ) -> None:
        super().__init__()
        self.batch_size, self.eval_batch_size, self.num_workers = batch_size, eval_batch_size, num_workers
        self.download = path is None
        usual = Path(os.environ.get("PROJECT_DATA_DIR") or "data", "fashion-mnist")
        self.folder = Path(os.path.expanduser(path or usual))

    def prepare_data(self) -> None:
        if self.download:
            fetch_fashion_mnist(self.folder)

    def setup(self, stage: str) -> None:
        images = torch.tensor(read_idx(self.folder, "train-images-idx3-ubyte")).unsqueeze(1) / 127.5 - 1
        self.val, self.train = images.tensor_split([max(len(images) // 60, 1)])

    def train_dataloader(self) -> Any:
        return DataLoader(self.train, self.batch_size, shuffle=True, num_workers=self.num_workers)  # type: ignore[arg-type]

    def val_dataloader(self) -> Any:
        return DataLoader(self.val, self.eval_batch_size)  # type: ignore[arg-type]
