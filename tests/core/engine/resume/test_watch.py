"""Whatever is done to nested state, a second copy that is restored from a snapshot is the same, and stays so."""

import io
import random
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from project.core.engine.resume.watch import Watch

Pair = namedtuple("Pair", "left right")


class Phase(Enum):
    WARM, COOL = 1, 2


class Plain:
    def __init__(self, left, right):
        self.left, self.right = left, right


class Slotted:
    __slots__ = ("left", "right")
    __init__ = Plain.__init__


@dataclass
class Record:
    left: object
    right: object


def leaf(rng):
    number = rng.randrange(1000)
    if rng.random() < 0.2:
        return rng.choice([np.random.default_rng, np.random.RandomState, random.Random, torch.Generator().manual_seed])(
            number
        )
    return rng.choice(
        [
            *(number, number / 7, float("nan"), str(number), None, True, 2**70 + number, complex(number, 1)),
            *(bytes([number % 256]), Path(str(number)), range(number), Phase.COOL, torch.half, {number, "a"}),
            *(np.float32(number), np.full((2, 3), number, rng.choice("ifd?")), np.array([str(number)])),
            *(torch.full((3, 2), number, dtype=rng.choice([torch.bfloat16, torch.int64])).T, torch.tensor(number / 3)),
            [number] * 300,
        ]
    )


def nested(rng, depth):
    if not depth or rng.random() < 0.2:
        return leaf(rng)
    a, b = nested(rng, depth - 1), nested(rng, depth - 1)
    makers = [
        *(lambda: [a, b, a], lambda: (a, b), lambda: deque([a, b], 3), lambda: {"a": a, (1, 2): b}),
        *(lambda: OrderedDict(b=b, a=a), lambda: defaultdict(list, a=a), lambda: Counter("aab")),
        *(lambda kind=kind: kind(a, b) for kind in (Pair, Plain, Slotted, Record)),
        lambda: SimpleNamespace(left=a, right=b),
    ]
    return rng.choice(makers)()


def parts(value):
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, Plain | Slotted | Record | SimpleNamespace):
        return [
            part for name in ("left", "right", "late") if hasattr(value, name) for part in (name, getattr(value, name))
        ]
    return []


def reachable(value, found=None):
    found = {} if found is None else found
    if id(value) not in found and not isinstance(value, int | float | str | None):
        found[id(value)] = value
        for part in parts(value):
            reachable(part, found)
    return found


CHANGEABLE = (list, deque, dict, set, np.ndarray, torch.Tensor, Plain, Slotted, Record, SimpleNamespace)
CHANGEABLE += (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def change(root, rng):
    objects = [each for each in reachable(root).values() if isinstance(each, CHANGEABLE)]
    target, new = rng.choice(objects), rng.choice([rng.choice(objects), nested(rng, 2), leaf(rng)])
    if isinstance(target, list | deque):
        target.pop() if target and rng.random() < 0.3 else target.append(new)
    elif isinstance(target, dict):
        target.popitem() if target and rng.random() < 0.3 else target.__setitem__(rng.choice(["a", 5, (1, 2)]), new)
    elif isinstance(target, set):
        target.add(rng.randrange(9))
    elif isinstance(target, np.ndarray | torch.Tensor):
        target[...] = rng.randrange(9)
    elif isinstance(target, torch.Generator):
        torch.rand(3, generator=target)
    elif hasattr(target, "random"):
        target.random()
    elif hasattr(target, "right") and rng.random() < 0.2:
        del target.right
    else:
        setattr(target, rng.choice(["left", "right"] + ["late"] * hasattr(target, "__dict__")), new)


def shown(value, seen):
    """All of a value as text, with which of its changeable parts are one object."""
    if isinstance(value, CHANGEABLE):
        if id(value) in seen:
            return f"<{seen[id(value)]}>"
        seen[id(value)] = len(seen)
    states = {
        random.Random: lambda: value.getstate(),
        np.random.Generator: lambda: value.bit_generator.state,
        np.random.RandomState: lambda: [np.asarray(part).tolist() for part in value.get_state()],
        torch.Generator: lambda: value.get_state().tolist(),
        set: lambda: sorted(map(repr, value)),
        torch.Tensor: lambda: (value.dtype, value.stride(), value.tolist()),
    }
    if type(value) in states:
        return repr(states[type(value)]())
    if isinstance(value, tuple | list | deque | dict | Plain | Slotted | Record | SimpleNamespace):
        extras = getattr(value, "maxlen", None), getattr(value, "default_factory", None)
        return f"{type(value).__name__}{extras}({', '.join(shown(part, seen) for part in parts(value))})"
    return repr(value)


def watched(root):
    watch = Watch(dict, torch.device("cpu"))
    watch.add("model", root)
    return watch


def through_a_file(snapshot):
    file = io.BytesIO()
    torch.save(snapshot, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_any_nested_state_comes_back_and_goes_on_alike():
    for seed in range(200):
        first, second, third = (Plain(nested(rng := random.Random(seed), 4), nested(rng, 3)) for _ in range(3))
        watch, rng = watched(first), random.Random(seed)
        for resumed in (second, third):  # a resumed run is stopped again
            for _ in range(rng.randrange(12)):
                change(first, rng)
            snapshot = through_a_file(watch.snapshot())
            watch = watched(resumed)
            assert snapshot["lost"] == watch.restore(snapshot) == [], seed
            assert shown(resumed, {}) == shown(first, {}), seed
            first = resumed


def test_objects_are_filled_in_where_they_stand():
    stopped, resumed = (Plain(Plain([], torch.zeros(2)), None) for _ in range(2))
    watch, inner, items, tensor = watched(stopped), resumed.left, resumed.left.left, resumed.left.right
    stopped.left.left.append(1)
    stopped.left.right += 1
    watched(resumed).restore(watch.snapshot())
    assert resumed.left is inner and (items, tensor.tolist()) == ([1], [1, 1])


def test_what_has_not_changed_is_not_saved():
    root = Plain([torch.randn(1000, 100), np.ones(10**6), [str(n) for n in range(10**4)]], 0)
    watch = watched(root)
    root.right += 1
    snapshot = watch.snapshot()
    assert len(snapshot["bytes"]) == 0 and len(snapshot["entries"]) < 50


@pytest.mark.parametrize("make", [lambda: (n for n in range(9)), lambda: iter([1, 2, 3]), lambda: map(str, range(9))])
def test_what_cannot_be_saved_is_named_once_it_has_changed(make):
    stopped, resumed = Plain(make(), None), Plain(make(), None)
    watch = watched(stopped)
    assert watch.snapshot()["lost"] == []
    next(stopped.left)
    snapshot = watch.snapshot()
    assert snapshot["lost"][0].startswith("model.left") and "model.left" in watched(resumed).restore(snapshot)[0]


@pytest.mark.parametrize(
    "packed",
    [
        '["by_name", "#0", "os", "system"]',
        '["by_name", "#0", "builtins", "eval"]',
        '["object", "#0", "subprocess", "Popen", [], {}, null, null]',
        '["member", "#0", "builtins", "print", "text"]',
    ],
)
def test_a_checkpoint_cannot_name_other_code(packed):
    root = Plain(0, 0)
    snapshot = {"entries": f'[["model", "left", {packed}]]', "bytes": torch.zeros(0).byte(), "roots": []}
    assert watched(root).restore(snapshot) and root.left == 0
