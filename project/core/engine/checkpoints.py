"""Writes `last.ckpt` and `best.ckpt`, between steps only. `ModelCheckpoint` can save inside an accumulation window."""

import shutil
import time
from pathlib import Path
from typing import Any

from lightning import LightningModule

from ..errors import NotFinite
from ..runs.files import atomic
from .callbacks.record import Record
from .callbacks.steps import Steps
from .checkpoint_io import load
from .internals import Trainer

SECONDS = 120  # between two checkpoints, unless `checkpoint_every` is set


class Checkpoints:
    def __init__(self, steps: Steps, record: Record, every: int | None, enabled: bool, weights_only: bool) -> None:
        self.steps, self.record, self.every, self.enabled = steps, record, every, enabled
        self.trusted = not weights_only  # whether `last.ckpt` may be unpickled, as it may once this fit has written it

    @property
    def last(self) -> Path:
        return self.record.path / "checkpoints" / "last.ckpt"

    def start(self) -> None:
        self.saved_at = time.monotonic()

    def due(self, trainer: Trainer) -> bool:
        if self.every:
            return self.steps.passed(self.every)
        return bool(trainer.all_reduce_max(time.monotonic() - self.saved_at > SECONDS))

    def save(self, trainer: Trainer, resume_state: dict[str, Any], best: bool = False) -> None:
        """Every rank must call this. Until a validation has picked one, the best is the last."""
        module = trainer.lightning_module
        finite = all(parameter.isfinite().all() for parameter in module.parameters() if parameter.requires_grad)
        if trainer.all_reduce_max(not finite):
            raise NotFinite(f"the weights after step {trainer.global_step} are not finite", trainer.global_step)
        trainer.save_with(self.last, {"resume": resume_state} if resume_state else {})
        self.saved_at, self.trusted = time.monotonic(), True
        if best or self.record.results["best_step"] is None:
            self.keep_as_best(trainer)
        self.record.summarise(trainer, module)
        if self.record.uploader:
            self.record.uploader.update(trainer.global_step)

    def keep_as_best(self, trainer: Trainer) -> None:
        if trainer.is_global_zero and self.last.exists():
            with atomic(self.last.with_name("best.ckpt")) as partial:
                shutil.copyfile(self.last, partial)

    def differs_from(self, module: LightningModule) -> bool:
        """Whether the module's parameters are others than those of `last.ckpt`."""
        saved = load(self.last, not self.trusted, mmap=True)["state_dict"]
        return any(name in saved and not saved[name].equal(now.cpu()) for name, now in module.named_parameters())
