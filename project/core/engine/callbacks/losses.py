"""The training loss. It stays on the device, and is read and checked only when a step is logged or saved."""

import math
import statistics
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from ...callback import CoreCallback
from ...errors import NotFinite
from ...protocols import traits
from ..internals import Trainer
from .steps import Steps

RECENT = 100  # steps that a median is over


class Losses(CoreCallback):
    """`train/loss` is the exact mean, over all ranks, of the targets since the row before.

    A module that optimises by hand need not return a loss. Those that it propagates back are then only checked.
    """

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.unread: list[tuple[int, Tensor, Any, int]] = []  # each micro-batch's step, mean loss, targets and samples
        self.totals: dict[str, Any] = {"row": [0.0, 0.0], "epoch": [0.0, 0.0], "recent": [], "samples": 0, "targets": 0}
        self.propagated: list[Tensor] = []
        self.returns_loss = True

    def start(self, trainer: Trainer, module: LightningModule) -> None:
        self.strategy, self.size = trainer.strategy, traits(module).size
        self.rates: dict[int, Any] = {}

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        if not module.automatic_optimization:
            self.propagated.append(loss.detach().sum())

    def on_before_optimizer_step(self, trainer: Trainer, module: LightningModule, optimizer: Optimizer) -> None:
        self.rates[id(optimizer)] = optimizer.param_groups[0].get("lr")  # the scheduler moves on before the batch ends

    def add(self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any) -> None:
        samples, targets = self.size(batch, trainer.samples_drawn)
        propagated, self.propagated = self.propagated, []
        loss = outputs.get("loss") if outputs else None
        if loss is None:
            self.returns_loss = module.automatic_optimization
            loss = torch.stack(propagated).sum() if propagated else torch.zeros((), device=module.device)
            targets = targets if propagated else 0  # a skipped batch
        elif module.automatic_optimization and trainer.accumulate_grad_batches > 1:
            loss = loss * trainer.accumulate_grad_batches  # Lightning has divided it
        step = max(trainer.global_step, self.steps.now + 1)
        self.unread.append((step, loss.mean() if loss.ndim else loss, targets, samples))

    def report(self, trainer: Trainer) -> dict[str, float]:
        self.read()
        figures = {"train/epoch": self.steps.epochs, "train/examples": self.totals["samples"]}
        if self.returns_loss and self.totals["recent"]:
            figures["train/loss"] = self._take("row")
            figures["train/median_loss"] = statistics.median(self.totals["recent"])
            if self.steps.ends_epoch:
                figures["train/epoch_loss"] = self._take("epoch")
        rate = self.rates.get(id(trainer.optimizers[0])) if trainer.optimizers else None
        return figures if rate is None else figures | {"train/lr": float(rate)}

    @property
    def latest(self) -> float | None:
        """Of the last step that has been read."""
        return self.totals["recent"][-1] if self.returns_loss and self.totals["recent"] else None

    def _take(self, span: str) -> float:
        total, targets = self.totals[span]
        self.totals[span] = [0.0, 0.0]
        return total / max(targets, 1)

    def read(self) -> None:
        """Bring the unread losses to the host, and add them up. Every rank must call this."""
        if not self.unread:
            return
        steps, means, counts, samples = zip(*self.unread, strict=True)
        self.unread = []
        targets = torch.stack([torch.as_tensor(count).cpu() for count in counts]).double()
        parts = torch.stack([torch.stack(means).cpu().double() * targets, targets, torch.tensor(samples)], dim=1)
        numbers, places = torch.tensor(steps).unique_consecutive(return_inverse=True)
        by_step = parts.new_zeros(len(numbers), 3).index_add(0, places, parts)
        if getattr(self.strategy, "world_size", 1) > 1:
            by_step = self.strategy.reduce(by_step.to(self.strategy.root_device), reduce_op="sum")
        for step, (total, count, rows) in zip(numbers.tolist(), by_step.tolist(), strict=True):
            if not math.isfinite(total):
                raise NotFinite(f"the loss at step {step} is not finite ({total})", step)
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
