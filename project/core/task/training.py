"""The callbacks that a task trains with: exact weighting of gradients, and what follows each update."""

# mypy: disable-error-code=override
# Lightning's hooks take any module, and these take a task.

import copy
import warnings
from dataclasses import asdict
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins import MixedPrecision
from torch import Tensor, nn
from torch.optim import Optimizer

from ..batch import Batch
from ..callback import CoreCallback
from ..protocols import described
from .base import TaskInterface
from .optimizers import Scheduler, adopt


def scaler_of(trainer: Trainer) -> torch.amp.GradScaler | None:
    plugin = trainer.precision_plugin
    return plugin.scaler if isinstance(plugin, MixedPrecision) else None


class Weighting(CoreCallback):
    """Lightning and DDP average over micro-batches. This makes that the average over targets.

    That mean needs a count that is known only at the end of the window. Until then a fixed number stands in, which
    keeps the gradients in fp16's range.
    """

    def on_train_start(self, trainer: Trainer, task: TaskInterface) -> None:
        data = described(trainer.datamodule)  # type: ignore[attr-defined]
        rows = data.batch_size if data else 1
        self.usual = rows * (task.info.shape[0] if task.unit == "tokens" else 1)
        self.scaler = scaler_of(trainer)
        self.targets: Any = None  # in this device's part of the window; None before its first backward pass

    def on_train_batch_start(self, trainer: Trainer, task: TaskInterface, batch: Batch, batch_idx: int) -> None:
        self.shares = trainer.accumulate_grad_batches * trainer.world_size if task.automatic_optimization else 1
        self.count = (task.count(batch) if batch.real else 0) if self.shares > 1 else 1

    def on_before_backward(self, trainer: Trainer, task: TaskInterface, loss: Tensor) -> None:
        self.targets = self.count if self.targets is None else self.targets + self.count
        if self.shares > 1 and loss.grad_fn is not None:
            weight = self.count / self.usual
            loss.grad_fn.register_hook(lambda grads, _: tuple(g if g is None else g * weight for g in grads))

    def on_before_optimizer_step(self, trainer: Trainer, task: TaskInterface, optimizer: Optimizer) -> None:
        targets, self.targets = self.targets, None
        if targets is None:
            return
        if self.shares > 1:
            if trainer.world_size > 1:
                targets = torch.zeros((), device=task.device) + targets
                torch.distributed.all_reduce(targets)  # `strategy.reduce` would add a barrier
            factor = self.shares * self.usual / (targets + (targets == 0))  # a window may be all padding
            if isinstance(factor, Tensor) or factor != 1:
                torch._foreach_mul_([p.grad for p in task.parameters() if p.grad is not None], factor)
        if self.scaler and getattr(optimizer, "_step_supports_amp_scaling", False):
            self.scaler.unscale_(optimizer)  # Lightning leaves that to a fused optimizer, too late for clipping


class Updates(CoreCallback):
    """Counts the updates, and moves the schedule and the average on after each."""

    def __init__(self) -> None:
        self.precise: nn.Module | None = None  # the average in fp32, where the weights are in half precision
        self.stored: dict[str, Any] = {}

    def setup(self, trainer: Trainer, task: TaskInterface, stage: str) -> None:
        warnings.filterwarnings("ignore", f"SWA is currently only .*{Scheduler.__module__}")  # it takes its place
        if task.frozen_norms:
            warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")

    def on_train_start(self, trainer: Trainer, task: TaskInterface) -> None:
        self.scaler = scaler_of(trainer)
        self.step, self.scale = trainer.global_step, self.scaler.get_scale() if self.scaler else 0
        self.optimizer = next((each for each in trainer.optimizers if "members" in each.param_groups[0]), None)
        self.note_left_out(task)
        if task.averaged is not None and any(p.dtype.itemsize < 4 for p in task.averaged.parameters()):
            self.precise = copy.deepcopy(task.averaged).float()  # a small step would be rounded away
            self.precise.load_state_dict(self.stored or self.precise.state_dict())

    def note_left_out(self, task: TaskInterface) -> None:
        self.left_out = []
        if self.optimizer:
            known = {p for group in self.optimizer.param_groups for p in group["params"]}
            known.update([] if task.averaged is None else task.averaged.parameters())
            self.left_out = [p for p in task.parameters() if p not in known]

    def on_before_backward(self, trainer: Trainer, task: TaskInterface, loss: Tensor) -> None:
        if self.optimizer and any(parameter.requires_grad for parameter in self.left_out):
            adopt(self.optimizer, task)
            self.note_left_out(task)
            self.follow_schedule(trainer)

    def on_train_batch_end(self, trainer: Trainer, task: TaskInterface, *_: Any) -> None:
        step = trainer.global_step
        if self.step == step:
            return
        self.step, before = step, self.scale
        if self.scaler:
            self.scale = self.scaler.get_scale()
            if self.scale < before:
                return  # fp16 overflowed and the update was skipped, so the schedule and the average stand still
        task.updates += 1
        self.follow_schedule(trainer)
        if task.average and task.averaged is not None:
            task.average.update(task.averaged if self.precise is None else self.precise, task.network, task.updates)
            if self.precise is not None:
                task.averaged.load_state_dict(self.precise.state_dict())

    def follow_schedule(self, trainer: Trainer) -> None:
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, Scheduler):
                config.scheduler.follow()

    def state_dict(self) -> dict[str, Any]:
        return {} if self.precise is None else self.precise.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stored = state_dict

    def on_save_checkpoint(self, trainer: Trainer, task: TaskInterface, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(updates=task.updates, data=asdict(task.info))

    def on_load_checkpoint(self, trainer: Trainer, task: TaskInterface, checkpoint: dict[str, Any]) -> None:
        task.updates = checkpoint.get("updates", checkpoint["global_step"])
