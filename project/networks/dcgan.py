"""A small DCGAN (Radford, Metz and Chintala, 2015) for grey images, with pixels between -1 and 1."""

from torch import nn


class Generator(nn.Sequential):
    """Noise (rows, latent) to images (rows, 1, side, side). The side is a multiple of 4."""

    def __init__(self, latent: int, width: int, side: int) -> None:
        super().__init__(
            nn.Linear(latent, 2 * width * (side // 4) ** 2, bias=False),
            nn.Unflatten(1, (2 * width, side // 4, side // 4)),
            nn.BatchNorm2d(2 * width),
            nn.ReLU(),
            nn.ConvTranspose2d(2 * width, width, 4, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, 4, 3, padding=1),
            nn.PixelShuffle(2),
            nn.Tanh(),
        )


class Discriminator(nn.Sequential):
    """Images to the logit (rows,) of their being real."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__(
            nn.Conv2d(1, width, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(2 * width * (side // 4) ** 2, 128),
            nn.LeakyReLU(0.2),
            nn.Linear(128, 1),
            nn.Flatten(0),
        )
