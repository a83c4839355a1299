"""State that lives in plain attributes, which no `state_dict` has: counters, running tensors, a metric's sums."""

import random
from collections import OrderedDict, deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...workers import GENERATORS

ITEMS = 100_000  # in one attribute, above which it is taken for data and left alone
SCALARS = (type(None), bool, int, float, complex, str, bytes)
SEQUENCES = (list, tuple, set, deque)
KNOWN = ("builtins", "collections", "pathlib", "numpy", "torch", "lightning", __name__.partition(".")[0])

Saved = dict[str, dict[str, Any]]  # owner -> attribute -> packed value


class NotPlain(Exception):
    pass


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def leaves(value: Any, found: list[Any]) -> list[Any]:
    """All that a plain value is made of, with each container as its length."""
    if type(value) in (dict, OrderedDict, *SEQUENCES):
        if len(found) + len(value) > ITEMS:
            raise NotPlain
        found.append(len(value))
        for item in value.items() if isinstance(value, dict) else value:
            leaves(item, found)
    elif type(value) in (*SCALARS, Tensor) or type(value) is np.ndarray and value.dtype.kind in "biufc":
        found.append(value)
    elif isinstance(value, np.number | np.bool_):
        found.append(value.item())
    else:
        raise NotPlain
    return found


def mark(leaf: Any) -> Any:
    """Differs once the leaf has changed. A large array is not read for that."""
    if isinstance(leaf, Tensor):
        return id(leaf), None if leaf.is_inference() else leaf._version
    if isinstance(leaf, np.ndarray):
        return id(leaf), hash(leaf.tobytes()) if leaf.nbytes < 2**24 else None
    return repr(leaf) if isinstance(leaf, float) else leaf  # a NaN does not equal itself


def packed(value: Any) -> Any:
    """A copy that torch loads as data: deques and NumPy's values become tagged lists, and tensors go to the CPU."""
    if isinstance(value, dict):
        return [type(value).__name__, [(packed(key), packed(item)) for key, item in value.items()]]
    if isinstance(value, SEQUENCES):
        return [type(value).__name__, [packed(item) for item in value], getattr(value, "maxlen", None)]
    if isinstance(value, Tensor):
        return ["host" if value.is_cpu else "device", value.detach().to("cpu", copy=True)]
    if isinstance(value, np.ndarray | np.generic):
        return ["array" if isinstance(value, np.ndarray) else "number", torch.from_numpy(np.array(value))]
    return value


def unpacked(value: Any, device: torch.device | str) -> Any:
    if not isinstance(value, list):
        return value
    kind, content, *more = value
    if kind in ("host", "device"):
        return content.to(device if kind == "device" else "cpu", copy=True)
    if kind in ("array", "number"):
        return content.numpy().copy() if kind == "array" else content.numpy()[()]
    if kind in ("dict", "OrderedDict"):
        pairs = [(unpacked(key, device), unpacked(item, device)) for key, item in content]
        return dict(pairs) if kind == "dict" else OrderedDict(pairs)
    items = [unpacked(item, device) for item in content]
    return deque(items, *more) if kind == "deque" else {"list": list, "tuple": tuple, "set": set}[kind](items)


class Attributes:
    """Watches some objects. Only what has changed since the watch began is saved, so settings and data never are."""

    def __init__(self, owners: dict[str, Any], ignored: frozenset[str] = frozenset()) -> None:
        self.owners, self.ignored = owners, ignored
        self.first = {(owner, name): found for owner, name, _, found in self._plain()}  # keeps their ids taken
        self.marks = {key: [mark(leaf) for leaf in found] for key, found in self.first.items()}

    def _fields(self, owner: Any) -> dict[str, Any]:
        fields = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
        if isinstance(owner, nn.Module):
            fields = fields | {name: owner._buffers[name] for name in owner._non_persistent_buffers_set}
        return {name: value for name, value in fields.items() if name not in self.ignored}

    def _plain(self) -> list[tuple[str, str, Any, list[Any]]]:
        plain = []
        for key, owner in self.owners.items():
            for name, value in self._fields(owner).items():
                try:
                    plain.append((key, name, value, leaves(value, [])))
                except (NotPlain, RecursionError):
                    continue
        return plain

    def changed(self) -> Saved:
        saved: Saved = {}
        for key, name, value, found in self._plain():
            if self.marks.get((key, name)) != [mark(leaf) for leaf in found]:
                saved.setdefault(key, {})[name] = packed(value)
        for key, owner in self.owners.items():
            for name, value in self._fields(owner).items():
                if type(value) in GENERATORS:
                    saved.setdefault(key, {})[name] = ["generator", packed(generator_state(value))]
        return saved

    def restore(self, saved: Saved, device: torch.device | str = "cpu") -> None:
        for key, owner in self.owners.items():
            for name, value in saved.get(key, {}).items():
                if isinstance(value, list) and value[0] == "generator":
                    generator = self._fields(owner).get(name)
                    if type(generator) in GENERATORS:
                        set_generator_state(generator, unpacked(value[1], "cpu"))
                elif isinstance(owner, dict):
                    owner[name] = unpacked(value, device)
                else:
                    setattr(owner, name, unpacked(value, device))


def unseen(owners: list[Any], data: bool = False) -> list[str]:
    """The attributes that no checkpoint holds, and that may have state. A Dataset's never are saved."""
    names = []
    for owner in owners:
        dataset = data and isinstance(owner, torch.utils.data.Dataset)
        for name, value in getattr(owner, "__dict__", {}).items():
            items = value if type(value) in SEQUENCES else [value]
            kinds = {type(item) for item in items if dataset or not isinstance(item, GENERATORS)}
            foreign = [kind for kind in kinds if kind in GENERATORS or kind.__module__.partition(".")[0] not in KNOWN]
            if foreign and not callable(value) and not name.startswith("_"):
                names.append(f"{type(owner).__name__}.{name} ({foreign[0].__name__})")
    return list(dict.fromkeys(names))
