"""Any training loader, made to start an epoch at any batch, with the batches that an unbroken run would have had.

Each batch is made with the global generators seeded from its place, in a worker as in this process. A map-style
loader then skips indices without loading them. A stream is set by its `state_dict`, or else read up to the place.
"""

import copy
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ...batch import reseed
from ...runs.terminal import notice
from ...workers import outlive_signals, own_generators
from .attributes import Attributes

Key = tuple[int | str, ...]


def seeded(key: Key, indices: Any) -> Any:
    reseed(*key)
    return indices


@dataclass
class ForWorker:
    """Indices that seed the worker which receives them, just before it loads their batch."""

    key: Key
    indices: Any

    def __reduce__(self) -> Any:
        return seeded, (self.key, self.indices)


@dataclass
class Skipping:
    """Stands in for a loader's sampler, or its batch sampler."""

    sampler: Any
    workers: bool
    key: Key = ()
    skip: int = 0
    sizes: deque[int | None] = field(default_factory=deque)  # the samples of each batch that is being loaded

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        indices = None
        for number in itertools.count():
            reseed("order", *self.key, number)
            indices = indices or iter(self.sampler)
            try:
                drawn = next(indices)
            except StopIteration:
                return
            if number >= self.skip:
                self.sizes.append(len(drawn) if isinstance(drawn, list) else None)
                yield (ForWorker if self.workers else seeded)(("batch", *self.key, number), drawn)


def start_worker(own: Callable[[int], None] | None, worker: int) -> None:
    outlive_signals()
    if own:
        own(worker)


def steady(loader: Any, key: Key = ()) -> tuple[Any, Skipping | None]:
    """A copy of a stock DataLoader whose batches depend on their place alone, and the sampler that sets the place."""
    if type(loader).__iter__ is not DataLoader.__iter__:
        return loader, None
    changes: dict[str, Any] = {"generator": None, "_iterator": None}
    changes["worker_init_fn"] = partial(start_worker, loader.worker_init_fn)
    skipping = None
    if isinstance(loader.dataset, IterableDataset):
        changes["persistent_workers"] = False  # a stream's workers are seeded as they start
    else:
        name = "sampler" if loader.batch_sampler is None else "batch_sampler"
        skipping = changes[name] = Skipping(getattr(loader, name), loader.num_workers > 0, key)
    reader = copy.copy(loader)
    vars(reader).update(changes)  # a DataLoader refuses them as assignments
    return reader, skipping


def is_stateful(candidate: Any) -> bool:
    return hasattr(candidate, "state_dict") and hasattr(candidate, "load_state_dict")


class ResumableLoader:
    """Beside a longer loader, a short one makes several passes in an epoch."""

    def __init__(self, loader: Any, key: Key) -> None:
        self.loader, self.key = loader, key
        self.epoch: int | None = None
        self.passes = self.done = 0  # finished in this epoch, and batches of the current one
        self.drawn: int | None = None  # the samples of the latest batch, where a sampler chose them
        self.restored: dict[str, Any] | None = None
        self.reader, self.skipping = loader, None
        self.stop_workers: Callable[[], Any] = lambda: None
        dataset, workers = getattr(loader, "dataset", None), getattr(loader, "num_workers", 0)
        streams = isinstance(dataset, IterableDataset)
        # The workers' copies of a data set have the state, and the original does not.
        self.stream = next(filter(is_stateful, [loader, dataset] if streams and not workers else [loader]), None)
        owners = {} if self.stream else {"loader": loader}
        if isinstance(loader, DataLoader) and not self.stream:
            owners = {"sampler": loader.sampler, "batch_sampler": loader.batch_sampler}
            owners["inner"] = dataset if streams else getattr(loader.batch_sampler, "sampler", None)
            self.reader, self.skipping = steady(loader)
        if self.skipping:
            for warning in own_generators(dataset, workers):
                notice(warning)
        self.attributes = Attributes(owners)
        self.at_start: dict[str, Any] = {}  # the attributes when the pass began
        self.before_latest: dict[str, Any] = {}  # the state before the latest fetch, which may have been one ahead

    def __len__(self) -> int:
        return len(self.loader)

    def restore(self, saved: dict[str, Any]) -> None:
        self.restored = saved
        self.attributes.restore(saved.get("attributes", {}))
        if self.stream and "stream" in saved:
            self.stream.load_state_dict(saved["stream"])

    def begin(self, epoch: int) -> None:
        self.epoch, self.passes = epoch, -1

    def __iter__(self) -> Iterator[Any]:
        if self.epoch is None:  # Lightning starts to fetch before a checkpoint is restored, or an epoch begun
            return iter(())
        if self.restored and self.restored["passes"] and self.passes < 0:
            self.passes = 0
            return iter(())  # which tells Lightning that this loader has been used up once
        saved, self.restored = self.restored or {}, None
        self.passes, self.done = saved.get("passes", self.passes + 1), saved.get("done", 0)
        self.at_start = self.attributes.changed()
        return self._batches((*self.key, self.epoch, self.passes), placed="stream" in saved)

    def _batches(self, key: Key, placed: bool) -> Iterator[Any]:
        if self.skipping:
            self.skipping.key, self.skipping.skip, self.skipping.sizes = key, self.done, deque()
        first = self.done if self.skipping or placed else 0
        self.before_latest = self.state()
        batches = self._open(key)
        for number in itertools.count(first):
            if number > first and number >= self.done:
                self.before_latest = self.state()
            if not self.skipping:
                reseed("batch", *key, number)
            try:
                batch = next(batches)
            except StopIteration:
                if placed and number == 0:  # its state was that of the end of the pass before
                    yield from self._batches(key, placed=False)
                return
            if number >= self.done:
                self.done = number + 1
                self.drawn = self.skipping.sizes.popleft() if self.skipping and self.skipping.sizes else None
                yield batch

    def _open(self, key: Key) -> Iterator[Any]:
        if not getattr(self.reader, "persistent_workers", False):
            self.stop_workers()
        reseed("pass", *key)
        batches = iter(self.reader)
        if self.reader is not self.loader and self.reader.num_workers:
            self.stop_workers = weakref.finalize(self, batches._shutdown_workers)
        return batches

    def state(self, epoch_ended: bool = False) -> dict[str, Any]:
        state = {"passes": max(self.passes, 0), "done": self.done, "attributes": self.at_start}
        if epoch_ended:
            state = {"passes": 0, "done": 0, "attributes": self.attributes.changed()}
        return state | ({"stream": copy.deepcopy(self.stream.state_dict())} if self.stream else {})

    def state_after(self, batches: int) -> dict[str, Any]:
        """For a checkpoint that says only how many batches of the epoch were done."""
        try:
            passes, done = divmod(batches, len(self))
        except TypeError:
            passes, done = 0, batches
        return {"passes": passes, "done": done}
