"""Writes `last.ckpt` and `best.ckpt`, between steps only. `ModelCheckpoint` can save inside an accumulation window."""

import shutil
import time
from typing import Any

import torch
from lightning import LightningModule, Trainer

from project.callbacks.losses import Losses
from project.callbacks.record import Record
from project.callbacks.steps import StepCallback, Steps, agree, find
from project.errors import RunError
from project.run.files import atomic

__all__: list[str] = []

SECONDS = 120  # between two checkpoints, unless `checkpoint_every` is set


class Checkpoints(StepCallback):
    def __init__(self, steps: Steps, record: Record, every: int | None) -> None:
        self.steps, self.record, self.every = steps, record, every
        self.saved_step = 0

    def on_load_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.saved_step = checkpoint["global_step"]

    def on_fit_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.saved_at = time.monotonic()
        if self.saved_step and self.record.resumed:
            self._keep_if_best(trainer)  # the run may have been killed between its two files

    def on_step_end(self, trainer: Trainer, task: LightningModule) -> None:
        step = trainer.global_step
        due = step % self.every == 0 if self.every else agree(trainer, int(time.monotonic() - self.saved_at > SECONDS))
        if due or self.steps.last or self.record.results["best_step"] == step:
            self.save(trainer, task)

    def save(self, trainer: Trainer, task: LightningModule) -> None:
        """Every rank must call this."""
        if (step := trainer.global_step) == self.saved_step:
            return
        find(trainer, Losses).read()  # a loss that is not finite is the earlier news
        if not torch.stack([parameter.isfinite().all() for parameter in task.parameters()]).all():
            raise RunError(f"the weights after step {step} are not finite; lower the learning rate, or clip gradients")
        trainer.save_checkpoint(self.record.path / "checkpoints" / "last.ckpt", weights_only=False)
        self.saved_step, self.saved_at = step, time.monotonic()
        self._keep_if_best(trainer)
        self.record.summarise(trainer, task)

    def _keep_if_best(self, trainer: Trainer) -> None:
        if trainer.is_global_zero and self.record.results["best_step"] in (self.saved_step, None):
            with atomic(self.record.path / "checkpoints" / "best.ckpt") as partial:
                shutil.copyfile(partial.with_name("last.ckpt"), partial)
