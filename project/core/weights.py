"""Trained weights: loading them without spare copies, saying what was loaded, and refusing when that is too little."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .errors import InputError

TRAINED, AVERAGED = "network.", "averaged."  # how the names in a task's `state_dict` begin
_TO_BE_LOADED: ContextVar[Collection[str]] = ContextVar("to_be_loaded", default=())


@contextmanager
def to_be_loaded(names: Collection[str]) -> Iterator[None]:
    """Around the making of a model that will get these entries of its `state_dict` from a checkpoint."""
    token = _TO_BE_LOADED.set(names)
    try:
        yield
    finally:
        _TO_BE_LOADED.reset(token)


def copy_for_average(network: nn.Module) -> nn.Module:
    """Its parameters that are `to_be_loaded` stay unwritten, and so take no memory until then."""
    blank = {
        id(parameter): nn.Parameter(torch.empty_like(parameter), requires_grad=False)
        for name, parameter in network.named_parameters()
        if AVERAGED + name in _TO_BE_LOADED.get() and type(parameter) is nn.Parameter
    }
    return copy.deepcopy(network, blank).requires_grad_(False)


def use_in_place(model: nn.Module, weights: Mapping[str, Any]) -> None:
    """Point the parameters at a mapped file's tensors. Loading then copies nothing, and what is unused stays on disk."""
    for name, parameter in model.named_parameters():
        if type(parameter) is nn.Parameter and isinstance(stored := weights.get(name), Tensor):
            own, theirs = ((each.shape, each.stride(), each.dtype, each.device) for each in (parameter, stored))
            if own == theirs:
                parameter.data = stored


def layer_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def listing(names: Iterable[str], most: int = 4) -> str:
    layers = list(dict.fromkeys(map(layer_of, names)))
    return ", ".join(layers[:most]) + (f" and {len(layers) - most} more" if len(layers) > most else "")


def head_of(network: nn.Module, outputs: int | None = None) -> list[str]:
    """The names of the parameters of the last layer; with `outputs`, of the last one that has that size."""
    parameters = dict(network.named_parameters())
    sized = [name for name, parameter in parameters.items() if outputs is None or outputs in parameter.shape]
    return [name for name in parameters if sized and layer_of(name) == layer_of(sized[-1])]


def account(network: nn.Module, fresh: Collection[str], unused: Collection[str], source: str) -> list[str]:
    """Lines for the header of a fit. Half of the network, a new head aside, must have come from `source`.

    Args:
        fresh: The names in `network` that got no value.
        unused: The names in `source` that found no place.
    """
    sizes = {name: 0 if is_lazy(value) else value.numel() for name, value in network.named_parameters()}
    new = [name for name in sizes if name in fresh]
    loaded, total = sum(size for name, size in sizes.items() if name not in fresh), sum(sizes.values())
    head = set(head_of(network)).intersection(new)
    body = {name: size for name, size in sizes.items() if name not in head}
    if not loaded or 2 * loaded < sum(body.values()) or 2 * (len(sizes) - len(new)) < len(body):
        has = f", and it has {listing(sorted(unused), 2)} to spare" if unused else ""
        raise InputError(
            f"{source} fits only {len(sizes) - len(new)} of the network's {len(sizes)} parameter tensors: "
            f"it has nothing of the right shape for {listing(new, 2)}{has}\n"
            "use the network that it was trained with; if only the names differ, as by a prefix, rename its keys"
        )
    notes = [f"loaded {loaded:,} of {total:,} parameters from {source}"]
    if fresh:
        notes.append(f"fresh: {listing([*new, *sorted(fresh)])}")
    if unused:
        notes.append(f"not used: {listing(sorted(unused))}")
    return notes


def load_matching(network: nn.Module, weights: Mapping[str, Any], source: str) -> list[str]:
    """Load all that has the same name and shape, and give the `account` of it."""
    own = network.state_dict(keep_vars=True)

    def fits(name: str) -> bool:
        shaped = isinstance(own[name], Tensor) and not is_lazy(own[name])
        return not shaped or own[name].shape == weights[name].shape

    matching = {name: weights[name] for name in own if name in weights and fits(name)}
    network.load_state_dict(matching, strict=False)
    loaded = {id(own[name]) for name in matching}  # tied weights have several names, of which a file may hold one
    fresh = {name for name, value in own.items() if id(value) not in loaded}
    return account(network, fresh, weights.keys() - own.keys(), source)


def weights_to_use(checkpoint: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The weights that a checkpoint's results stand for, by the names of the trained ones; and whether they are averaged.

    A task keeps its average beside its network. Lightning's `WeightAveraging` puts it in the network's place.
    """
    weights = checkpoint["state_dict"]
    twins = {name: AVERAGED + name.removeprefix(TRAINED) for name in weights if name.startswith(TRAINED)}
    if twins and weights.keys() >= set(twins.values()):
        return {name: weights[twins.get(name, name)] for name in weights if not name.startswith(AVERAGED)}, True
    return weights, "current_model_state" in checkpoint
