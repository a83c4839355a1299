"""State that no `state_dict` has: all that changes in the user's objects, at any depth.

A `Watch` notes every object that a fit begins with, under a path such as `model.buffer.items`. A snapshot holds only
what differs from those notes, so settings and data are never saved. A resumed run builds the same objects, and the
differences are put into them in place.
"""

import json
import operator
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ...batch import GENERATORS
from .objects import (
    BULK,
    SCALARS,
    can_look_into,
    digest,
    drop_field,
    fields_of,
    hidden_state,
    is_outside,
    is_own,
    is_plain_tensor,
    items_of,
    not_state,
    put_field,
    put_hidden_state,
    put_items,
    same,
)
from .packing import MISSING, Allowed, Packer, Unpacker

LARGEST = 2**31  # bytes of one attribute
SMALL = 2**20  # bytes of an array that is cheap to copy, or to save in case it was drawn without a seed
ITEMS, CONTENT = (
    "[...]",
    "(...)",
)  # in place of an attribute's name: a container's items, and what cannot be looked into
CURE = "save it in `on_save_checkpoint` or a `state_dict`; or, if it is no state, list it in the class's `not_state`"

Snapshot = dict[str, Any]  # data alone, for a checkpoint


class Role(Enum):
    """Reading a stream again makes its working parts again, such as iterators, so they need not be saved."""

    PLAIN = auto()
    STREAM = auto()  # in a stream of the user's, which a hook may change at any time
    LIBRARY = auto()  # in a library's stream, which is saved as it is at the start of a pass only


def role_of(value: Any, inside: Role) -> Role:
    reads_itself = isinstance(value, DataLoader) and type(value).__iter__ is not DataLoader.__iter__
    if isinstance(value, IterableDataset) or reads_itself or (inside is Role.LIBRARY and is_own(type(value))):
        return Role.STREAM if is_own(type(value)) else Role.LIBRARY
    return Role.PLAIN if isinstance(value, Dataset) else inside


@dataclass(eq=False)
class Note:
    """An object as it was when the watch began."""

    value: Any
    path: str = ""
    role: Role = Role.PLAIN
    fields: dict[str, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)
    opaque: bool = False  # it is an array, or shows no attributes
    bulk: bool = False
    digest: int | None = None  # of an opaque or bulky one; None if it is always saved
    before: Snapshot | None = None  # a copy of its content, if that is small or a restore has written over it

    @classmethod
    def of(cls, value: Any) -> "Note":
        if not can_look_into(value):
            return cls(value, opaque=True)
        items = items_of(value)
        bulk = len(items) > BULK and not isinstance(items[-1], Dataset | nn.Module)
        return cls(value, fields=fields_of(value), items=items, bulk=bulk)

    def children(self) -> Iterator[tuple[str, Any]]:
        yield from ((f".{name}", value) for name, value in self.fields.items())
        if is_own(type(self.value)):
            yield ".__class__", type(self.value)
        if self.bulk or isinstance(self.value, set | frozenset):
            return
        for number, item in enumerate(self.items):
            key = self.items[number - 1] if number % 2 and isinstance(self.value, dict) else None
            yield f"[{key!r}]" if isinstance(key, str) else f"[{number}]", item


class Watch:
    """`borrowed` names the objects that Lightning saves itself. `earlier` is the watch of a stopped fit of this process."""

    def __init__(
        self, borrowed: Callable[[], dict[str, Any]], device: torch.device, earlier: "Watch | None" = None
    ) -> None:
        self.borrowed, self.device = borrowed, device
        self.notes: dict[int, Note] = {}
        self.earlier = earlier.notes if earlier else {}  # the same objects again: how they were before they trained
        self.paths: dict[str, Note] = {}  # an object may have several
        self.roots: dict[str, list[Note]] = {}
        self.allowed = Allowed(set())
        self.remade: dict[int, tuple[Any, int]] = {}  # what cannot be saved, but is made by hooks that a resume runs
        self.from_start: dict[tuple[str, str], float] = {}  # the numbers that those hooks have set
        self.left_alone: set[tuple[str, str]] = set()  # by `restore`

    def add(self, root: str, value: Any, unseeded: bool = False) -> None:
        """Begin to watch `value`, in place of what had that name. What the two share keeps its notes."""
        earlier = self.earlier | {id(note.value): self.notes.pop(id(note.value)) for note in self.roots.get(root, [])}
        self.paths = {path: note for path, note in self.paths.items() if id(note.value) in self.notes}
        borrowed, found = {id(each) for each in self.borrowed().values()}, []
        todo = deque([(root, value, Role.PLAIN)])
        while todo:
            path, each, role = todo.popleft()
            if type(each) in SCALARS or id(each) in borrowed or is_outside(each):
                continue
            if id(each) in self.notes:
                self.paths[path] = self.notes[id(each)]
                continue
            note = self.notes[id(each)] = self.paths[path] = earlier.get(id(each)) or Note.of(each)
            note.path, note.role = path, role_of(each, role)
            found.append(note)
            todo.extend((path + step, child, note.role) for step, child in note.children())
        self.roots[root] = found
        self.allowed.modules |= {type(note.value).__module__ for note in found} - {"builtins", "functools"}
        for note in found:
            small = (is_plain_tensor(note.value) or type(note.value) is np.ndarray) and note.value.nbytes < SMALL
            if (note.opaque or note.bulk) and id(note.value) not in earlier:
                note.digest = None if (unseeded and small) or isinstance(note.value, GENERATORS) else digest(note.value)
                if small and note.digest is not None:
                    self.keep(note)

    def keep(self, note: Note) -> None:
        """Copy what cannot be told later from the note alone, so that it can be reset."""
        name, content = (CONTENT, content_of(note.value)) if note.opaque else (ITEMS, note.items)
        note.before = self.packed([(note, name, content)], Packer({}, self.allowed) if note.opaque else self.packer())

    def accept(self, containers: Iterable[Any]) -> None:
        """Take what these hold now for what they began with, as when weights have been moved or sharded."""
        for note in filter(None, (self.notes.get(id(container)) for container in containers)):
            for old, new in zip(note.items, now := items_of(note.value), strict=False):
                moved = self.notes.get(id(old))
                if moved and isinstance(new, Tensor) and id(new) not in self.notes:
                    moved.value, moved.digest = new, moved.digest and digest(new)
                    self.notes[id(new)] = self.notes.pop(id(old))
            note.items = now if len(now) == len(note.items) else note.items

    def within(self, value: Any) -> tuple[list[Note], bool]:
        """The notes of all that a loader can reach, and whether the model is among it."""
        found: dict[int, Note] = {}
        todo = [value]
        while todo:
            note = self.notes.get(id(todo.pop()))
            if note and id(note.value) not in found:
                found[id(note.value)] = note
                todo += [child for _, child in note.children()]
        return list(found.values()), any(isinstance(note.value, LightningModule) for note in found.values())

    # What has changed

    def differences(self, notes: Iterable[Note]) -> tuple[list[tuple[Note, str, Any]], set[int]]:
        """Each attribute that differs, with its value; and the objects that have changed but cannot be filled in."""
        notes, stale = list(notes), set()
        found: list[tuple[Note, str, Any]] = []
        for note in notes:
            if note.opaque and (note.digest is None or note.digest != digest(note.value)):
                content = content_of(note.value)
                if content is not None:
                    found.append((note, CONTENT, content))
                elif note.digest is not None:
                    stale.add(id(note.value))

        def differs(old: Any, new: Any) -> bool:
            return not same(old, new) or id(new) in stale

        for note in (note for note in notes if not note.opaque):
            fields, items = fields_of(note.value), items_of(note.value)
            for name in fields | note.fields:
                if differs(note.fields.get(name, MISSING), fields.get(name, MISSING)):
                    found.append((note, name, fields.get(name, MISSING)))
            touched = stale or any(map(operator.is_not, note.items, items))  # quick, for a long list
            moved = len(items) != len(note.items) or (touched and any(map(differs, note.items, items)))
            if moved or (note.bulk and note.digest != digest(note.value)):
                found.append((note, ITEMS, items))
        return found, stale

    def scope(self, notes: Iterable[Note] | None) -> Iterable[Note]:
        return [note for note in self.notes.values() if note.role is not Role.LIBRARY] if notes is None else notes

    def packer(self, stale: Iterable[int] = ()) -> Packer:
        names = {key: note.path for key, note in self.notes.items()}
        names |= {id(value): name for name, value in self.borrowed().items()}
        for key in stale:
            del names[key]
        return Packer(names, self.allowed)

    def snapshot(self, notes: Iterable[Note] | None = None, lenient: Iterable[Role] = (Role.STREAM,)) -> Snapshot:
        """Of everything, or of some notes. In the `lenient` roles, what cannot be saved is left out.

        `lost` names the attributes that a resume is not expected to get back.
        """
        found, stale = self.differences(self.scope(notes))
        packer = self.packer(stale) if found else Packer({}, self.allowed)
        kept = [
            [note.path, name]
            for note, name, value in found
            if same(value, self.from_start.get((note.path, name), self))
        ]
        return self.packed(found, packer, (*lenient, Role.LIBRARY)) | {"roots": list(self.roots), "from_start": kept}

    def copy_of(self, value: Any) -> Snapshot | None:
        """One value by itself, if a checkpoint can hold it."""
        copy = self.packed([(Note(None), "", value)], Packer({}, self.allowed))
        return None if copy["lost"] else copy

    def from_copy(self, copy: Snapshot) -> Any:
        return Unpacker(copy["bytes"], {}, self.allowed, self.device).unpack(json.loads(copy["entries"])[0][-1])

    def checksum(self, value: Any) -> int:
        """The same in every process."""
        copy = self.packed([(Note(None), "", value)], Packer({}, self.allowed))
        return zlib.crc32(copy["bytes"].numpy().data, zlib.crc32(copy["entries"].encode()))

    def packed(self, found: list[tuple[Note, str, Any]], packer: Packer, lenient: Iterable[Role] = ()) -> Snapshot:
        entries, lost, sizes = [], [], {}
        for note, name, value in found:
            if value is not MISSING and is_outside(value):
                continue
            count, size, packer.lost = len(packer.seen), len(packer.bytes), []
            packer.room = size + LARGEST
            try:
                entry = [note.path, name] if value is MISSING else [note.path, name, packer.pack(value)]
            except (RecursionError, OverflowError):
                entry, packer.lost = [note.path, name, ["name", ""]], [value]
                packer.forget_since(count)
                del packer.bytes[size:]
            if packer.lost and note.role in lenient:
                packer.forget_since(count)
                del packer.bytes[size:]
                continue
            entries.append(entry)
            sizes[place(note.path, name)] = len(packer.bytes) - size
            unexpected = [each for each in packer.lost if not self.is_remade(each)]
            lost += [f"{place(note.path, name)} (a {type(unexpected[-1]).__name__})"] if unexpected else []
        data = torch.from_numpy(np.frombuffer(packer.bytes, np.uint8))
        largest = max(sizes, key=sizes.__getitem__, default="")
        return {"entries": json.dumps(entries), "bytes": data, "lost": lost, "largest": largest}

    def is_remade(self, value: Any) -> bool:
        known = self.remade.get(id(value))
        return known is not None and (
            can_look_into(value) or hidden_state(value) is not None or known[1] == digest(value)
        )

    def note_remade(self) -> None:
        """After the hooks that start a fit."""
        found, stale = self.differences(self.scope(None))
        self.from_start = {(note.path, name): value for note, name, value in found if type(value) in (int, float)}
        packer = self.packer(stale)
        for _, _, value in found:
            with suppress(RecursionError):
                packer.pack(value)
        self.remade = {id(value): (value, 0 if can_look_into(value) else digest(value)) for value in packer.lost}

    # Putting it back

    def restore(self, snapshot: Snapshot, notes: Iterable[Note] | None = None, only_add: bool = False) -> list[str]:
        """Returns what could not be put back. Unless `only_add`, all that the snapshot does not name is reset."""
        entries = [entry for entry in json.loads(snapshot["entries"]) if tuple(entry[:2]) not in self.left_alone]
        named = {(self.paths.get(path), name) for path, name, *_ in [*entries, *self.left_alone]}
        failed = []
        if not only_add:
            roots = {note for root in snapshot["roots"] for note in self.roots.get(root, [])}
            found, _ = self.differences(note for note in self.scope(notes) if note in roots)
            for note, name, value in found:
                if (note, name) not in named and not self.reset(note, name, value):
                    failed.append(place(note.path, name))
        unpacker = self.unpacker(snapshot)
        for path, name, *packed in entries:
            owner = self.paths.get(path)
            # Without a note, the code or a setting has changed.
            if owner and name not in not_state(type(owner.value)) and not self.put(owner, name, packed, unpacker):
                failed.append(place(path, name))
        return [f"{each} had changed, and cannot be put back; {CURE}" for each in failed]

    def unpacker(self, snapshot: Snapshot) -> Unpacker:
        known = {path: note.value for path, note in self.paths.items()} | self.borrowed()
        return Unpacker(snapshot["bytes"], known, self.allowed, self.device)

    def put(self, note: Note, name: str, packed: list[Any], unpacker: Unpacker) -> bool:
        owner, failures = note.value, unpacker.failures
        if not packed:
            drop_field(owner, name)
            return True
        if (
            name in (ITEMS, CONTENT)
            and note.before is None
            and (note.opaque or note.bulk)
            and note.digest == digest(owner)
        ):
            self.keep(note)
        there = (
            items_of(owner) if name == ITEMS else MISSING if name == CONTENT else fields_of(owner).get(name, MISSING)
        )
        value = unpacker.unpack(packed[0], there)
        if unpacker.failures > failures:
            return False
        try:
            if name == ITEMS:
                put_items(owner, value)
            elif name == CONTENT:
                put_content(owner, value)
            else:
                put_field(owner, name, value)
        except (AttributeError, TypeError, ValueError, RuntimeError):  # as for a tuple, or an array of another shape
            return False
        return True

    def reset(self, note: Note, name: str, value: Any) -> bool:
        """Undo a change that the stopped run did not have. What no snapshot could hold is the work of the user's hooks."""
        if name in (ITEMS, CONTENT) and note.before:
            entry = json.loads(note.before["entries"])[0]
            return self.put(note, name, entry[2:], self.unpacker(note.before))
        if name == CONTENT:
            return note.digest is None or note.role is Role.LIBRARY
        if name != ITEMS and name not in note.fields:
            return True
        if value is not MISSING and (is_outside(value) or self.packed([(note, name, value)], self.packer())["lost"]):
            return True
        if name != ITEMS:
            put_field(note.value, name, note.fields[name])
        elif not isinstance(note.value, tuple | frozenset):
            put_items(note.value, note.items)
        return name != ITEMS or not note.bulk or note.digest == digest(note.value)


def content_of(value: Any) -> Any:
    """As an object that has no path itself."""
    if is_plain_tensor(value) or isinstance(value, np.ndarray):
        return value.detach() if isinstance(value, Tensor) else value.view(np.ndarray)
    return hidden_state(value)


def put_content(owner: Any, content: Any) -> None:
    if isinstance(owner, np.ndarray):
        owner[...] = content
    elif isinstance(owner, Tensor) and owner.shape == content.shape:
        with torch.inference_mode(owner.is_inference()):
            owner.data.copy_(content)
    elif isinstance(owner, Tensor):
        owner.data = content
    else:
        put_hidden_state(owner, content)


def place(path: str, name: str) -> str:
    """As the user would write it."""
    path = re.sub(r"\._(?:modules|buffers)\['(\w+)'\]", r".\1", path)
    return path if name in (ITEMS, CONTENT) else f"{path}.{name}"
