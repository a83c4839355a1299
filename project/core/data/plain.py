"""Data sets for a plain LightningModule, which expects the batches of an ordinary DataLoader."""

from functools import partial
from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..errors import at_least


class PlainDatasets(LightningDataModule):
    """What `model=` with `dataset=` trains on. The training set is shuffled, and predictions are for the test set,
    or else for the validation set."""

    def __init__(
        self,
        train: Dataset | None = None,
        val: Dataset | None = None,
        test: Dataset | None = None,
        batch_size: int = 64,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        at_least(1, batch_size=batch_size)
        at_least(0, num_workers=num_workers)
        self.batch_size, self.num_workers = batch_size, num_workers
        self.datasets = {"train": train, "val": val, "test": test, "predict": val if test is None else test}
        for split, dataset in self.datasets.items():
            if dataset is not None:  # Lightning asks which hooks exist
                setattr(self, f"{split}_dataloader", partial(self.loader, split))

    def loader(self, split: str) -> DataLoader[Any]:
        dataset: Any = self.datasets[split]
        shuffle = split == "train" and not isinstance(dataset, IterableDataset)
        return DataLoader(dataset, batch_size=self.batch_size, shuffle=shuffle, num_workers=self.num_workers)
