"""Any value as data alone, which is JSON and a block of bytes, and the way back.

Nothing is unpickled. An object is filled in where it stands. If none stands there, it is made without running its code,
and only from a class that is `Allowed`.
"""

import array
import dataclasses
import datetime
import inspect
import itertools
import math
import random
import sys
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cache
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .objects import (
    CONTAINERS,
    SCALARS,
    can_look_into,
    digest,
    drop_field,
    fields_of,
    hidden_state,
    is_container,
    is_outside,
    is_own,
    is_plain_tensor,
    items_of,
    put_field,
    put_hidden_state,
    put_items,
    raw_bytes,
    same,
)

Packed = Any  # a scalar, or a list: a tag, the name by which later values refer to this one, and what the tag needs
MISSING: Any = object()

# Small values, each as the arguments that make it again.
VALUES: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys([Decimal, Fraction, type(Path()), type(PurePath())], lambda value: [str(value)]),
    **dict.fromkeys([range, slice], lambda value: [value.start, value.stop, value.step]),
    **dict.fromkeys([datetime.datetime, datetime.date, datetime.timedelta], lambda value: value.__reduce__()[1]),
    **dict.fromkeys([datetime.timezone, torch.device, torch.Size], lambda value: value.__reduce__()[1]),
    complex: lambda value: [value.real, value.imag],
    bytearray: lambda value: [bytes(value)],
    array.array: lambda value: [value.typecode, value.tobytes()],
    itertools.count: lambda value: [float(each) if "." in each else int(each) for each in repr(value)[6:-1].split(",")],
    MethodType: lambda value: [value.__func__, value.__self__],
}
NEW_GENERATORS: dict[type, Callable[[], Any]] = {
    np.random.Generator: np.random.default_rng,
    **{kind: kind for kind in (np.random.RandomState, random.Random, torch.Generator)},
}
DTYPES = {str(each): each for each in vars(torch).values() if type(each) is torch.dtype}
RECORDS = (*CONTAINERS, OrderedDict, defaultdict, Counter, SimpleNamespace, Namespace, np.ndarray, int, float)
CORE = __name__.rsplit(".", 3)[0]
LAYERS = ("torch.nn.modules.", "torch.nn.functional", "torch._C._nn", "torch.distributions.", "torchvision.transforms.")


def name_of(found: Any) -> list[str]:
    name = found.__name__ if isinstance(found, BuiltinFunctionType) else found.__qualname__
    return [str(found.__module__), name]


class Allowed:
    """The classes and functions that a checkpoint may name. `modules` define the classes that the run began with."""

    def __init__(self, modules: set[str]) -> None:
        self.modules = modules
        self.find = cache(self.search)

    def __contains__(self, found: Any) -> bool:
        if not isinstance(found, type):
            return self.find(*name_of(found)) is found
        is_record = dataclasses.is_dataclass(found) or issubclass(found, tuple | Enum) or found in RECORDS
        known = is_own(found) or found.__module__ in self.modules or found.__module__.startswith(LAYERS)
        return (is_record or known) and not hasattr(found, "__del__")

    def search(self, module: str, name: str) -> Any:
        """Nothing is imported for it."""
        found: Any = sys.modules.get(module)
        for part in name.split("."):
            found = inspect.getattr_static(found, part, None)
        if isinstance(found, FunctionType | BuiltinFunctionType):
            of_users = is_own(found) and not found.__module__.startswith(CORE)
            is_operation = isinstance(found, BuiltinFunctionType) and found.__module__ == "torch"
            return found if of_users or is_operation or str(found.__module__).startswith(LAYERS) else None
        if not isinstance(found, type):  # a class that was made inside a function, or a named tuple under another name
            found = next((kind for kind in subclasses(object) if name_of(kind) == [module, name]), None)
        return found if found and found in self else None


def subclasses(base: type) -> Iterator[type]:
    """The latest first."""
    children: list[type] = type.__subclasses__(base)
    for child in reversed(children):
        yield child
        yield from subclasses(child)


class Packer:
    """`names` are those of the objects, by id, that the resumed run has too."""

    def __init__(self, names: dict[int, str], allowed: Allowed) -> None:
        self.names, self.allowed = names, allowed
        self.bytes = bytearray()
        self.room = math.inf  # the length that `bytes` may reach
        self.seen: list[Any] = []  # so that no id is used twice
        self.lost: list[Any] = []  # what only the user's own hooks can make again

    def pack(self, value: Any) -> Packed:
        if type(value) in SCALARS:
            return value
        if id(value) in self.names:
            return ["name", self.names[id(value)]]
        if is_outside(value):
            return ["outside", None]
        name = self.names[id(value)] = f"#{len(self.seen)}"
        self.seen.append(value)
        tag, *details = self.describe(value)
        return [tag, name, *details]

    def forget_since(self, count: int) -> None:
        """Take back the names of all but the first `count` values, whose packed form is thrown away."""
        for value in self.seen[count:]:
            self.names.pop(id(value), None)

    def block(self, raw: Any) -> list[int]:
        start = len(self.bytes)
        if start + memoryview(raw).nbytes > self.room:
            raise OverflowError
        self.bytes += memoryview(raw)
        return [start, len(self.bytes)]

    def describe(self, value: Any) -> list[Any]:
        kind = type(value)
        if is_plain_tensor(value):
            strides = torch.empty_like(value, device="meta").stride() if not value.is_contiguous() else None
            flags = value.is_cpu, kind is nn.Parameter, value.requires_grad and value.is_leaf
            return ["tensor", self.block(raw_bytes(value)), str(value.dtype), value.shape, strides, *flags]
        if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            dtype = np.lib.format.dtype_to_descr(value.dtype)
            return ["array", self.block(raw_bytes(value)), self.pack(dtype), value.shape, kind is np.ndarray]
        if kind is bytes:
            return ["bytes", self.block(value)]
        if kind is torch.dtype:
            return ["dtype", str(value)]
        if kind in VALUES:
            return ["value", kind.__name__, [self.pack(part) for part in VALUES[kind](value)]]
        if isinstance(value, Enum):
            return ["member", *name_of(kind), self.pack(value.value)]
        if isinstance(value, type | FunctionType | BuiltinFunctionType) and value in self.allowed:
            return ["by_name", *name_of(value)]
        if can_look_into(value):
            if kind not in self.allowed:
                self.lost.append(value)
            items = [self.pack(item) for item in items_of(value)]  # in the order in which they are unpacked
            factory = self.pack(value.default_factory) if isinstance(value, defaultdict) else None
            fields = {name: self.pack(field) for name, field in fields_of(value).items()}
            return ["object", *name_of(kind), items, fields, size_of(value), factory]
        state, lost, seen = hidden_state(value), len(self.lost), len(self.seen)
        packed = self.pack(state)
        if state is not None and len(self.lost) == lost:
            self.lost += [] if kind in NEW_GENERATORS else [value]
            return ["state", *name_of(kind), packed]
        self.forget_since(seen)
        self.lost[lost:] = [value]
        return ["opaque", *name_of(kind), digest(value)]


class Unpacker:
    """`named` are the objects that packed values refer to. Each method takes what stands in the value's place."""

    def __init__(self, data: Tensor, named: dict[str, Any], allowed: Allowed, device: torch.device) -> None:
        self.data, self.named, self.find, self.device = data.numpy(), named, allowed.find, device
        self.taken = {id(value) for value in named.values()}  # so these are never filled in as something else
        self.failures = 0

    def unpack(self, packed: Packed, there: Any = MISSING) -> Any:
        if not isinstance(packed, list):
            return packed
        tag, name, *details = packed
        if tag == "name":
            return self.named[name] if name in self.named else self.failed(there)
        if tag == "outside":
            return there if is_outside(there) else self.failed(there)
        free = MISSING if id(there) in self.taken else there
        try:
            value = self.object(name, free, *details) if tag == "object" else getattr(self, tag)(free, *details)
        except (AttributeError, TypeError, ValueError):  # what stands there does not let itself be filled in
            value = MISSING
        if value is MISSING:
            return self.failed(there)
        self.named[name] = value
        self.taken.add(id(value))
        return value

    def failed(self, there: Any) -> Any:
        self.failures += 1
        return None if there is MISSING else there

    def tensor(self, there: Any, block: list[int], dtype: str, shape: Any, strides: Any, *flags: bool) -> Any:
        on_host, is_parameter, requires_grad = flags
        value = torch.empty(shape, dtype=DTYPES[dtype])
        raw_bytes(value)[:] = self.data[slice(*block)]
        value = torch.empty_strided(shape, strides, dtype=value.dtype).copy_(value) if strides else value
        value = value if on_host else value.to(self.device)
        if not is_plain_tensor(there) or not there.is_leaf or is_parameter != isinstance(there, nn.Parameter):
            return nn.Parameter(value, requires_grad) if is_parameter else value.requires_grad_(requires_grad)
        if not (is_parameter or requires_grad):
            return value
        there.data = value  # an optimizer may hold it
        return there.requires_grad_(requires_grad)

    def array(self, there: Any, block: list[int], dtype: Packed, shape: Any, is_array: bool) -> Any:
        kind = np.lib.format.descr_to_dtype(self.unpack(dtype))
        value = self.data[slice(*block)].copy().view(kind).reshape(shape)  # NumPy refuses a view as objects
        return value if is_array else value[()]

    def bytes(self, there: Any, block: list[int]) -> Any:
        return self.data[slice(*block)].tobytes()

    def dtype(self, there: Any, name: str) -> Any:
        return DTYPES[name]

    def value(self, there: Any, name: str, parts: list[Packed]) -> Any:
        failures, kind = self.failures, next(kind for kind in VALUES if kind.__name__ == name)
        standing = VALUES[kind](there) if type(there) is kind else []
        arguments = self.each(parts, standing)
        return kind(*arguments) if self.failures == failures else MISSING

    def member(self, there: Any, module: str, name: str, value: Packed) -> Any:
        kind = self.find(module, name)
        return kind(self.unpack(value)) if isinstance(kind, type) and issubclass(kind, Enum) else MISSING

    def by_name(self, there: Any, module: str, name: str) -> Any:
        return self.find(module, name) or MISSING

    def state(self, there: Any, module: str, name: str, state: Packed) -> Any:
        if name_of(type(there)) != [module, name]:
            there = next((make() for kind, make in NEW_GENERATORS.items() if name_of(kind) == [module, name]), MISSING)
        if there is not MISSING:
            put_hidden_state(there, self.unpack(state))
        return there

    def opaque(self, there: Any, module: str, name: str, expected: int) -> Any:
        return there if name_of(type(there)) == [module, name] and digest(there) == expected else MISSING

    def each(self, packed: list[Packed], standing: list[Any]) -> list[Any]:
        return list(map(self.unpack, packed, itertools.chain(standing, itertools.repeat(MISSING))))

    def object(
        self, key: str, there: Any, module: str, name: str, items: list[Packed], fields: Packed, size: Any, factory: Any
    ) -> Any:
        fits = name_of(type(there)) == [module, name] and size_of(there) == size
        kind = type(there) if fits else self.find(module, name)
        if not isinstance(kind, type):
            return MISSING
        if issubclass(kind, tuple | frozenset):
            base = tuple if issubclass(kind, tuple) else frozenset
            parts = self.each(items, items_of(there))
            if fits and len(parts) == len(there) and all(map(same, parts, there)):
                return there
            value = kind(parts) if hasattr(kind, "n_fields") else base.__new__(kind, parts)  # type: ignore[arg-type, type-var]
        else:
            value = self.named[key] = there if fits else blank(kind, size)
            self.taken.add(id(value))
            if is_container(value):
                put_items(value, self.each(items, items_of(value)))
            if isinstance(value, defaultdict):
                value.default_factory = self.unpack(factory, value.default_factory)
        standing = fields_of(value)
        for field in standing.keys() - fields.keys():
            drop_field(value, field)
        for field, packed in fields.items():
            part = self.unpack(packed, standing.get(field, MISSING))
            if not same(part, standing.get(field, MISSING)):
                put_field(value, field, part)
        return value


def size_of(value: Any) -> Any:
    """What of a container is fixed as it is made."""
    return list(value.shape) if isinstance(value, np.ndarray) else value.maxlen if isinstance(value, deque) else None


def blank(kind: Any, size: Any) -> Any:
    """An object that its own `__new__` and `__init__` have had no part in."""
    if kind is np.ndarray:
        return np.empty(size, object)
    base = next(
        base for base in (OrderedDict, defaultdict, *CONTAINERS, SimpleNamespace, object) if issubclass(kind, base)
    )
    value: Any = base.__new__(kind)
    if base is deque:
        deque.__init__(value, (), size)
    if issubclass(kind, nn.Module):
        nn.Module.__init__(value)  # for its tables of hooks
    return value
