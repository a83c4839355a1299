"""Why a run stopped being finite: it is played again from its last checkpoint, with a watch on every layer."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from torch import Tensor

from ..batch import tensors_in
from ..callback import CoreCallback
from ..errors import NotFinite
from ..runs.folder import RunFolder
from ..runs.terminal import notice
from ..settings.config import Config, resolve
from .given import built_already
from .start import from_last_checkpoint
from .throwaway import throwaway
from .training import prepare

SECONDS = 60  # for the replay


class Finding(Exception):
    pass


def finite(value: Any) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors_in(value) if not tensor.is_sparse)


class Watch(CoreCallback):
    """From the step before `step` on, since a bad gradient shows in the next loss. An infinity may be a mask's, so a
    layer is blamed only if the loss or a parameter's gradient then turns out not to be finite."""

    def __init__(self, step: int) -> None:
        self.step, self.deadline = step, time.monotonic() + SECONDS
        self.hooks: list[Any] = []
        self.first: str | None = None

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        if time.monotonic() > self.deadline:
            raise Finding(f"a replay did not get there in {SECONDS} s; `resume` with --checkpoint_every 10 to find out")
        if trainer.global_step > self.step + len(trainer.optimizers):
            raise Finding("a replay stayed finite, so the run is not deterministic; see `check`")
        if not self.hooks and trainer.global_step + 2 * len(trainer.optimizers) >= self.step:
            layers = [(name, layer) for name, layer in module.named_modules() if name]
            self.hooks = [layer.register_forward_hook(partial(self.forward, name)) for name, layer in layers]
        self.where = (
            f"batch {batch_idx} of epoch {trainer.current_epoch} (both from 0), in step {trainer.global_step + 1}"
        )
        self.first = None if not self.hooks or finite(batch) else "the batch itself"

    def forward(self, name: str, layer: Any, inputs: Any, output: Any) -> None:
        title = f"{name} ({type(layer).__name__})"
        if not self.first and not finite(output):
            self.first = f"the output of {title}"
        for tensor in tensors_in(output):
            if tensor.requires_grad:
                tensor.register_hook(partial(self.backward, title))

    def backward(self, title: str, gradient: Tensor) -> None:
        if not self.first and not finite(gradient):
            self.first = f"the gradient of the output of {title}"

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        if self.hooks and not finite(loss):
            self.blame("the loss, though every layer's output was finite")
        self.first = None

    def on_after_backward(self, trainer: Trainer, module: LightningModule) -> None:
        if self.hooks and not getattr(trainer.precision_plugin, "scaler", None):  # fp16 overflows now and then
            for name, parameter in reversed(list(module.named_parameters())):
                if not finite(parameter.grad):
                    self.blame(f"the gradient of {name}")

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.first = None
        for name, parameter in module.named_parameters() if self.hooks else ():
            if not finite(parameter):
                self.blame(f"{name} after the optimizer's update")

    def blame(self, otherwise: str) -> None:
        raise Finding(f"first not finite: {self.first or otherwise}, at {self.where}")


def explain(error: NotFinite, config: Config, run: RunFolder) -> NotFinite:
    start = from_last_checkpoint(config, run)
    if not start.checkpoint and built_already(config):
        return error  # its first weights are gone
    notice(f"{error.fault}; replaying it to find the cause, for {SECONDS} s at most")
    watch = Watch(error.step)
    with throwaway(config, {"trainer.enable_checkpointing": False, "compile": False}) as settings:
        try:
            elsewhere = replace(start, folder=Path(settings["run_dir"]), run=None)
            prepare(resolve(settings, config.objects), elsewhere, [watch]).fit()
        except Finding as finding:
            return NotFinite(error.fault, error.step, str(finding))
        except NotFinite:
            pass
        finally:
            for hook in watch.hooks:
                hook.remove()
    return error
