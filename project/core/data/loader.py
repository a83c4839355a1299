"""The loader. A batch is a pure function of its position, so there is no state to save and nothing to replay.

A source makes global batches, one for each optimizer step. The loader cuts each into `accumulation x devices` nearly
equal runs of rows. A short last batch is thus spread over a whole accumulation window, and every rank always has the
same number of batches.
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from torch.utils.data import DataLoader, Dataset

from ..batch import Batch
from ..engine.resume.workers import Workers
from ..errors import InputError


class Source(Protocol):
    def __len__(self) -> int:
        """Global batches in an epoch."""

    def size(self, step: int) -> int:
        """Rows in a global batch. `step` counts on through the epochs."""

    def take(self, step: int, rows: slice) -> tuple[Any, Any]:
        """Inputs and targets of some of those rows."""


@dataclass
class MicroBatches(Dataset[Batch | InputError]):
    source: Source
    rank: int = 0
    world: int = 1
    accumulation: int = 1

    def __len__(self) -> int:
        return len(self.source) * self.accumulation

    def __getitem__(self, position: int) -> Batch | InputError:
        step, micro = divmod(position, self.accumulation)
        size = self.source.size(step)
        share, shares = micro * self.world + self.rank, self.world * self.accumulation
        start, stop = share * size // shares, (share + 1) * size // shares
        rows = slice(start, stop) if stop > start else slice(0, size)  # DDP needs every rank to take every step
        try:
            return Batch(*self.source.take(step, rows), rows, size, step % len(self.source), real=stop > start)
        except InputError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback


class Positions:
    """A sampler that can be moved, also under persistent workers."""

    todo = range(0)

    def __iter__(self) -> Iterator[int]:
        return iter(self.todo)


def as_is(batch: Any) -> Any:
    return batch


class Loader:
    """Yields the rest of an epoch, from the (epoch, micro-batches done) that `position` gives when iteration begins."""

    resumes_itself = True  # so the engine need not skip what was used
    not_state = ("positions", "pool", "workers", "stop_workers")

    def __init__(
        self,
        batches: MicroBatches,
        position: Callable[[], tuple[int, int]] | None = None,
        pin_memory: bool = False,
        **workers: Any,
    ) -> None:
        self.batches, self.position, self.pin_memory = batches, position, pin_memory
        self.positions = Positions()
        self.stop_workers: Callable[[], Any] = lambda: None
        self.dataset = getattr(batches.source, "dataset", None)
        self.num_workers, self.persistent_workers = workers.get("num_workers", 0), workers.get("persistent_workers")
        self.pool = self.workers = None
        if self.num_workers:
            self.workers = Workers(None, as_is)
            common: dict[str, Any] = dict(
                sampler=self.positions, collate_fn=self.workers.collate, worker_init_fn=self.workers.start
            )
            self.pool = DataLoader(batches, batch_size=None, pin_memory=pin_memory, **common, **workers)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        epoch, done = self.position() if self.position else (0, 0)
        self.positions.todo = range(epoch * len(self) + done, (epoch + 1) * len(self))
        batches: Any = map(self.batches.__getitem__, self.positions)
        if self.pool is not None:
            if not self.pool.persistent_workers:
                self.stop_workers()
            batches = iter(self.pool)
            # Workers ignore the SIGTERM with which Python ends its children, so they are told to stop before that.
            self.stop_workers = weakref.finalize(self, batches._shutdown_workers)
        return self.checked(batches)

    def checked(self, batches: Iterator[Batch | InputError]) -> Iterator[Batch]:
        for batch in batches:
            if isinstance(batch, InputError):
                raise batch
            yield batch.pin_memory() if self.pin_memory and self.pool is None else batch
