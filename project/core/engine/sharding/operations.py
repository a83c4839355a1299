"""Lets code that knows nothing of shards use them: a tied weight, a penalty on the weights, an average by hand.

FSDP2 gathers a layer's weights only while that layer is called. Anywhere else they are DTensors, which torch refuses
to mix with ordinary tensors.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .lockstep import Lockstep

# These need no values, or keep a shard a shard.
WITHOUT_VALUES = {
    *("__get__", "__hash__", "__len__", "__deepcopy__", "__reduce_ex__", "detach", "register_hook"),
    *("size", "dim", "numel", "nelement", "stride", "element_size", "get_device", "data_ptr", "untyped_storage"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_inference", "_has_compatible_shallow_copy_type"),
}


def own_rows(whole: Tensor, shard: DTensor) -> Tensor:
    """What this rank holds of a tensor that is shaped and placed like `shard`."""
    if shard.placements[0].is_replicate():
        return whole
    mesh = shard.device_mesh
    rows = -(-len(whole) // mesh.size())
    return whole[mesh.get_local_rank() * rows :][:rows]


def cut(whole: Tensor, shard: DTensor) -> DTensor:
    """Without communication: each rank has all of `whole`, and keeps a copy of its own rows."""
    local = own_rows(whole.detach(), shard).to(shard.device, copy=True, memory_format=torch.contiguous_format)
    return DTensor.from_local(local, shard.device_mesh, shard.placements, shape=shard.shape, stride=shard.stride())


def operand_for(shard: DTensor, whole: Tensor) -> Tensor:
    """A tensor in the form in which it goes with `shard`. A single number does so as it is."""
    if isinstance(whole, DTensor) or not whole.ndim:
        return whole
    if whole.shape == shard.shape:
        return cut(whole, shard)
    return DTensor.from_local(whole.to(shard.device), shard.device_mesh, [Replicate()])


def operands(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    nested = (value if isinstance(value, list | tuple) else (value,) for value in (*args, *kwargs.values()))
    return [value for values in nested for value in values if isinstance(value, Tensor)]


class AsIfWhole(TorchFunctionMode):
    """An operation that writes to a shard changes this rank's rows. One that needs a shard's values gathers them.

    What is computed from shards alone and without gradients, as in an optimizer, stays sharded.
    """

    def __init__(self, lockstep: Lockstep, names: dict[Tensor, str]) -> None:
        super().__init__()
        self.lockstep, self.names = lockstep, names

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = operands(args, kwargs)
        shards = [tensor for tensor in given if isinstance(tensor, DTensor)]
        if not shards or func.__name__ in WITHOUT_VALUES:
            return func(*args, **kwargs)
        name, first = func.__name__, given[0]
        if isinstance(first, DTensor) and name == "__set__":
            return self.assign(func, *args)
        if name.startswith("_fused_"):  # an optimizer's update of each value by itself; DTensor lacks that of SGD
            return func(*tree_map_only(DTensor, DTensor.to_local, args), **kwargs)
        in_place = name == "__setitem__" or name.endswith("_") and not name.endswith("__")
        mixed = func is torch.tensor or any(tensor.ndim and not isinstance(tensor, DTensor) for tensor in given)
        if in_place and isinstance(first, DTensor):
            if mixed:
                args, kwargs = tree_map_only(Tensor, partial(operand_for, first), (args, kwargs))
        elif in_place or mixed or torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
            args, kwargs = tree_map_only(DTensor, self.gather, (args, kwargs))
        result = func(*args, **kwargs)
        if not isinstance(result, DTensor):
            return result
        if first.ndim and not result.ndim:  # such as a norm, to be logged
            return self.gather(result)
        if result.placements[0].is_partial():  # a sum over the rows, which could not be changed in place
            return result.redistribute(placements=[Replicate()])
        return result

    def assign(self, setter: Callable[..., None], shard: DTensor, value: Any) -> None:
        if type(value) is Tensor:
            value = cut(value, shard)
        if setter == Tensor.data.__set__:  # type: ignore[attr-defined]
            shard.detach().copy_(value)  # torch would silently leave the shard as it was
        else:
            setter(shard, value)

    def gather(self, shard: DTensor) -> Tensor:
        """Its gradient is the mean over the ranks, as under DDP."""
        self.lockstep.check(f"use {self.names.get(shard, 'a sharded tensor')}", shard.shape)
        whole, ranks = shard.full_tensor(grad_placements=[Partial()]), shard.device_mesh.size()
        if whole.requires_grad:
            whole.register_hook(lambda gradient: gradient / ranks)
        return whole
