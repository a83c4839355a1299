"""What every data module shares: loading once, and a loader for each split."""

import copy
import inspect
import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from lightning import LightningDataModule

from ..batch import DataInfo
from ..engine.internals import Trainer, batches_done
from ..errors import InputError, at_least
from ..protocols import DataContext
from ..runs.folder import RunFolder
from .loader import Loader, MicroBatches, Source


class DataModule(LightningDataModule):
    """Start from `SampleData` or `TokenData`. A constructor only keeps its settings: `load` opens the files.

    Args:
        batch_size: Rows for each device and micro-batch.
        eval_batch_size: Rows of an evaluation batch, over all devices. By default, `batch_size` on each.
        num_workers: Processes that make batches. Arrays and tapes are faster without.
        pin_memory: Takes effect on CUDA only.
        persistent_workers: Takes effect with workers only, as does `prefetch_factor`.
        on_device: Keep arrays in the GPU's memory, where no workers are used.
    """

    folds: int | None = None
    fold = 0
    prediction_column: str | None = None
    not_state = ("_loaders", "context", "notes")  # so no checkpoint holds them

    def __init__(
        self,
        batch_size: int = 64,
        eval_batch_size: int | None = None,
        num_workers: int = 0,
        pin_memory: bool = True,
        persistent_workers: bool = False,
        prefetch_factor: int = 2,
        on_device: bool = False,
    ) -> None:
        super().__init__()
        at_least(1, batch_size=batch_size, eval_batch_size=eval_batch_size, prefetch_factor=prefetch_factor)
        at_least(0, num_workers=num_workers)
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size
        self.num_workers, self.persistent_workers = num_workers, persistent_workers
        self.prefetch_factor, self.pin_memory, self.on_device = prefetch_factor, pin_memory, on_device
        self.path: str | None = None  # where the data was found
        self.context, self.seed = DataContext(), 0  # the run's
        self.home = Path(
            os.path.expanduser(os.environ.get("PROJECT_DATA_DIR") or "data")
        ).absolute()  # downloads and caches
        self.divided: dict[str, np.ndarray] = {}
        self.notes: list[str] = []  # what `load` wants the user to know; a fit prints them
        self._loaders: list[Loader] = []

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        """Describe the data, and open its `train` split and, where they exist, `val` and `test`."""
        raise NotImplementedError

    def source(self, split: str, rows: int, device: torch.device) -> Source:
        """The global batches of a split, of `rows` rows each."""
        raise NotImplementedError

    # What the core asks of it: see `Described` in protocols.py

    def join_run(self, context: DataContext) -> None:
        self.context, self.seed = context, context.seed
        if context.home and context.home.is_dir():
            self.home = context.home

    def store(self, folder: Path) -> None:
        """Most data has nothing to store beside `info`."""

    def sample_ids(self, split: str) -> dict[str, Any]:
        return {}

    def steps_per_epoch(self, global_batch_size: int) -> int:
        return len(self.source("train", global_batch_size, torch.device("cpu")))

    def why_fixed(self, key: str) -> str | None:
        free = {*inspect.signature(DataModule.__init__).parameters, "path"}
        return None if key.removeprefix("data.") in free else "the run's position in its data would be lost"

    def difference_from(self, trained: DataInfo) -> str | None:
        names = ("vocabulary", "classes", "inputs", "outputs")
        return next((name for name in names if getattr(self.info, name) != getattr(trained, name)), None)

    # Loading

    @cached_property
    def _loaded(self) -> tuple[DataInfo, dict[str, Any]]:
        try:
            info, splits = self.load()
        except MemoryError:
            raise InputError(
                f"out of memory while loading {self.path or 'the data'}; use a part of it, or a larger machine"
            ) from None
        if self.inherited:
            info.architecture = self.inherited.architecture
        return info, splits

    @property
    def inherited(self) -> DataInfo | None:
        """Of the weights in use, this run's or its parent's. `load` must keep their preprocessing."""
        return self.context.stored or self.context.parent

    def as_trained(self) -> Self:
        """A copy that has loaded the run's own data, for weights that have no list of their samples beside them."""
        folder, stored = self.context.weights_from, self.context.stored
        own = RunFolder(folder).config["data"]["init_args"].get("path") if folder else self.path
        for path in dict.fromkeys([own, self.path]):  # it may have moved
            trained = copy.copy(self)
            vars(trained).update(path=path, notes=[], context=replace(self.context, evaluating=False))
            with suppress(InputError):
                if stored and trained.load()[0].fingerprint == stored.fingerprint:
                    return trained
        raise InputError(
            f"the weights have no list of what they were trained on, and the data {own} has changed since the run "
            "began, or is not theirs; restore it, and use the checkpoint in its run folder"
        )

    @property
    def pretrained(self) -> str | None:
        """The published model that the network starts from, whose tokenizer or image size the data then takes."""
        return self.context.pretrained

    @property
    def info(self) -> DataInfo:
        return self._loaded[0]

    @property
    def splits(self) -> dict[str, Any]:
        return self._loaded[1]

    def loader(self, split: str) -> Loader:
        if split not in self.splits:
            raise InputError(f"this data has no {split} split, only {' and '.join(self.splits)}")
        trainer, training = self.trainer, split == "train"
        rank, world = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        accumulation = trainer.accumulate_grad_batches if trainer and training else 1
        device = trainer.strategy.root_device if trainer else torch.device("cpu")
        rows = self.batch_size * world * accumulation
        if self.eval_batch_size and not training:
            rows = self.eval_batch_size
        source = self.source(split, rows, device if self.on_device else torch.device("cpu"))
        loader = Loader(
            MicroBatches(source, rank, world, accumulation),
            position=self._position if trainer and training else None,
            pin_memory=self.pin_memory and device.type == "cuda",
            num_workers=0 if getattr(source, "device", None) else self.num_workers,
            persistent_workers=self.persistent_workers,
            prefetch_factor=self.prefetch_factor,
        )
        self._loaders.append(loader)
        return loader

    def _position(self) -> tuple[int, int]:
        trainer = cast(Trainer, self.trainer)
        return 0 if trainer.overfit_batches else trainer.current_epoch, batches_done(trainer)

    def train_dataloader(self) -> Loader:
        return self.loader("train")

    def val_dataloader(self) -> Loader:
        return self.loader("val")

    def test_dataloader(self) -> Loader:
        return self.loader("test")

    def predict_dataloader(self) -> Loader:
        return self.loader("test" if "test" in self.splits else "val")

    def teardown(self, stage: str) -> None:
        while self._loaders:
            self._loaders.pop().stop_workers()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("any")
