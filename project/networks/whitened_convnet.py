"""A convnet for small images that learns in a few passes, after KellerJordan/cifar10-airbench."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from project.core.batch import DataInfo
from project.core.errors import InputError, at_least
from project.networks.layers import Conv2d
from project.networks.whitening import Whitening


def convolution(inputs: int, width: int) -> Conv2d:
    """Its first filters start by passing their input on, so that the network is shallow at first."""
    layer = Conv2d(inputs, width, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:inputs])
    return layer


def norm(width: int) -> nn.BatchNorm2d:
    layer = nn.BatchNorm2d(width, momentum=0.4)  # the statistics must keep up in a run of 200 steps
    layer.weight.requires_grad_(False)
    return layer


def block(inputs: int, width: int) -> nn.Sequential:
    first = [convolution(inputs, width), nn.MaxPool2d(2), norm(width), nn.GELU()]
    return nn.Sequential(*first, convolution(width, width), norm(width), nn.GELU())


class WhitenedConvNet(nn.Module):
    """A fixed 2 x 2 convolution that whitens the image's patches, then three blocks that each halve the image.

    Args:
        width: Channels of the first block. The other two have four times as many.
        views: In evaluation, logits are the mean over the image; or also its mirror; or also two shifts of both.
    """

    def __init__(self, inputs: int, outputs: int, width: int = 64, views: Literal[1, 2, 6] = 1) -> None:
        super().__init__()
        at_least(1, width=width)
        self.views = views
        self.whiten = Whitening(inputs)
        self.blocks = nn.Sequential(*map(block, (8 * inputs, width, 4 * width), (width, 4 * width, 4 * width)))
        self.head = nn.Linear(4 * width, outputs, bias=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def adapt(self, info: DataInfo) -> None:
        if not info.patch_covariance or min(info.shape[1:]) < 9:
            raise InputError("this network needs images of at least 9 x 9 pixels, and data.measure_patches: true")
        self.whiten.fit(info.patch_covariance)

    def logits(self, images: Tensor) -> Tensor:
        x = F.gelu(self.whiten(images.contiguous(memory_format=torch.channels_last)))
        return self.head(self.blocks(x).amax(dim=(2, 3))) / 4

    def forward(self, images: Tensor) -> Tensor:
        if self.training or self.views == 1:
            return self.logits(images)
        crops = [images]
        if self.views == 6:
            padded = F.pad(images, [1] * 4, mode="reflect")
            crops += [padded[..., :-2, :-2], padded[..., 2:, 2:]]
        return torch.stack([self.logits(view) for crop in crops for view in (crop, crop.flip(3))]).mean(dim=0)
