"""Linear layers through oneDNN. On an AMD CPU, torch's fp32 matmul leaves AVX-512 unused, and takes twice as long."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import register_flop_formula

PACKAGE = __name__.partition(".")[0]
SHORTEST_SIDE, FEWEST_PRODUCTS = 32, 2**22  # below either, calling oneDNN costs more than it saves


def onednn_is_faster() -> bool:
    """By the kind of CPU and never by a timing, as a resumed run must round as an unbroken one does."""
    capabilities = torch.cpu.get_capabilities()
    amd = capabilities.get("sse4a")  # which no other maker has
    return bool(amd and capabilities.get("avx512_f") and torch.backends.mkldnn.is_available())


@torch.library.custom_op(f"{PACKAGE}::linear", mutates_args=())
def product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` for matrices. Torch's own operator has no gradient, and compiles only for weights that are frozen."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def gradients(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), wanted = context.saved_tensors, context.needs_input_grad
    return (
        product(gradient, weight.T, None) if wanted[0] else None,
        product(gradient.T, x.T, None) if wanted[1] else None,
        gradient.sum(dim=0) if wanted[2] else None,
    )


product.register_autograd(gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]))
product.register_fake(lambda x, weight, bias: x.new_empty(x.size(0), weight.size(0)))
register_flop_formula(getattr(torch.ops, PACKAGE).linear)(lambda x, weight, bias, **_: 2 * x.numel() * weight[0])


def forward(layer: nn.Linear, input: Tensor) -> Tensor:
    weight, bias = layer.weight, layer.bias
    tensors = [input, weight] if bias is None else [input, weight, bias]
    if (
        input.numel() * layer.out_features < FEWEST_PRODUCTS
        or not (layer.training and all(map(is_ordinary, tensors)))
        or is_transformed()
        or min(input.shape[:-1].numel(), *weight.shape) < SHORTEST_SIDE
    ):
        return F.linear(input, weight, bias)
    output = product(input.reshape(-1, input.size(-1)), weight, bias)
    return output if input.ndim == 2 else output.view(*input.shape[:-1], -1)  # a view is slow to change in place


def is_ordinary(tensor: Tensor) -> bool:
    dense = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    return dense and tensor.is_cpu and tensor.dtype == torch.float32


def is_transformed() -> bool:
    """Under autocast, `torch.func` or forward-mode differentiation."""
    dual = torch.autograd.forward_ad._current_level >= 0
    return dual or torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active()
