"""Compiles the network for one case, the full training batch, so that it never recompiles."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from project.batch import Batch

__all__: list[str] = []


class Compile(Callback):
    """Evaluation and an epoch's short last batch run eagerly."""

    def __init__(self, mode: bool | str) -> None:
        self.mode = mode if isinstance(mode, str) else None

    def on_train_start(self, trainer: Any, task: Any) -> None:
        torch._dynamo.config.allow_rnn = True
        if trainer.accumulate_grad_batches > 1:  # a CUDA graph's replay would overwrite the gradients so far
            self.mode = {"reduce-overhead": None, "max-autotune": "max-autotune-no-cudagraphs"}.get(str(self.mode))
        task.network.compile(mode=self.mode, dynamic=False)  # in place, which keeps `_orig_mod` out of checkpoints
        self.rows = trainer.datamodule.batch_size

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Batch, batch_idx: int) -> None:
        torch.compiler.set_stance("default" if len(batch) == self.rows else "force_eager")

    def on_validation_start(self, trainer: Trainer, task: LightningModule) -> None:
        torch.compiler.set_stance("force_eager")

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        torch.compiler.set_stance("default")

    on_exception = teardown
