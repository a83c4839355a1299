"""A small batch-norm convnet for images of any size. Each stage halves the image and doubles the channels."""

import torch
from torch import Tensor, nn

from project.errors import at_least
from project.networks.layers import Conv2d

__all__ = ["ConvNet"]


def stage(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        Conv2d(inputs, width, 3, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=True),  # before the norm, which then has a quarter of the work
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        Conv2d(width, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
    )


class ConvNet(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int = 32, stages: int = 3, dropout: float = 0.0) -> None:
        super().__init__()
        at_least(1, width=width, stages=stages)
        widths = [inputs] + [width * 2**i for i in range(stages)]
        self.stages = nn.Sequential(*map(stage, widths, widths[1:]))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(widths[-1], outputs)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        x = self.stages(images.contiguous(memory_format=torch.channels_last))
        return self.head(self.dropout(x.mean(dim=(2, 3))))
