"""Counts floating-point operations as they run: those of matmuls, convolutions, attention and recurrent layers.

A multiplication and an addition are two. Masked attention counts as if it had no mask, as in torch's own counter.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten


def recurrent(x: Tensor, weights: Sequence[Tensor]) -> int:
    """Each position is multiplied by each weight matrix."""
    return 2 * x.shape[:-1].numel() * sum(weight.numel() for weight in weights if weight.ndim == 2)


def convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any, **_: Any) -> int:
    """Each of the two gradients costs what the forward pass did. Torch's formula forgets the groups for the weight's."""
    transposed, wanted = rest[4], rest[7]
    slid_over = x if transposed else gradient
    return 2 * slid_over.numel() * weight.shape[1:].numel() * sum(wanted[:2])


def unknown(*args: Any, **kwargs: Any) -> float:
    return math.nan


# What torch's registry lacks, or has wrong.
FORMULAS: dict[Any, Callable[..., float]] = {
    aten.convolution_backward: convolution_backward,
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
    aten.mkldnn_rnn_layer: lambda x, *rest, **_: recurrent(x, rest[:2]),
    aten.mkldnn_rnn_layer_backward: lambda x, *rest, **_: 2 * recurrent(x, rest[:2]),
    aten._cudnn_rnn: lambda x, weights, *rest, **_: recurrent(x, weights),
    aten._cudnn_rnn_backward: lambda x, weights, *rest, **_: 2 * recurrent(x, weights),
    aten.addmm_: flop_registry[aten.addmm],
    **dict.fromkeys([aten.baddbmm_, aten.addbmm, aten.addbmm_], flop_registry[aten.baddbmm]),
    **dict.fromkeys([aten.mv, aten.dot], lambda left, *rest, **_: 2 * left.numel()),
    **dict.fromkeys([aten.addmv, aten.addmv_], lambda bias, left, *rest, **_: 2 * left.numel()),
    # On MPS, a linear layer is one operation.
    aten.linear: lambda x, weight, *rest, **_: 2 * x.numel() * len(weight),
    aten.linear_backward: lambda x, gradient, weight, wanted, **_: 2 * x.numel() * len(weight) * sum(wanted[:2]),
    **dict.fromkeys(
        [aten.matmul, aten._trilinear, aten._euclidean_dist, aten._grouped_mm, aten._int_mm, aten._sparse_addmm]
        + [aten._native_multi_head_attention, aten._transformer_encoder_layer_fwd, aten.conv_tbc]
        + [aten._lstm_mps, aten._scaled_dot_product_attention_math_for_mps, aten.miopen_rnn],
        unknown,
    ),
}
# Any other library's kernel may hide a matmul, unless `torch.utils.flop_counter.register_flop_formula` describes it.
TORCHS_OWN = {"aten", "prim", "prims", "profiler", "inductor", "c10d", "_c10d_functional", "_dtensor", "fsdp"}


class Counter(TorchDispatchMode):
    """`total` is NaN after work of unknown cost.

    It only looks on. `FlopCounterMode` takes operations apart and turns compilation off, which changes results.
    """

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.total = 0.0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operation = getattr(func, "overloadpacket", func)
        formula = FORMULAS.get(operation) or flop_registry.get(operation)
        if formula:
            # The formulas take a tensor's shape for its work, which is true of dense ones only.
            dense = all(arg.layout == torch.strided and not arg.is_nested for arg in args if isinstance(arg, Tensor))
            self.total += formula(*args, **(kwargs or {}), out_val=result) if dense else math.nan
        elif func.namespace not in TORCHS_OWN:
            self.total = math.nan
        return result
