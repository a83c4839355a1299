"""Any training loader, made to start an epoch at any batch, with the batches that an unbroken run would have had.

Each batch is made with the generators seeded from its position, in a worker as in this process. A resume puts the
loader's objects back as they were when the pass began. A map-style loader then skips indices without loading them, and
a stream is read up to the position. Only where that takes too long is a stream set by its own `state_dict`.
"""

import itertools
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ...batch import reseed
from ...errors import RunError
from ...runs.terminal import notice
from .objects import is_own
from .readers import Key, Reader, is_stock
from .watch import Role, Snapshot, Watch
from .workers import Passes, Workers

READ_SECONDS = 60  # that reading past what was used may take, if the stream has a `state_dict`
BOOKMARK_SECONDS = 5  # between two calls of that `state_dict`, and of reading before its whole time is estimated
LENGTHS_VARY = 0.9  # the share of its last pass that a stream without a length may come to, as by a random filter
END: Any = object()


@dataclass
class Bookmark:
    """A stream's own state before batch number `done`."""

    done: int
    state: Snapshot
    next_batches: list[int] = field(default_factory=list)  # the checksum of one from each worker, to test the state by


@dataclass
class Progress:
    """Where a loader is. A checkpoint holds these fields."""

    passes: int = 0  # finished in this epoch: beside a longer loader, a short one makes several
    done: int = 0  # batches of the current pass
    ended: bool = False
    at_start: Snapshot | None = None  # the loader's objects as the pass began
    bookmark: dict[str, Any] | None = None
    length: int | None = None  # of the pass before
    ahead: Snapshot | bool = False  # whether Lightning had fetched the latest batch without using it; or that batch
    latest: int | None = None  # the checksum of the latest batch or its indices, where the model may have had a part
    workers: int | None = None
    workers_keep_state: bool = False
    at_fork: Snapshot | None = None  # the objects as persistent workers got them
    earlier: list[tuple[Key, int]] = field(default_factory=list)  # their passes, which left state in them, and lengths


def is_stateful(candidate: Any) -> bool:
    return hasattr(candidate, "state_dict") and hasattr(candidate, "load_state_dict")


class ResumableLoader:
    def __init__(self, loader: Any, key: Key, watch: Watch) -> None:
        self.loader, self.key, self.watch = loader, key, watch
        self.reader = Reader.of(loader)
        self.ours = hasattr(loader, "resumes_itself")
        self.dataset, self.workers = getattr(loader, "dataset", None), getattr(loader, "num_workers", 0)
        self.persistent = self.workers > 0 and (is_stock(loader) or self.ours) and self.reader.loader.persistent_workers
        self.notes, self.reaches_model = watch.within(self.dataset if self.ours else loader)
        # The workers' copies of a data set have its state, and the original does not.
        reads_here = isinstance(self.dataset, IterableDataset) and not self.workers
        self.stream = next(filter(is_stateful, [loader, self.dataset] if reads_here else [loader]), None)
        self.progress = Progress(workers=self.workers)
        self.epoch: int | None = None
        self.begun = False  # the first pass of this epoch
        self.restored: Iterator[Any] | None = None  # the rest of the pass that a checkpoint was saved in
        self.latest: Any = None  # batch, or its indices
        self.drawn: int | None = None  # the samples of the latest batch, where a sampler chose them
        self.undo_loading: list[tuple[dict[str, Any], str, Any]] | None = None  # None until a state has been loaded
        self.stop_workers: Callable[[], Any] = lambda: None
        self.warned = False
        self.pass_key: Key = ()

    def __len__(self) -> int:
        return len(self.loader)

    def begin(self, epoch: int) -> None:
        self.epoch, self.begun = epoch, False

    def __iter__(self) -> Iterator[Any]:
        if self.epoch is None:  # Lightning starts to fetch before a checkpoint is restored, or an epoch begun
            return iter(())
        begun, self.begun = self.begun, True
        if self.restored and self.progress.passes and not begun:
            return iter(())  # which tells Lightning that this loader has been used up once
        rest, self.restored = self.restored, None
        if rest:
            return rest
        self.progress = self.next_pass(self.progress.passes + 1 if begun else 0)
        if self.persistent and not self.progress.at_fork:
            self.progress.at_fork = self.progress.at_start
        self.pass_key = (*self.key, self.epoch, self.progress.passes)
        return self.hand_out(self.read(self.pass_key))

    def next_pass(self, passes: int) -> Progress:
        for fields, name, value in self.undo_loading or ():
            fields[name] = value
        self.undo_loading = self.undo_loading and []
        before, stream = self.progress, self.reader.passes
        after = replace(before, passes=passes, done=0, ended=False, at_start=None, bookmark=None, ahead=False)
        after.length = before.done or before.length
        if stream and before.done:
            independent = stream.verdict == Passes.INDEPENDENT
            after.earlier = [] if independent else [*before.earlier, (self.pass_key, before.done + before.ended)]
        if self.workers or not self.ours:
            after.at_start = self.watch.snapshot(self.notes, lenient=())
        if after.at_start and after.at_start["lost"] and self.stream is not None:  # only it can say where it is
            after.at_start, after.bookmark = self.watch.snapshot(self.notes, [Role.STREAM]), self.bookmark(0)
            after.at_start["by_bookmark"] = True
        return after

    def bookmark(self, done: int) -> dict[str, Any] | None:
        state = self.watch.copy_of(self.stream.state_dict()) if self.stream is not None else None
        return state and vars(Bookmark(done, state))

    # Reading

    def read(self, key: Key, first: int = 0) -> Iterator[Any]:
        """The batches of a pass. The loader must be at number `first` already."""
        if self.reader.skipping and not first:
            self.reader.skipping.go_to(key, 0)
        return self.seeded(self.open(key), key, first)

    def open(self, key: Key) -> Iterator[Any]:
        if not self.persistent:
            self.stop_workers()
        loader, seed = self.reader.loader, reseed("pass", *key)
        if self.reader.passes:
            self.reader.passes.seed.fill_(seed)
        if self.workers and isinstance(loader, DataLoader) and not is_stock(loader):
            return self.open_own_workers(loader)
        batches = iter(loader)
        if self.workers and is_stock(loader):
            self.stop_workers = weakref.finalize(self, batches._shutdown_workers)
        return batches

    def open_own_workers(self, loader: DataLoader[Any]) -> Iterator[Any]:
        """A subclass that starts its workers itself. They start anew for each pass, and so with that pass's seed."""
        own_start, loader._iterator = loader.worker_init_fn, None
        loader.worker_init_fn = Workers(own_start, loader.collate_fn).start
        try:
            batches = iter(loader)
            first = list(itertools.islice(batches, 1))  # a generator starts them only now
        finally:
            loader.worker_init_fn = own_start
        self.stop_workers = weakref.finalize(self, end_workers, batches, loader._iterator)
        return itertools.chain(first, batches)

    def seeded(self, batches: Iterator[Any], key: Key, first: int) -> Iterator[Any]:
        skipping = self.reader.skipping
        for number in itertools.count(first):
            if not skipping and not self.ours:
                reseed("batch", *key, number)
            batch = next(batches, END)
            if batch is END:
                return
            self.latest = skipping.loading.popleft() if skipping else batch
            yield batch

    def hand_out(self, batches: Iterator[Any]) -> Iterator[Any]:
        progress, marked_at, bookmark = self.progress, time.monotonic(), None
        while True:
            if not bookmark and self.stream is not None and time.monotonic() - marked_at > BOOKMARK_SECONDS:
                bookmark, marked_at = self.bookmark(progress.done), time.monotonic()
            batch = next(batches, END)
            if batch is END:
                return self.check_length()
            if bookmark:
                bookmark["next_batches"].append(self.watch.checksum(batch))
                if len(bookmark["next_batches"]) >= self.workers:
                    progress.bookmark, bookmark = bookmark, None
            progress.done += 1
            self.batch = batch
            self.drawn = len(self.latest) if self.reader.skipping and isinstance(self.latest, list) else None
            yield batch

    def check_length(self) -> None:
        progress = self.progress
        progress.ended = True
        promised = len(self.loader) if has_length(self.loader) else 0
        if self.ours or progress.done >= (expected := progress.length or promised):
            return
        fault = f"epoch {self.epoch} of the training data ended after {progress.done} of {expected} batches"
        if self.undo_loading is not None and progress.done < (progress.length or 0) * (1 if promised else LENGTHS_VARY):
            raise RunError(f"{fault}, as its `load_state_dict` holds for more than one pass; fix that, or remove it")
        if not self.warned and (promised or not progress.done):
            self.warned = True
            notice(fault)

    # Saving and restoring

    def state(self, epoch_ends: bool, ahead: bool) -> dict[str, Any]:
        progress = self.progress
        progress.workers_keep_state |= bool(self.reader.workers and self.reader.workers.keep_state)
        if epoch_ends:
            return vars(replace(self.next_pass(0), ended=True))
        if ahead and not progress.ended:  # a hook may since have changed what that batch was made from
            progress = replace(progress, ahead=(not self.workers and self.watch.copy_of(self.batch)) or True)
        return vars(replace(progress, latest=self.watch.checksum(self.latest) if self.reaches_model else None))

    def state_after(self, batches: int) -> dict[str, Any]:
        """For a checkpoint that says only how many batches of the epoch were done."""
        passes, done = divmod(batches, len(self)) if has_length(self.loader) else (0, batches)
        return {"passes": passes, "done": done}

    def restore(self, saved: dict[str, Any], epoch: int, within_epoch: bool, inexact: bool) -> list[str]:
        """Go to the saved position. Returns the reasons, if any, why the batches to come are not the stopped run's."""
        progress = self.progress = Progress(**saved)
        self.pass_key = key = (*self.key, epoch, progress.passes)
        faults = self.restore_workers(progress)
        faults += self.put_back(progress.at_start)
        if progress.workers not in (None, self.workers) and progress.done and self.reads_past:
            faults.append(f"the position in the data is that of {progress.workers} workers; keep their number")
        progress.workers = self.workers
        if progress.ended or not within_epoch:
            if progress.bookmark and not progress.done:
                self.load(Bookmark(**progress.bookmark))
            self.restored = iter(()) if within_epoch else None
            return faults
        used = progress.done - bool(progress.ahead)
        batches, reached = self.go_to(key, used, inexact)
        ahead = list(itertools.islice(batches, bool(progress.ahead)))
        if reached < used:
            faults.append(f"the training data now ends after {reached} batches, and the run had used {used}")
        elif progress.latest not in (None, self.watch.checksum(self.latest)):
            faults.append("the training data depends on the model as it was earlier in the epoch")
        if isinstance(progress.ahead, dict):
            ahead = [self.watch.from_copy(progress.ahead)]
        progress.done, progress.ahead = used, False
        self.restored = self.hand_out(itertools.chain(ahead, batches))
        return faults

    @property
    def reads_past(self) -> bool:
        return not self.ours and (not self.reader.skipping or self.progress.workers_keep_state)

    def put_back(self, snapshot: Snapshot | None) -> list[str]:
        return self.watch.restore(snapshot, self.notes) if snapshot else []

    def restore_workers(self, progress: Progress) -> list[str]:
        """Persistent workers have the objects as they were when they started, and what earlier passes left in them."""
        unknown = self.persistent or (self.ours and progress.done > 0)
        faults = [
            f"{type(self.dataset).__name__} counts something inside its workers, where no checkpoint reaches; "
            "take it from the index or from a random generator, or use no workers"
        ] * (progress.workers_keep_state and unknown)
        if not (self.persistent and progress.at_fork):
            progress.at_fork, progress.earlier = progress.at_start if self.persistent else None, []
            return faults
        faults += self.put_back(progress.at_fork)
        for key, length in progress.earlier:
            self.read_past(self.read(tuple(key)), length)
        if progress.length and not progress.earlier:  # else they start with the pass that is to come
            self.read(self.pass_key)
        return faults

    def go_to(self, key: Key, used: int, inexact: bool) -> tuple[Iterator[Any], int]:
        """The rest of the pass, and how many batches lie before it."""
        if self.ours:
            return self.read(key), used
        if self.reader.skipping and not self.reads_past:
            reached, self.latest = self.reader.skipping.go_to(key, used)
            return self.read(key, used), reached
        bookmark = Bookmark(**self.progress.bookmark) if self.progress.bookmark and self.stream is not None else None
        bookmark = bookmark if bookmark and bookmark.done <= used else None
        must = bookmark and (self.progress.at_start or {}).get("by_bookmark")
        if not must:
            batches = self.read(key)
            passed = self.read_past(batches, used, may_give_up=bookmark is not None)
            if passed is not None:
                return batches, passed
        assert bookmark
        self.put_back(self.progress.at_start)
        with suppress(*([] if must or inexact else [Exception])):  # a stream may fail on its own state
            self.load(bookmark)
            batches = self.read(key, bookmark.done)
            first = list(itertools.islice(batches, len(bookmark.next_batches)))
            if must or inexact or bookmark.next_batches == [self.watch.checksum(batch) for batch in first]:
                batches = itertools.chain(first, batches)
                return batches, bookmark.done + (self.read_past(batches, used - bookmark.done) or 0)
        notice(f"the stream's own state does not bring back its next batch, so {used:,} are read again; see --inexact")
        self.undo_loading = None
        self.put_back(self.progress.at_start)
        batches = self.read(key)
        return batches, self.read_past(batches, used) or 0

    def read_past(self, batches: Iterator[Any], count: int, may_give_up: bool = False) -> int | None:
        """Returns how many there were, or None if that would take too long."""
        began, reached = time.monotonic(), 0
        for reached, _ in enumerate(itertools.islice(batches, count), 1):
            spent = time.monotonic() - began
            if may_give_up and spent > BOOKMARK_SECONDS and spent * count / reached > READ_SECONDS:
                return None
        return reached

    def load(self, bookmark: Bookmark) -> None:
        """`datasets` and litdata keep a loaded state in an attribute that was empty, and would use it in every pass."""
        owners = [
            vars(each) for each in (self.loader, self.dataset) if hasattr(each, "__dict__") and not is_own(type(each))
        ]
        empty = [
            (fields, name, value)
            for fields in owners
            for name, value in fields.items()
            if value is None or value is False
        ]
        assert self.stream is not None
        self.stream.load_state_dict(self.watch.from_copy(bookmark.state))
        self.undo_loading = [(fields, name, value) for fields, name, value in empty if fields[name] is not value]


def has_length(loader: Any) -> bool:
    try:
        return len(loader) >= 0
    except (TypeError, NotImplementedError):
        return False


def end_workers(*iterators: Any) -> None:
    for each in iterators:
        if hasattr(each, "_shutdown_workers"):
            each._shutdown_workers()
        elif hasattr(each, "close"):
            each.close()
