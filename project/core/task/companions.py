"""How a task meets the Trainer, Lightning's stock parts and the machinery. A task's author need not read this."""

import warnings
from fnmatch import fnmatch
from typing import Any, Self, TypeVar

from lightning import Callback, LightningModule
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor, nn
from torch.optim import Optimizer

from ..batch import Batch
from ..errors import InputError, blamed_on
from ..protocols import Rows, Traits
from ..weights import head_of
from .inheriting import inherit
from .optimizers import grouped_optimizer
from .scores import Scoring

Found = TypeVar("Found", bound=Callback)

# The first pattern that matches a setting gives the reason why it cannot change on resume, or None if it can.
FIXED: dict[str, str | None] = {
    "model.network.dropout": None,
    "model.network.checkpointing": None,
    "model.network*": "the stored weights belong to the network as it was",
    "model.optimizer.amsgrad": "the stored optimizer state has no place for it",
    "model.optimizer": "the stored state belongs to the optimizer as it was",
    "model.average": "the stored weights are with, or without, an average",
    "model.freeze": "the stored optimizer state belongs to the parameters that were trained",
    "model.rates*": "the stored optimizer state belongs to the groups as they were",
}


class TaskTraits(Traits):
    unscales = True

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        self.network, self.evaluated, self.info = task.network, task.evaluated, task.info
        self.unit, self.main_metric, self.higher_is_better = task.unit, task.main_metric, task.higher_is_better

    def notes(self) -> list[str]:
        frozen = sum(parameter.numel() for parameter in self.network.parameters() if not parameter.requires_grad)
        return [*getattr(self.network, "notes", []), *([f"{frozen:,} of the parameters are frozen"] if frozen else [])]

    def tables(self) -> dict[str, Rows]:
        return self.module.tables

    def size(self, batch: Batch) -> tuple[int, int | Tensor]:
        return (len(batch), self.module.count(batch)) if batch.real else (0, 0)

    def check(self, trainer: Any, data: Any) -> None:
        task = self.module
        if trainer.max_steps == -1 and trainer.max_epochs is None and not trainer.has_time_limit:
            raise InputError("the run has no end; set trainer.max_steps or trainer.max_epochs")
        if task.schedule and trainer.max_steps == -1 and trainer.max_epochs in (None, -1):
            raise InputError("a schedule needs the length of the run; set trainer.max_steps or trainer.max_epochs")
        if getattr(data, "random_windows", False) and getattr(task, "carries_state", False):
            raise InputError(
                "data.random_windows breaks the tapes along which this network carries its state; set it to false"
            )
        with blamed_on("model.optimizer"), warnings.catch_warnings(action="ignore"):
            grouped_optimizer(task)

    def infer(self, batch: Batch) -> Any:
        return self.module.run(self.network, batch)

    def start_from(self, weights: dict[str, Any], info: dict[str, Any] | None, source: str) -> list[str]:
        return inherit(self.module, weights, info, source)

    def for_use(self, raw: bool) -> None:
        if not raw:
            self.network.load_state_dict(self.evaluated.state_dict())
        self.module.average = self.module.averaged = None


class Companions(LightningModule):
    """Adds the task's callbacks to any Trainer. `configure_callbacks` would, but an override of it would drop them."""

    run_traits = TaskTraits
    network: nn.Module
    frozen_norms: list[str]
    tuned_lr: float | None = None

    def companions(self) -> list[Callback]:
        raise NotImplementedError

    def companion(self, kind: type[Found]) -> Found:
        return next(callback for callback in self._companions if isinstance(callback, kind))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # Lightning sets it some 50 times a step, and nn.Module checks each at length
            return object.__setattr__(self, name, value)
        if name == "trainer" and value is not None:
            self._companions = vars(self).get("_companions") or self.companions()
            kinds = tuple(map(type, self._companions))
            others = [callback for callback in value.callbacks if not isinstance(callback, kinds)]
            value.callbacks = [*self._companions, *others]  # first, so that the others see their work
        if name == "lr" and vars(self).get("_trainer"):
            self.tuned_lr = value
        super().__setattr__(name, value)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.frozen_norms:
            self.network.get_submodule(name).eval()
        return self

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        """In evaluation, what the raw weights give is kept apart, and `val` becomes `test` in a test."""
        if self._trainer and self.trainer.evaluating:
            name = self.companion(Scoring).name_for(name, self.trainer.testing)
        super().log(name, *args, **kwargs)

    def test_step(self, batch: Batch, batch_idx: int = 0) -> Any:
        takes_index = is_param_in_hook_signature(self.validation_step, "batch_idx", min_args=2)
        return self.validation_step(batch, batch_idx) if takes_index else self.validation_step(batch)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning refuses to clip for a fused optimizer under mixed precision. `Weighting` has unscaled for it."""
        if gradient_clip_val:
            plugin = self.trainer.precision_plugin
            clip = plugin.clip_grad_by_value if gradient_clip_algorithm == "value" else plugin.clip_grad_by_norm
            clip(optimizer, gradient_clip_val)

    def why_fixed(self, key: str) -> str | None:
        own = not getattr(self.configure_optimizers, "__qualname__", "").startswith("Task.")
        if own and not key.startswith(("model.network", "model.average")):
            return "the stored optimizer and scheduler keep their settings, as this task makes them itself"
        return next((reason for pattern, reason in FIXED.items() if fnmatch(key, pattern)), None)

    # What Lightning's `Tuner` and `BackboneFinetuning` look for

    lr: Any = None

    def __getattr__(self, name: str) -> Any:
        if name == "backbone" and name not in self._modules:
            return backbone_of(self.network, self.info.outputs)  # type: ignore[union-attr]
        return super().__getattr__(name)


def backbone_of(network: nn.Module, outputs: Any) -> nn.Module:
    """The network's own `backbone`, or else every layer but its head."""
    own = getattr(network, "backbone", None)
    if isinstance(own, nn.Module):
        return own
    head = {name.rpartition(".")[0] for name in head_of(network, outputs)}
    layers = {name: layer for name, layer in network.named_modules() if name not in head and not list(layer.children())}
    return nn.ModuleList(layers.values())
