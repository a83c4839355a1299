"""Any torch `Dataset`. It is read sample by sample, so this is the one source that gains from `num_workers`."""

from dataclasses import dataclass
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, default_collate

from project.batch import DataInfo, reseed
from project.data.samples import SampleData, usual_type
from project.data.storage import digest
from project.errors import InputError

__all__ = ["Datasets"]


@dataclass
class Collated:
    dataset: Any
    split: str
    classes: int | None = None
    double: bool = False  # set by the data module

    def __len__(self) -> int:
        return len(self.dataset)

    def gather(self, indices: Tensor, key: tuple[int, int, int]) -> tuple[Any, Any]:
        seed, step, first = key
        samples = []
        for row, index in enumerate(indices.tolist(), first):
            reseed("sample", seed, step, row)  # random transforms then repeat, in any worker and after a resume
            samples.append(self.dataset[index])
        try:
            batch = apply_to_collection(default_collate(samples), Tensor, usual_type, self.double)
            x, y = batch if isinstance(batch, list | tuple) else (dict(batch), None)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"the {self.split} samples must be (x, y) pairs or dicts of tensors of one shape: {error}"
            ) from error
        for name, part in (("input", x), ("target", y)):
            if isinstance(part, Tensor) and part.is_floating_point():
                self.refuse(indices, ~part.isfinite(), f"a NaN or an infinity in its {name}")
        if self.classes and y is not None:
            self.refuse(indices, (y < 0) | (y >= self.classes), f"a label out of the range 0 to {self.classes - 1}")
            y = y.long()
        return x, y

    def refuse(self, indices: Tensor, wrong: Tensor, fault: str) -> None:
        if wrong.any():
            raise InputError(
                f"{self.split} sample {indices[wrong.nonzero()[0, 0]]} has {fault}; mend it or leave it out"
            )


class Datasets(SampleData):
    """Map-style data sets of (x, y) pairs, or of dicts for a model that computes its own loss.

    Args:
        classes: The classes' names, or their number. By default, where targets are single integers, the training
            set's `classes` attribute, or else one pass over it, tells.
    """

    def __init__(
        self,
        train: Dataset | None = None,
        val: Dataset | None = None,
        test: Dataset | None = None,
        classes: int | list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.datasets: dict[str, Any] = {"train": train, "val": val, "test": test}
        self.classes = classes

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        if (train := self.datasets["train"]) is None:
            raise InputError("no data set; set data.train, or, if it was given in Python, pass `dataset=` again")
        splits = {name: Collated(dataset, name) for name, dataset in self.datasets.items() if dataset is not None}
        for name, table in splits.items():
            if isinstance(table.dataset, IterableDataset) or not hasattr(table.dataset, "__len__") or not len(table):
                raise InputError(
                    f"the {name} data set needs indexing and a length above 0, which exact resume rests on"
                )
        # A data set may be large and slow, so its fingerprint covers its length and 16 samples.
        probes = [table.gather(torch.arange(16) * len(table) // 16, (0, 0, 0)) for table in splits.values()]
        x, y = probes[0]
        known = self.classes
        if known is None and isinstance(y, Tensor) and y.ndim == 1 and not y.is_floating_point():
            known = getattr(train, "classes", None) or 1 + max(int(train[i][1]) for i in range(len(train)))
        classes = [str(name) for name in (range(known) if isinstance(known, int) else known or [])] or None
        for table in splits.values():
            table.classes = len(classes) if classes else None
        shape = list(x.shape[1:]) if isinstance(x, Tensor) else []
        outputs = len(classes) if classes else y[0].numel() if isinstance(y, Tensor) else 2
        sizes = {name: len(table) for name, table in splits.items()}
        fingerprint = digest(sizes, apply_to_collection(probes, Tensor, lambda t: t.cpu().double().numpy()))
        return DataInfo(shape[0] if shape else 1, outputs, shape, fingerprint, sizes, classes), splits
