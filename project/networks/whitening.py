"""A fixed first layer that whitens an image's 2 x 2 patches, after KellerJordan/cifar10-airbench."""

import torch

from project.networks.layers import Conv2d


class Whitening(Conv2d):
    def __init__(self, inputs: int, padding: int = 0) -> None:
        super().__init__(inputs, 8 * inputs, 2, padding=padding, bias=False)
        self.requires_grad_(False)

    def fit(self, covariance: list[list[float]]) -> None:
        """Each principal axis of the patches becomes two filters, one of each sign, whose outputs have variance 1."""
        variances, axes = torch.linalg.eigh(torch.tensor(covariance, dtype=torch.float64))
        filters = (axes / (variances + 5e-4).sqrt()).T.reshape(-1, self.in_channels, 2, 2)
        self.weight.copy_(torch.cat([filters, -filters]))
