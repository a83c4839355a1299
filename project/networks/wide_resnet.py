"""The wide residual network of Zagoruyko and Komodakis (2016), with pre-activation blocks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from project.core.errors import InputError, at_least
from project.networks.layers import Conv2d


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(inputs)
        self.conv1 = Conv2d(inputs, width, 3, stride, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(width)
        self.conv2 = Conv2d(width, width, 3, padding=1, bias=False)
        self.shortcut = Conv2d(inputs, width, 1, stride, bias=False) if inputs != width else None

    def forward(self, x: Tensor) -> Tensor:
        active = F.leaky_relu(self.norm1(x), 0.1)
        change = self.conv2(F.leaky_relu(self.norm2(self.conv1(active)), 0.1))
        return change + (x if self.shortcut is None else self.shortcut(active))


class WideResNet(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 28, widen: int = 2) -> None:
        super().__init__()
        at_least(1, widen=widen)
        if depth < 10 or depth % 6 != 4:
            raise InputError(f"depth must be 10, 16, 22, 28 and so on, not {depth}")
        self.stem = Conv2d(inputs, 16, 3, padding=1, bias=False)
        self.blocks = nn.Sequential()
        channels = 16
        for group in range(3):
            width = 16 * widen * 2**group
            for i in range((depth - 4) // 6):
                self.blocks.append(Block(channels, width, stride=2 if group > 0 and i == 0 else 1))
                channels = width
        self.norm = nn.BatchNorm2d(channels)
        self.head = nn.Linear(channels, outputs)
        for module in self.modules():
            if isinstance(module, Conv2d):
                nn.init.kaiming_normal_(module.weight, a=0.1, mode="fan_out")
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(self.stem(images.contiguous(memory_format=torch.channels_last)))
        return self.head(F.leaky_relu(self.norm(x), 0.1).mean(dim=(2, 3)))
