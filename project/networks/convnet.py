"""A small batch-norm convnet for images of any size. Each stage halves the image and doubles the channels."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from project.core.batch import DataInfo
from project.core.errors import at_least
from project.networks.layers import Conv2d
from project.networks.whitening import Whitening


class Halve(nn.MaxPool2d):
    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(x, 2, ceil_mode=self.ceil_mode or min(x.shape[2:]) == 1)


def stage(inputs: int, width: int, round_up: bool) -> nn.Sequential:
    return nn.Sequential(
        Conv2d(inputs, width, 3, padding=1, bias=False),
        Halve(2, ceil_mode=round_up),  # before the norm, which then has a quarter of the work
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        Conv2d(width, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
    )


class ConvNet(nn.Module):
    """`width` is the first stage's channels. A CPU is fastest at multiples of 16.

    Args:
        widen_last: A further factor on the channels of the last stage, where they cost least.
        round_up: Half of an odd side keeps its last row or column.
        whiten: A fixed layer in front whitens the image's patches, which `data.measure_patches` must have measured.
        dirac: The hidden convolutions start by passing their input on, so that the network is shallow at first.
        views: In evaluation, logits are those of the image, or the mean with those of its mirror.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int = 32,
        stages: int = 3,
        dropout: float = 0.0,
        widen_last: float = 1.0,
        round_up: bool = True,
        whiten: bool = False,
        dirac: bool = False,
        views: Literal[1, 2] = 1,
    ) -> None:
        super().__init__()
        at_least(1, width=width, stages=stages, widen_last=widen_last)
        self.views = views
        self.whiten = Whitening(inputs, padding=1) if whiten else None
        widths = [8 * inputs if whiten else inputs] + [width * 2**i for i in range(stages)]
        widths[-1] = round(widths[-1] * widen_last)
        self.stages = nn.Sequential(*(stage(widths[i], widths[i + 1], round_up) for i in range(stages)))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(widths[-1], outputs)
        if dirac:
            convolutions = [layer for layer in self.stages.modules() if isinstance(layer, Conv2d)]
            for layer in convolutions if whiten else convolutions[1:]:
                nn.init.dirac_(layer.weight[: layer.in_channels])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def adapt(self, info: DataInfo) -> None:
        if self.whiten and info.patch_covariance:
            self.whiten.fit(info.patch_covariance)
        elif self.whiten:
            self.notes = ["the first layer is random, not whitening, as the data has no data.measure_patches"]

    def logits(self, images: Tensor) -> Tensor:
        x = images.contiguous(memory_format=torch.channels_last)
        if self.whiten:
            x = self.whiten(x).relu_()
        return self.head(self.dropout(self.stages(x).mean(dim=(2, 3))))

    def forward(self, images: Tensor) -> Tensor:
        if self.training or self.views == 1:
            return self.logits(images)
        return (self.logits(images) + self.logits(images.flip(3))) / 2
