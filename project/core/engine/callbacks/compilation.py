"""Compiles in place, which keeps `_orig_mod` out of checkpoints."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning import LightningModule
from torch import nn

from ...callback import CoreCallback
from ...protocols import described, traits
from ..internals import Trainer


def parts(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost submodules that have parameters and can be called."""
    for child in module.children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from parts(child)
        elif list(child.parameters()):
            yield child


class Compile(CoreCallback):
    """Evaluation runs eagerly. So does a short last batch of the shipped data, which thus never recompiles."""

    def __init__(self, mode: bool | str) -> None:
        self.mode = mode if isinstance(mode, str) else None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        torch._dynamo.config.allow_rnn = module.device.type == "cpu"  # unrolled, an LSTM is slower than cuDNN's
        if trainer.accumulate_grad_batches > 1:  # a CUDA graph's replay would overwrite the gradients so far
            self.mode = {"reduce-overhead": None, "max-autotune": "max-autotune-no-cudagraphs"}.get(str(self.mode))
        data, network = described(trainer.datamodule), traits(module).network
        self.rows = data.batch_size if data else None
        for part in parts(module) if network is module else [network]:
            part.compile(mode=self.mode, dynamic=False if data else None)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        torch.compiler.set_stance("default" if self.rows is None or len(batch) == self.rows else "force_eager")

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        torch.compiler.set_stance("force_eager")

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        torch.compiler.set_stance("default")

    on_exception = teardown
