"""A GAN as an ordinary LightningModule. It inherits nothing of this package, and resumes exactly all the same."""

from typing import Any

import torch
import torch.nn.functional as F
from lightning import LightningModule
from torch import Tensor
from torch.optim import Adam

from project.networks.dcgan import Discriminator, Generator


class GAN(LightningModule):
    """Each batch takes two optimizer steps, so `step` runs twice as fast as the batches.

    Args:
        latent: The size of the noise.
        width: Channels of the outer convolutions.
        side: Of an image, in pixels.
    """

    shown: Tensor

    def __init__(self, latent: int = 64, width: int = 32, side: int = 28, lr: float = 5e-4) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.latent, self.lr = latent, lr
        self.generator, self.discriminator = Generator(latent, width, side), Discriminator(width, side)
        self.register_buffer("shown", torch.randn(64, latent))  # the same noise in each picture
        self.example_input_array = torch.zeros(2, latent)

    def forward(self, noise: Tensor) -> Tensor:
        return self.generator(noise)

    def training_step(self, real: Tensor) -> None:
        of_generator, of_discriminator = self.optimizers()  # type: ignore[attr-defined]
        fake = self(torch.randn(len(real), self.latent, device=self.device))

        with self.toggled_optimizer(of_discriminator):
            on_real, on_fake = self.discriminator(torch.cat([real, fake.detach()])).chunk(2)
            discriminator_loss = F.softplus(-on_real).mean() + F.softplus(on_fake).mean()
            self.descend(of_discriminator, discriminator_loss)
        with self.toggled_optimizer(of_generator):
            generator_loss = F.softplus(-self.discriminator(fake)).mean()
            self.descend(of_generator, generator_loss)

        losses = {"train/generator_loss": generator_loss, "train/discriminator_loss": discriminator_loss}
        self.log_dict(losses, prog_bar=True)

    def descend(self, optimizer: Any, loss: Tensor) -> None:
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()

    def validation_step(self, real: Tensor) -> None:
        """Neither figure says how good the pictures are, so the best checkpoint is the last."""
        fake = self(torch.randn(len(real), self.latent, device=self.device))
        for name, images in (("real", real), ("fake", fake)):
            self.log(f"val/{name}_taken_for_real", self.discriminator(images).sigmoid().mean(), sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        rows = [torch.cat(list(row), dim=-1) for row in self(self.shown).split(8)]
        for logger in self.loggers:
            if hasattr(logger, "log_image"):
                logger.log_image("samples", [(torch.cat(rows, dim=-2) + 1) / 2])

    def configure_optimizers(self) -> list[Adam]:
        networks = self.generator, self.discriminator
        return [Adam(network.parameters(), self.lr, betas=(0.5, 0.999), fused=True) for network in networks]
