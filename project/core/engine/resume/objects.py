"""How to look at any Python object from outside: what it holds, and whether that is still the same."""

import inspect
import io
import mmap
import os
import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from multiprocessing.sharedctypes import Synchronized
from types import CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.utilities import AttributeDict
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torch.utils.hooks import RemovableHandle

from ...batch import GENERATORS
from ...callback import CoreCallback
from ...runs.code import file_of, is_library

T = TypeVar("T")
SCALARS = frozenset({NoneType, bool, int, float, str})
CONTAINERS = (dict, list, deque, set, tuple, frozenset)
# What functions and their like hold, in place of attributes.
PARTS: dict[type, tuple[str, ...]] = {
    FunctionType: ("__code__", "__closure__", "__defaults__"),
    CellType: ("cell_contents",),
    MethodType: ("__self__", "__func__"),
    partial: ("func", "args", "keywords"),
    Synchronized: ("value",),
}
# The ways out of a run, and the machinery of a process. None of it is the run's state.
OUTSIDE = (
    Trainer,
    Strategy,
    Logger,
    Profiler,
    LightningOptimizer,
    CoreCallback,
    RemovableHandle,
    ModuleType,
    io.IOBase,
)
OUTSIDE_PACKAGES = {"wandb", "tqdm", "rich", "matplotlib", "logging", "weakref", "_abc"}
OUTSIDE_PACKAGES |= {"threading", "_thread", "multiprocessing", "concurrent"}
# Attributes that torch and torchmetrics add after `__init__`.
ADDED_LATER = {"_computed", "_compiled_call_impl", "_is_full_backward_hook"}
OF_SHARDING = ("__composable_api_", "_is_fsdp_", "_fsdp_")  # how the names of those that FSDP2 adds begin
FIXED = 1 << 8  # the flag of a class whose attributes cannot be set
UNIQUE = random.SystemRandom()
BULK = 256  # items of a container above which it is taken as one piece of data
READ_AT_MOST = 2**28  # bytes of one value, to tell whether it has changed


def is_own(kind: Any) -> bool:
    """Whether a class or a function is of this project or the user's, and not of an installed library."""
    return is_own_module(str(kind.__module__))


def per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return cache(function)  # mypy does not know that every class is hashable


@cache
def is_own_module(name: str) -> bool:
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names or top not in sys.modules:
        return False
    module = sys.modules[top]
    place = next(iter(vars(module).get("__path__", ())), file_of(module))  # a notebook has none
    return top in ("__main__", __name__.partition(".")[0]) or not place or not is_library(os.path.dirname(place))


@per_class
def kind_is_outside(kind: type) -> bool | None:
    """None where that depends on the object."""
    package = str(kind.__module__).partition(".")[0]
    if issubclass(kind, io.StringIO | io.BytesIO | nn.Module) or kind in PARTS:
        return False
    if issubclass(kind, OUTSIDE) or package in OUTSIDE_PACKAGES or str(kind.__module__).startswith("torch._dynamo."):
        return True
    if issubclass(kind, Callback):
        return package == "lightning"  # these have a `state_dict` for all that matters
    return (
        None if hasattr(kind, "close") and not is_own(kind) and not issubclass(kind, GeneratorType | Dataset) else False
    )


def is_outside(value: Any) -> bool:
    known = kind_is_outside(type(value))
    if known is None:
        try:
            pickle.Pickler(Checksum(), protocol=5).dump(value)
        except Exception:
            return True  # an open database or the like, as opposed to a simulator
    return bool(known)


def same(one: Any, other: Any) -> bool:
    """The same object, or the same number or text."""
    return one is other or (type(one) in SCALARS and type(one) is type(other) and repr(one) == repr(other))


def is_container(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object
    return isinstance(value, CONTAINERS) and not isinstance(value, torch.Size)


def is_plain_tensor(value: Any) -> bool:
    plain = type(value) in (Tensor, nn.Parameter) and value.layout is torch.strided
    return plain and not (value.is_quantized or value.is_nested or value.is_meta)


@per_class
def shows_all(kind: type) -> bool:
    """Whether the attributes of such an object are all that there is to it."""
    if kind in PARTS or kind is SimpleNamespace:
        return True
    if issubclass(kind, (*GENERATORS, Enum, type)):
        return False
    bases = set(kind.__mro__) - {object, Generic}
    if any(inspect.isbuiltin(vars(base).get("__new__")) or base.__flags__ & FIXED for base in bases):  # written in C
        return False
    pickles_itself = any(getattr(kind, name) is not getattr(object, name) for name in ("__reduce__", "__getstate__"))
    return not pickles_itself or is_own(kind) or issubclass(kind, nn.Module | Dataset | LightningDataModule)


def can_look_into(value: Any) -> bool:
    return is_container(value) or shows_all(type(value)) or (isinstance(value, type) and is_own(value))


def items_of(value: Any) -> list[Any]:
    """Of a container. A dict's keys and values take turns."""
    if not is_container(value):
        return []
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return list(value.flat if isinstance(value, np.ndarray) else value)


def put_items(container: Any, items: list[Any]) -> None:
    if isinstance(container, np.ndarray):
        for place, item in zip(np.ndindex(container.shape), items, strict=True):
            container[place] = item
        return
    container.clear()
    if isinstance(container, dict):
        for key, item in zip(items[::2], items[1::2], strict=True):
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


class Bare(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters()


@per_class
def not_state(kind: type) -> frozenset[str]:
    """The attributes that are Lightning's or torch's to look after, and those that the class lists in `not_state`."""
    names = {name for base in kind.__mro__ for name in vars(base).get("not_state", ())}
    if issubclass(kind, nn.Module | LightningDataModule):
        names |= {*vars(Bare()), *vars(LightningDataModule()), *ADDED_LATER}
        names -= {"training", "_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"}
    return frozenset(names | {"_iterator"} if issubclass(kind, DataLoader) else names)


@per_class
def only_state(kind: type) -> frozenset[str] | None:
    """For a subclass of a stock callback, the names that its own methods use. The others are in its `state_dict`."""
    stock = [base for base in kind.__mro__ if base.__module__.startswith("lightning.") and base is not Callback]
    if not stock or not issubclass(kind, Callback):
        return None
    methods = [each for base in kind.__mro__ if base not in stock for each in vars(base).values()]
    return frozenset(name for method in methods if inspect.isfunction(method) for name in method.__code__.co_names)


@per_class
def slots_of(kind: type) -> tuple[str, ...]:
    own = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return PARTS.get(kind) or tuple(name for each in own for name in each if inspect.ismemberdescriptor(each[name]))


def fields_of(value: Any) -> dict[str, Any]:
    """The attributes that may be state. A method is none, even where one instance has another."""
    if isinstance(value, type):
        members = {name: each for name, each in vars(value).items() if not name.startswith(("__", "_abc_", "_field"))}
        return {name: each for name, each in members.items() if not callable(each) and not hasattr(each, "__get__")}
    kind = type(value)
    fields = {} if kind in PARTS else dict(getattr(value, "__dict__", {}))
    for name in slots_of(kind):
        with suppress(AttributeError, ValueError):  # it is empty
            fields[name] = getattr(value, name)
    if not fields:
        return fields
    never, only = not_state(kind), only_state(kind)
    return {
        name: each
        for name, each in fields.items()
        if name not in never and (only is None or name in only)
        if not name.startswith(OF_SHARDING) and not inspect.isfunction(getattr(kind, name, None))
    }


def put_field(owner: Any, name: str, value: Any) -> None:
    """Past any `__setattr__`, which has had its say when the value was first set."""
    if isinstance(owner, type):
        type.__setattr__(owner, name, value)
    elif name in slots_of(type(owner)):
        object.__setattr__(owner, name, value)
    elif isinstance(owner, nn.Module) and name in owner._buffers:
        owner._buffers[name] = value
    else:
        (owner if isinstance(owner, AttributeDict) else vars(owner))[name] = value


def drop_field(owner: Any, name: str) -> None:
    with suppress(AttributeError):
        (type if isinstance(owner, type) else object).__delattr__(owner, name)


def hidden_state(value: Any) -> Any:
    """What a random generator, or an object that pickles itself, gives as its state. None for any other."""
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, random.Random):
        return None if isinstance(value, random.SystemRandom) else [value.getstate()]
    if isinstance(value, torch.Generator | np.random.RandomState):
        return value.get_state()
    if hasattr(type(value), "__setstate__") and not isinstance(value, Tensor):
        with suppress(Exception):
            return value.__getstate__()
    return None


def put_hidden_state(value: Any, state: Any) -> None:
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = state
    elif isinstance(value, random.Random):
        value.setstate(*state)
    elif isinstance(value, torch.Generator | np.random.RandomState):
        value.set_state(state)
    else:
        value.__setstate__(state)


def raw_bytes(value: Tensor | np.ndarray) -> np.ndarray:
    if isinstance(value, Tensor):
        flat = value.detach().resolve_conj().resolve_neg().cpu().contiguous().view(-1)
        return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8)


def is_mapped(array: Any) -> bool:
    """Whether its values are those of a file."""
    return isinstance(array, mmap.mmap) or (isinstance(array, np.ndarray) and is_mapped(array.base))


class Checksum:
    """A file that keeps only the checksum of what is written to it."""

    total = size = 0

    def write(self, data: Any) -> None:
        self.total, self.size = zlib.crc32(data, self.total), self.size + memoryview(data).nbytes
        if self.size > READ_AT_MOST:
            raise OverflowError


class Digest(pickle.Pickler):
    """Pickling is only a quick way to walk all of a value. What it writes is summed up, and never read."""

    def reducer_override(self, value: Any) -> Any:
        if value is list or value is str:  # which stand in below
            return NotImplemented
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return str, (value.dtype.str, value.shape, is_mapped(value) or zlib.crc32(raw_bytes(value).data))
        if is_plain_tensor(value) and value.nbytes <= READ_AT_MOST:
            return str, (str(value.dtype), *value.shape, zlib.crc32(raw_bytes(value).data))
        if is_plain_tensor(value):  # it may be a whole corpus, mapped from a file
            return str, (value.is_inference() or value._version, [part[:1] for part in value.detach().chunk(BULK)[1:]])
        if isinstance(value, type):
            return str, (value.__qualname__,)
        if isinstance(value, CodeType):
            return str, (value.co_code, value.co_names, value.co_consts)
        if is_outside(value):
            return str, ()
        if isinstance(value, GeneratorType):  # where it is cannot be seen, so one that is under way equals nothing
            state = inspect.getgeneratorstate(value)
            return str, (UNIQUE.getrandbits(64) if state == inspect.GEN_SUSPENDED else state,)
        if can_look_into(value):
            return list, (), None, iter([type(value), *items_of(value), fields_of(value)])
        return NotImplemented


def digest(value: Any) -> int:
    """Differs once anything in `value` does. Memory that cannot be written, as of an Arrow table, is not read."""
    checksum = Checksum()
    try:
        Digest(checksum, protocol=5, buffer_callback=lambda buffer: not buffer.raw().readonly).dump(value)
    except OverflowError:
        pass
    except Exception:  # no pickle can hold it, so at most an iterator's place is in there
        return UNIQUE.getrandbits(64) if hasattr(value, "__next__") else checksum.total
    return checksum.total
