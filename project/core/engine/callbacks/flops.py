"""The floating-point operations of a run's first optimizer step, by the formulas of torch's FLOP counter."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from ...callback import CoreCallback
from ...protocols import traits

aten = torch.ops.aten


def recurrent(x: Tensor, weights: Sequence[Tensor]) -> int:
    """Each position is multiplied by each weight matrix."""
    return 2 * x.shape[:-1].numel() * sum(weight.numel() for weight in weights if weight.ndim == 2)


# torch has no formula for attention on a CPU, nor for recurrent layers.
FORMULAS: dict[Any, Any] = {
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
    aten.mkldnn_rnn_layer: lambda x, *rest, **_: recurrent(x, rest[:2]),
    aten.mkldnn_rnn_layer_backward: lambda x, *rest, **_: 2 * recurrent(x, rest[:2]),
    aten._cudnn_rnn: lambda x, weights, *rest, **_: recurrent(x, weights),
    aten._cudnn_rnn_backward: lambda x, weights, *rest, **_: 2 * recurrent(x, weights),
}


class Counter(TorchDispatchMode):
    """Only looks on. `FlopCounterMode` takes operations apart and turns compilation off, which changes results."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.total = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operation = getattr(func, "overloadpacket", func)
        formula = flop_registry.get(operation) or FORMULAS.get(operation)
        # The formulas take a tensor's shape for its work, which is true of dense ones only.
        if formula and all(arg.layout == torch.strided and not arg.is_nested for arg in args if torch.is_tensor(arg)):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


class Flops(CoreCallback):
    """Checkpoints keep the count, so a resumed run never watches a step that an unbroken one would not."""

    def __init__(self) -> None:
        self.per_sample: float | None = None
        self.watching = ExitStack()

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        if self.per_sample is None:
            self.counter, self.samples = Counter(), 0
            self.on_train_batch_start, self.on_train_batch_end = self._begin, self._end

    def _begin(self, trainer: Any, module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.samples += traits(module).size(batch)[0]
        self.watching.enter_context(self.counter)

    def _end(self, trainer: Any, *_: Any) -> None:
        self.watching.close()
        if self.samples and not trainer.fit_loop.epoch_loop.mid_window:
            self.per_sample = self.counter.total / self.samples
            self.on_train_batch_start = self.on_train_batch_end = None

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self.watching.close()

    # A module that ends an epoch from `on_train_batch_start` skips the batch's end.
    on_train_epoch_end: Any = on_exception

    def state_dict(self) -> dict[str, Any]:
        return {"per_sample": self.per_sample}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.per_sample = state_dict["per_sample"]
