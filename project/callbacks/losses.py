"""The training loss. It stays on the device, and is read and checked only when a step is logged or saved."""

import math
import statistics
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch.optim import Optimizer

from project.batch import Batch
from project.callbacks.steps import StepCallback, Steps, log
from project.errors import RunError

__all__: list[str] = []

RECENT = 100  # steps that a median is over


class Losses(StepCallback):
    """`train/loss` is the exact mean, over all ranks, of the targets since the row before."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.unread: list[tuple[int, Any, Any, int]] = []  # each micro-batch's step, mean loss, targets and samples
        self.totals: dict[str, Any] = {"row": [0.0, 0.0], "epoch": [0.0, 0.0], "recent": [], "samples": 0, "targets": 0}

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.strategy = trainer.strategy

    def on_before_optimizer_step(self, trainer: Trainer, task: LightningModule, optimizer: Optimizer) -> None:
        self.rate = optimizer.param_groups[0]["lr"]  # the scheduler has moved on by the end of the batch

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Batch, _: int) -> None:
        step = trainer.global_step + (not self.steps.stepped)
        self.unread.append((step, outputs["mean"], outputs["count"], len(batch) * batch.real))
        if not self.steps.logged:
            return
        self.read()
        metrics = {"train/loss": self._take("row"), "train/median_loss": statistics.median(self.totals["recent"])}
        if step % self.steps.per_epoch == 0:
            metrics["train/epoch_loss"] = self._take("epoch")
        progress = {"train/epoch": step / self.steps.per_epoch, "train/examples": self.totals["samples"]}
        log(trainer, metrics | progress | {"train/lr": float(self.rate)})

    def _take(self, span: str) -> float:
        (total, targets), self.totals[span] = self.totals[span], [0.0, 0.0]
        return total / max(targets, 1)

    def read(self) -> None:
        """Bring the unread losses to the host, and add them up. Every rank must call this."""
        if not self.unread:
            return
        (steps, means, counts, samples), self.unread = zip(*self.unread, strict=True), []
        targets = torch.stack([torch.as_tensor(count).cpu() for count in counts]).double()
        parts = torch.stack([torch.stack(means).cpu().double() * targets, targets, torch.tensor(samples)], dim=1)
        by_step = parts.new_zeros(steps[-1] - steps[0] + 1, 3).index_add(0, torch.tensor(steps) - steps[0], parts)
        if getattr(self.strategy, "world_size", 1) > 1:
            by_step = self.strategy.reduce(by_step.to(self.strategy.root_device), reduce_op="sum")
        for step, (total, count, rows) in enumerate(by_step.tolist(), steps[0]):
            if not math.isfinite(total):
                raise RunError(
                    f"the loss at step {step} is not finite ({total}); lower the learning rate, or check the data"
                )
            for span in ("row", "epoch"):
                self.totals[span] = [self.totals[span][0] + total, self.totals[span][1] + count]
            self.totals["recent"] = [*self.totals["recent"][1 - RECENT :], total / max(count, 1)]
            self.totals["samples"] += int(rows)
            self.totals["targets"] += int(count)

    def state_dict(self) -> dict[str, Any]:
        self.read()
        return self.totals

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals = state_dict
