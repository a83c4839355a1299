"""What keeps convolutions and batch norm working where torch's own would fail."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class Conv2d(nn.Conv2d):
    """Leaves `channels_last` on MPS, where torch 2.13's batch norm crashes on it or gives wrong gradients."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_mps:
            return super().forward(x)
        x, weight = (tensor.to(memory_format=torch.contiguous_format) for tensor in (x, self.weight))
        return self._conv_forward(x, weight, self.bias)


def allow_single_rows(network: nn.Module) -> None:
    """Let batch norm use its running statistics on a single value a channel, as in a last batch of one row."""
    for module in network.modules():
        if isinstance(module, _BatchNorm) and not isinstance(module, nn.SyncBatchNorm):  # which sees the other ranks
            module.register_forward_pre_hook(pause_statistics)
            module.register_forward_hook(resume_statistics, always_call=True)


def pause_statistics(norm: Any, inputs: tuple[Tensor, ...]) -> None:
    if norm.training and inputs and inputs[0].numel() == norm.num_features:
        norm.training, norm.paused = False, True


def resume_statistics(norm: Any, inputs: object, output: object) -> None:
    if getattr(norm, "paused", False):
        norm.training, norm.paused = True, False
