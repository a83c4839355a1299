"""Stand-ins for the parts of a user's DataLoader, by which a batch depends on its position alone."""

import copy
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ...batch import reseed
from .objects import is_own
from .workers import Passes, Workers, reseed_all

Key = tuple[int | str, ...]


def seeded(key: Key, indices: Any) -> Any:
    reseed_all(*key)
    return indices


@dataclass
class ForWorker:
    """Indices that seed the worker which receives them, just before it loads their batch."""

    key: Key
    indices: Any

    def __reduce__(self) -> Any:
        return seeded, (self.key, self.indices)


class Skipping:
    """Stands in for a loader's sampler, or its batch sampler."""

    def __init__(self, sampler: Any, workers: bool, key: Key) -> None:
        self.sampler, self.workers, self.key = sampler, workers, key
        self.rest: Iterator[tuple[int, Any]] | None = None  # of the pass that `go_to` has begun
        self.loading: deque[Any] = deque(maxlen=1024)  # the indices of the batches that are on their way

    def __len__(self) -> int:
        return len(self.sampler)

    def numbered(self) -> Iterator[tuple[int, Any]]:
        indices = None
        for number in itertools.count():
            reseed("order", *self.key, number)
            indices = iter(self.sampler) if indices is None else indices
            try:
                yield number, next(indices)
            except StopIteration:
                return

    def go_to(self, key: Key, done: int) -> tuple[int, Any]:
        """Begin a pass after so many batches. Returns how many there were, and the indices of the last."""
        self.key, self.loading = key, deque(maxlen=1024)
        self.rest = self.numbered()
        number, indices = deque([(-1, None), *deque(itertools.islice(self.rest, done), 1)], 1).pop()
        return number + 1, indices

    def __iter__(self) -> Iterator[Any]:
        rest, self.rest = self.rest or self.numbered(), None
        for number, indices in rest:
            self.loading.append(indices)
            yield (ForWorker if self.workers else seeded)(("batch", *self.key, number), indices)


def is_stock(loader: Any) -> bool:
    return type(loader).__iter__ is DataLoader.__iter__


@dataclass
class Reader:
    """A copy of a stock DataLoader with these parts in it. Any other iterable stays as it is."""

    loader: Any
    skipping: Skipping | None = None
    workers: Workers | None = None
    passes: Passes | None = None

    @classmethod
    def of(cls, loader: Any, key: Key = ()) -> "Reader":
        if not is_stock(loader):
            return cls(loader, workers=loader.workers if hasattr(loader, "resumes_itself") else None)
        reader = cls(copy.copy(loader))
        changes: dict[str, Any] = {"generator": None, "_iterator": None}
        if loader.num_workers:
            reader.workers = Workers(loader.worker_init_fn, loader.collate_fn)
            changes |= {"worker_init_fn": reader.workers.start, "collate_fn": reader.workers.collate}
        if not isinstance(loader.dataset, IterableDataset):
            name = "sampler" if loader.batch_sampler is None else "batch_sampler"
            reader.skipping = changes[name] = Skipping(getattr(loader, name), loader.num_workers > 0, key)
        elif loader.persistent_workers and is_own(type(loader.dataset)) and not key:
            reader.passes = changes["dataset"] = Passes(loader.dataset)
        else:
            changes["persistent_workers"] = False  # its workers are seeded as they start
        vars(reader.loader).update(changes)  # a DataLoader refuses them as assignments
        return reader
