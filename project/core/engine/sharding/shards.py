"""Applies FSDP2 to any module, and takes it off again: for a validation, and for good once training has ended.

FSDP2 has no way back of its own. So this file, alone, handles the hooks and attributes that `fully_shard` leaves.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed._composable_state import _module_state_mapping
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate
from torch.utils._pytree import tree_leaves, tree_map_only

from .lockstep import Lockstep
from .operations import own_rows

PARTS = 12  # a unit has at most this share of the network, unless it is a single layer
HOOKS = ["_forward_pre_hooks", "_forward_hooks", "_state_dict_pre_hooks"]
HOOKS += ["_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"]


def size_of(layer: nn.Module, recurse: bool = True) -> int:
    return sum(parameter.numel() for parameter in layer.parameters(recurse))


def uses(layer: nn.Module) -> Counter[Tensor]:
    return Counter(parameter for _, parameter in layer.named_parameters(remove_duplicate=False))


def units_in(layer: nn.Module, limit: float, everywhere: Counter[Tensor]) -> Iterator[nn.Module]:
    """The submodules whose weights are gathered together while they are called, the inner ones first."""
    for child in layer.children():
        size, own = size_of(child), size_of(child, recurse=False)
        first = next(each for each in child.modules() if not list(each.children()))
        possible = (
            type(child).forward is not nn.Module.forward  # a container is never called
            and all(everywhere[parameter] == count for parameter, count in uses(child).items())  # nothing is tied
            and not getattr(first, "inplace", False)  # FSDP2 forbids changing a unit's input
        )
        small = size <= limit or own > size / 2
        if not (possible and small):
            yield from units_in(child, limit, everywhere)
        if possible and (size if small else own):
            yield child


def tensors_inside(value: Any, depth: int = 3) -> Iterator[Tensor]:
    """Also those in an object's attributes, such as a distribution's, where FSDP2 does not look."""
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            yield leaf if leaf._base is None else leaf._base  # whose hook outlasts a change in place
        elif depth and not callable(leaf):
            yield from tensors_inside(getattr(leaf, "__dict__", {}), depth - 1)


def is_borrowed(output: Tensor) -> bool:
    """A view may be of weights that are about to be freed, and changing one in place would cut FSDP2's hook off."""
    return output._base is not None or isinstance(output, nn.Parameter)


class Root(nn.ModuleList):
    """FSDP2 wants one root that is called first. A LightningModule's steps need not call the module."""

    def forward(self) -> None: ...


class Shards:
    def __init__(self, module: nn.Module, network: nn.Module, mesh: DeviceMesh, lockstep: Lockstep) -> None:
        self.lockstep = lockstep
        self.wholes: dict[str, nn.Parameter] = {}  # while these take the place of the shards
        self.places: dict[str, list[tuple[nn.Module, str]]] = {}  # where each parameter is registered
        originals = {parameter: name for name, parameter in module.named_parameters()}
        for layer in module.modules():
            for attribute, parameter in layer.named_parameters(recurse=False, remove_duplicate=False):
                self.places.setdefault(originals[parameter], []).append((layer, attribute))
        self.classes = {layer: type(layer) for layer in module.modules()}
        registries = [held for layer in self.classes for held in (vars(layer), *(vars(layer)[name] for name in HOOKS))]
        known = [set(held) for held in registries]
        self.units = list(dict.fromkeys(units_in(module, size_of(network) / PARTS, uses(module))))
        # FSDP2 takes no single numbers. Each rank keeps those whole, and `AsIfWhole` averages their gradients.
        numbers = {parameter: name for parameter, name in originals.items() if not parameter.ndim}
        del originals, parameter  # each whole weight is freed as soon as it is sharded
        self.root = Root([module])
        for unit in (*self.units, self.root):
            fully_shard(unit, mesh=mesh, reshard_after_forward=True, ignored_params=set(numbers))
        for number, name in numbers.items():
            self.put(name, nn.Parameter(DTensor.from_local(number.data, mesh, [Replicate()]), number.requires_grad))
        self.root()
        self.added = [(held, key) for held, keys in zip(registries, known, strict=True) for key in held.keys() - keys]
        self.shards: dict[str, Any] = dict(module.named_parameters())
        self.names: dict[Tensor, str] = {shard: name for name, shard in self.shards.items()}  # and of gathered weights
        paths = {layer: path for path, layer in module.named_modules()}
        for unit in self.units:
            self.watch(unit, paths[unit])

    def put(self, name: str, parameter: nn.Parameter) -> None:
        for layer, attribute in self.places[name]:
            setattr(layer, attribute, parameter)

    def watch(self, unit: nn.Module, path: str) -> None:
        """FSDP2's two hooks are the unit's first and its last."""
        before, after = unit._forward_pre_hooks, unit._forward_hooks
        first, last = next(iter(before)), next(reversed(after))
        before[first] = partial(self.enter, before[first], path)
        after[last] = partial(self.leave, after[last], [self.names[shard] for shard in unit.parameters()])

    def enter(self, gather: Callable[..., Any], path: str, unit: nn.Module, args: Any, kwargs: Any) -> Any:
        if self.wholes:
            return None
        with torch._C.DisableTorchFunction():
            self.lockstep.check(f"call {path}")
            return gather(unit, args, kwargs)

    def leave(self, free: Callable[..., Any], names: list[str], unit: nn.Module, args: Any, output: Any) -> Any:
        if self.wholes:
            return None
        with torch._C.DisableTorchFunction():
            for name in names:
                gathered = getattr(*self.places[name][0])
                if not isinstance(gathered, DTensor):
                    self.names[gathered] = name
                    self.write_back(name, gathered)  # `forward` may change its weights, as a `max_norm` does
            if any(isinstance(leaf, Tensor) and is_borrowed(leaf) for leaf in tree_leaves(output)):
                output = tree_map_only(Tensor, lambda each: each.clone() if is_borrowed(each) else each, output)
            free(unit, args, list(tensors_inside(output)))
        return output

    @torch.no_grad()
    def write_back(self, name: str, whole: Tensor) -> None:
        self.shards[name].to_local().data.copy_(own_rows(whole, self.shards[name]))

    @torch.no_grad()
    def gather(self) -> None:
        """Make the module an ordinary one, which each rank can use on its own. Every rank must call this."""
        for name, shard in () if self.wholes else self.shards.items():
            self.wholes[name] = nn.Parameter(shard.full_tensor(), shard.requires_grad)
            self.put(name, self.wholes[name])

    def scatter(self) -> None:
        """Back to the shards, which keep what has been done to the whole weights."""
        while self.wholes:
            name, whole = self.wholes.popitem()
            self.write_back(name, whole)
            self.put(name, self.shards[name].requires_grad_(whole.requires_grad))

    def remove(self) -> None:
        """After `gather`. The module can then be copied, pickled, exported and trained again."""
        for layer, kind in self.classes.items():
            layer.__class__ = kind
            _module_state_mapping.pop(layer, None)
        for held, key in self.added:
            held.pop(key, None)
