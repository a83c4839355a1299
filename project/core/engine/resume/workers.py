"""What goes on inside a DataLoader's workers, each of which has its own copy of the data set."""

import random
import signal
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from ...batch import GENERATORS, reseed
from ...errors import STOPPING
from .objects import BULK, SCALARS, can_look_into, digest, fields_of, is_outside, is_own, items_of

GRACE = 120  # seconds
OWN_GENERATORS: list[Any] = []  # in a worker, those of its data set


def outlive_signals() -> None:
    """Ctrl-C and job schedulers signal every process. Workers must outlive the step that is then finished."""
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "alarm"):  # SIGTERM is also how torch and Python end a worker that is stuck
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(GRACE))


def reseed_all(*key: int | str) -> None:
    """In a worker, also the data set's own generators. Their copies would repeat the draws of every other worker."""
    for seed, generator in enumerate(OWN_GENERATORS, reseed(*key) + 1):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        elif isinstance(generator, random.Random | np.random.RandomState):
            generator.seed(seed % 2**32)
        else:
            generator.manual_seed(seed)


def objects_in(*values: Any) -> list[Any]:
    """All but those in long containers, which are the data."""
    found: dict[int, Any] = {}
    todo = list(values)
    while todo:
        value = todo.pop()
        if type(value) in SCALARS or id(value) in found or is_outside(value):
            continue
        found[id(value)] = value
        if can_look_into(value):
            long = isinstance(value, dict | list | tuple | set | np.ndarray) and len(value) > BULK
            of_datasets = long and isinstance(value, list) and isinstance(value[0], Dataset)
            todo += [*fields_of(value).values(), *(items_of(value) if of_datasets or not long else ())]
    return list(found.values())


class Workers:
    """Stands in for a loader's `worker_init_fn` and `collate_fn`, and finds out whether the workers keep state."""

    def __init__(self, start: Callable[[int], None] | None, collate: Callable[[Any], Any]) -> None:
        self.own_start, self.own_collate = start, collate
        self.keep_state = torch.tensor(False).share_memory_()
        self.numbers: list[tuple[dict[str, Any], str, Any]] = []

    def start(self, worker: int) -> None:
        outlive_signals()
        info: Any = get_worker_info()
        if isinstance(info.dataset, Passes):
            object.__setattr__(info, "dataset", info.dataset.stream)  # for the user's code, which may ask for it
        if self.own_start:
            self.own_start(worker)
        if isinstance(info.dataset, IterableDataset):
            return  # it is read again from its start, whatever it keeps
        found = objects_in(info.dataset, self.own_collate)
        OWN_GENERATORS[:] = [each for each in found if isinstance(each, GENERATORS)]
        self.numbers = [
            (vars(each), name, value)
            for each in found
            if is_own(type(each)) and hasattr(each, "__dict__")
            for name, value in fields_of(each).items()
            if type(value) in (int, float) and value == value
        ]

    def collate(self, samples: Any) -> Any:
        batch = self.own_collate(samples)
        if any(fields.get(name, value) != value for fields, name, value in self.numbers):
            self.keep_state.fill_(True)
        return batch


class Passes(IterableDataset[Any]):
    """A stream under persistent workers. Each pass has a seed of its own, and so can be read without those before it,
    if `verdict` shows that they leave nothing behind."""

    UNKNOWN, INDEPENDENT, DEPENDENT = range(3)

    def __init__(self, stream: IterableDataset[Any]) -> None:
        self.stream = stream
        self.seed, self.verdict = torch.tensor(0).share_memory_(), torch.tensor(self.UNKNOWN).share_memory_()
        self.first: int | None = None

    def __iter__(self) -> Iterator[Any]:
        info: Any = get_worker_info()
        reseed(int(self.seed), info.id)
        now = digest(self.stream)
        if self.first is None:
            self.first = now
        elif now != self.first or self.verdict == self.UNKNOWN:
            self.verdict.fill_(self.INDEPENDENT if now == self.first else self.DEPENDENT)
        return iter(self.stream)
