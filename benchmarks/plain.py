"""What the machinery adds to the step of a plain LightningModule. Both sides get the same module, data and logging."""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from project.core.engine.fitting import new_training
from project.core.settings.compose import compose
from project.data.clothes import Clothes
from project.tasks.gan import GAN

from benchmarks.timing import in_turns, within

WARM_UP = 3  # batches


class Tiny(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))

    def training_step(self, batch: Any) -> torch.Tensor:
        loss = F.cross_entropy(self.network(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters(), fused=True)

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(TensorDataset(torch.randn(32000, 16), torch.randint(4, (32000,))), 32, shuffle=True)


class Clock(Callback):
    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if index == WARM_UP:
            self.began = perf_counter()
        elif index > WARM_UP:
            self.seconds = (perf_counter() - self.began) / (index - WARM_UP)


def stock(make: Callable[[], dict[str, Any]], flags: dict[str, Any]) -> float:
    off: dict[str, Any] = dict(enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    parts, clock = make(), Clock()
    Trainer(logger=CSVLogger("stock"), callbacks=[clock], **off, **flags).fit(parts["model"], parts.get("data"))
    return clock.seconds


def ours(make: Callable[[], dict[str, Any]], flags: dict[str, Any]) -> float:
    settings, clock = compose([], {f"trainer.{name}": value for name, value in flags.items()}), Clock()
    new_training(settings, objects=make(), callbacks=(clock,)).fit()
    return clock.seconds


def rows() -> Iterator[str]:
    for name, make, batches, turns, unit, limit in (
        ("a tiny plain module", lambda: {"model": Tiny()}, 254, 41, "µs", 1.1),
        ("`gan`", lambda: {"model": GAN(), "data": Clothes()}, 54, 7, "ms", 1.02),
    ):
        flags = dict(accelerator="cpu", max_epochs=1, limit_train_batches=batches, limit_val_batches=0)
        times = in_turns({side.__name__: partial(side, make, flags) for side in (stock, ours)}, turns)
        yield within(f"step of {name}, against stock Lightning", times["stock"], times["ours"], unit, limit)
