"""Tensors that get their shape from a forward pass: lazy layers, and buffers that start empty or grow."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..batch import DataInfo
from ..errors import InputError


def lazy_names(network: nn.Module) -> list[str]:
    return [name for name, tensor in chain(network.named_parameters(), network.named_buffers()) if is_lazy(tensor)]


def size_lazy_layers(network: nn.Module, info: DataInfo) -> None:
    """The optimizer's groups, the average and DDP all need the shapes before the first batch."""
    if not lazy_names(network):
        return
    zeros = torch.zeros(2, *info.shape, dtype=torch.int64 if info.tokens else None)
    problem = f"the network's lazy layers are sized by calling it on zeros of shape {tuple(zeros.shape)}"
    fix = "give the layers their sizes, or call the network once at the end of its `__init__`"
    modes = {layer: layer.training for layer in network.modules()}
    try:
        with torch.no_grad():
            network.eval()(zeros)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{problem}, which failed: {error}\n{fix}") from error
    for layer, training in modes.items():
        layer.training = training
    if left := lazy_names(network):
        raise InputError(f"{problem}, which did not reach {left[0]}; {fix}")


def take_stored_shapes(network: nn.Module, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook before `load_state_dict`, which would refuse a buffer that is still None or has another shape."""
    device = next(network.parameters(), torch.empty(0)).device
    for path, layer in network.named_modules(prefix=prefix.removesuffix(".")):
        for name, buffer in layer._buffers.items():  # `named_buffers` leaves out those that are None
            stored = weights.get(f"{path}.{name}" if path else name)
            if isinstance(stored, Tensor) and (buffer is None or buffer.shape != stored.shape):
                layer._buffers[name] = torch.empty_like(stored, device=device)


def copy_buffers(source: nn.Module, target: nn.Module) -> None:
    """Into a copy of the same network. A buffer that no checkpoint holds is a cache, which each sizes for itself."""
    layers = [(path, layer) for path, layer in source.named_modules() if layer._buffers]
    twins = dict(target.named_modules()) if layers else {}
    targets, sources = [], []
    for path, layer in layers:
        twin = twins[path]
        for name, buffer in layer._buffers.items():
            own = twin._buffers.get(name)
            if buffer is not None and own is not None and own.shape == buffer.shape:
                targets.append(own)
                sources.append(buffer)
            elif name not in layer._non_persistent_buffers_set:
                twin._buffers[name] = None if buffer is None else buffer.detach().clone()
    if targets:
        torch._foreach_copy_(targets, sources)
