"""A step of a tiny task, against stock Lightning: with `self.log` for the same five metrics, and with everything off."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import TensorDataset

import project
from project.data.samples import Arrays, SampleData, describe

from benchmarks.timing import faster, in_turns, within

STEPS, ROWS, FEATURES, CLASSES = 1000, 32, 16, 4


class Tiny(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))


class Noise(SampleData):
    def load(self) -> Any:
        arrays = Arrays(torch.randn(STEPS * ROWS, FEATURES), torch.randint(CLASSES, (STEPS * ROWS,)))
        return describe({"train": arrays}, list("abcd"))


class Silent(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network, self.mark = Tiny(FEATURES, CLASSES), perf_counter()

    def training_step(self, batch: Any) -> torch.Tensor:
        return F.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters(), fused=True)


class Logging(Silent):
    def training_step(self, batch: Any) -> torch.Tensor:
        loss, now = super().training_step(batch), perf_counter()
        self.log("train/loss", loss)
        self.log("train/lr", self.trainer.optimizers[0].param_groups[0]["lr"])
        self.log("train/epoch", self.global_step / STEPS)
        self.log("train/examples", float(self.global_step * ROWS))
        self.log("speed/samples_per_second", ROWS / (now - self.mark))
        self.mark = now
        return loss


class Clock(Callback):
    """Wall seconds a step, from the end of the first to the end of the last."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == 1:
            self.began = perf_counter()
        elif trainer.global_step == STEPS:
            self.seconds = (perf_counter() - self.began) / (STEPS - 1)


def stock(logs: bool) -> float:
    """With batches made in advance, and no progress bar."""
    batches = TensorDataset(torch.randn(STEPS, ROWS, FEATURES), torch.randint(CLASSES, (STEPS, ROWS)))
    off: dict[str, Any] = dict(enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    clock = Clock()
    trainer = Trainer(accelerator="cpu", max_steps=STEPS, logger=logs and CSVLogger("stock"), callbacks=[clock], **off)
    trainer.fit(Logging() if logs else Silent(), (batch for batch in list(zip(*batches.tensors, strict=True))))
    return clock.seconds


def ours() -> float:
    model = {"model": "project.tasks.classifier.Classifier", "model.network": f"{__name__}.Tiny"}
    optimizer = {"model.optimizer": "torch.optim.AdamW", "model.optimizer.fused": True}
    plan = {"data": f"{__name__}.Noise", "data.batch_size": ROWS, "trainer.max_steps": STEPS}
    trainer, task, data = project.build([], model | optimizer | plan | {"trainer.accelerator": "cpu"})
    trainer.callbacks.append(clock := Clock())
    trainer.fit(task, data)
    return clock.seconds


def rows() -> Iterator[str]:
    times = in_turns({"silent": lambda: stock(logs=False), "ours": ours, "logging": lambda: stock(logs=True)}, turns=21)
    yield faster("step of a tiny task, against stock Lightning that logs", times["logging"], times["ours"], "µs", 2.5)
    yield within("step of a tiny task, against a Trainer with all off", times["silent"], times["ours"], "µs", 1.25)
