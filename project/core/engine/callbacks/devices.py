"""Corrections for what torch gets wrong, or does slowly, on a GPU, a Mac or an AMD CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from lightning import LightningModule, Trainer
from lightning.pytorch.plugins import MixedPrecision
from torch import Tensor, nn
from torch.optim import SGD, Optimizer

from ...callback import CoreCallback
from ...protocols import traits
from ...runs.terminal import notice
from . import fast_linear

LONGEST_SUM = 32_000  # before torch 2.14, a matmul on an M1 or M2 is wrong from 32,767 terms on (pytorch#177116)


def linear_in_pieces(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The forward pass sums over the inputs, and the backward pass over the outputs and over the rows."""
    if x.shape[:-1].numel() > LONGEST_SUM:
        parts = [linear_in_pieces(rows, weight, bias) for rows in x.flatten(0, -2).split(LONGEST_SUM)]
        return torch.cat(parts).unflatten(0, x.shape[:-1])
    if max(weight.shape) <= LONGEST_SUM:
        return F.linear(x, weight, bias)
    inputs = x.split(LONGEST_SUM, dim=-1)
    blocks = [rows.split(LONGEST_SUM, dim=1) for rows in weight.split(LONGEST_SUM)]
    output = torch.cat([torch.stack(list(map(F.linear, inputs, row))).sum(0) for row in blocks], dim=-1)
    return output if bias is None else output + bias


def forward_in_pieces(layer: nn.Linear, input: Tensor) -> Tensor:
    return linear_in_pieces(input, layer.weight, layer.bias)


class SkippedMomentum:
    """Fused SGD leaves a new momentum uninitialised if the fp16 scaler skips the step, and then goes on from it."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.new: list[Tensor] = []
        optimizer.register_step_pre_hook(self.before_step)
        optimizer.register_step_post_hook(self.after_step)

    def before_step(self, optimizer: Optimizer, *_: Any) -> None:
        groups = [group["params"] for group in optimizer.param_groups if group["fused"] and group["momentum"]]
        self.new = [p for group in groups for p in group if p.grad is not None and not optimizer.state.get(p)]

    def after_step(self, optimizer: Optimizer, *_: Any) -> None:
        if self.new and getattr(optimizer, "found_inf", False):  # the scaler sets it for the length of a step
            for parameter in self.new:
                del optimizer.state[parameter]


class DeviceFixes(CoreCallback):
    def __init__(self) -> None:
        self.replaced: list[nn.Module] = []

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        plugin = trainer.precision_plugin
        if isinstance(plugin, MixedPrecision) and plugin.scaler:
            for optimizer in trainer.optimizers:
                if isinstance(optimizer, SGD):
                    SkippedMomentum(optimizer)
        stacked = (layer for layer in module.modules() if isinstance(layer, nn.RNNBase) and layer.num_layers > 1)
        if module.device.type == "cuda" and trainer.is_global_zero and any(layer.dropout for layer in stacked):
            notice(
                "cuDNN rebuilds the dropout of a recurrent layer whenever it is seeded, which is for every batch; "
                "single layers with nn.Dropout between them are faster"
            )
        if module.device.type == "cpu" and traits(module).any_kernel and fast_linear.onednn_is_faster():
            self.replace_linear(traits(module).network, fast_linear.forward)
        self.split_long_sums(module)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.split_long_sums(module)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.split_long_sums(module)

    def on_predict_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.split_long_sums(module)

    def split_long_sums(self, module: LightningModule) -> None:
        if module.device.type == "mps" and torch.__version__ < "2.14":  # torch compares it as a version
            self.replace_linear(module, forward_in_pieces)

    def replace_linear(self, network: nn.Module, forward: Callable[[nn.Linear, Tensor], Tensor]) -> None:
        for layer in network.modules():
            if isinstance(layer, nn.Linear) and getattr(layer.forward, "__func__", None) is nn.Linear.forward:
                vars(layer)["forward"] = partial(forward, layer)
                self.replaced.append(layer)

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        while self.replaced:
            del vars(self.replaced.pop())["forward"]

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.teardown()
