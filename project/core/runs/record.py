"""What a run is made of, and what each of its figures was measured with. Reading these imports no torch."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..settings.compose import Settings

Sketch = dict[str, Any]  # of one data set: see sketch.py
LAYERS = ("model.layers_digest", "model.network.layers_digest")  # among the settings of objects: see objects.layers
RECORD, EVALUATIONS = "record.json", "evaluations.json"


def short_hash(value: object) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else repr(value).encode()).hexdigest()[:16]


@dataclass
class Evaluation:
    """One `validate` or `test`. Its settings, code and data are given as far as they were not the run's own."""

    split: str
    checkpoint: str
    step: int | None
    settings: Settings = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)  # the digest of each changed module
    other_data: bool = False
    fingerprint: str | None = None  # of the data that was scored; these three are as in `RunRecord`
    sketches: dict[str, Sketch] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    in_summary: bool = False

    def differs_from(self, other: "Evaluation") -> list[str]:
        """The parts in which they differ."""
        same_data = self.fingerprint == other.fingerprint and self.other_data == other.other_data
        same_data &= all(same_sketch(one, other.sketches.get(name, {})) for name, one in self.sketches.items())
        same = {
            "split": self.split == other.split,
            "checkpoint": (self.checkpoint, self.step) == (other.checkpoint, other.step),
            "settings": self.settings == other.settings,
            "code": self.code == other.code,
            "data": same_data and (bool(self.fingerprint) or not changed(other.sources, self.sources)),
        }
        return [part for part in same if not same[part]]


def changed(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The keys whose values differ. To lack one is no change."""
    return [key for key, value in now.items() if before.get(key, value) != value]


@dataclass
class RunRecord:
    """`record.json`. The config, the description of the data and the checkpoints have files of their own."""

    objects: Settings = field(default_factory=dict)  # the settings of what was given in Python, without secrets
    objects_left: Settings = field(default_factory=dict)  # those of them that the training itself has changed
    # One for each start with other files. `code/N` holds the Nth; each has its first `step` and its `digests`.
    code: list[dict[str, Any]] = field(default_factory=list)
    fingerprint: str | None = None  # of data that describes itself
    sketches: dict[str, Sketch] = field(default_factory=dict)  # of any other data, by split
    varies: bool = False  # the training changes its own data, as a curriculum does, so sketches tell nothing
    sources: dict[str, str] = field(default_factory=dict)  # a digest of each file and array that the data comes from
    mixed: list[str] = field(default_factory=list)  # what a resume has changed of the model or the data

    @property
    def latest_code(self) -> dict[str, str]:
        return self.code[-1]["digests"] if self.code else {}

    def code_history(self) -> dict[str, tuple[str, ...]]:
        """Each module's digests, in the order in which they trained the weights."""
        history = defaultdict(list)
        for number, version in enumerate(self.code, 1):
            if all(later["step"] > version["step"] for later in self.code[number:]):  # or its steps were redone
                for name, digest in version["digests"].items():
                    history[name].append(digest)
        return {name: tuple(dict.fromkeys(digests)) for name, digests in history.items()}

    def left_as(self, key: str, value: Any) -> bool:
        return key in self.objects_left and self.objects_left[key] == value

    def changed_objects(self, now: Settings) -> Settings:
        """An argument that only one side has is one that the code has gained or lost."""
        return {key: now[key] for key in changed(self.objects, now) if not self.left_as(key, now[key])}

    def same_samples(self, other: "RunRecord") -> bool:
        if self.sketches and other.sketches:
            return other.varies or not self.changed_splits(other.sketches)
        return not (self.fingerprint and other.fingerprint) or self.fingerprint == other.fingerprint

    def changed_splits(self, now: Mapping[str, Sketch]) -> list[str]:
        both = [] if self.varies else [name for name in now if name in self.sketches]
        return [name for name in both if not same_sketch(self.sketches[name], now[name])]


def random_fields(sketch: Sketch) -> set[str]:
    """The parts of a sample that differ from one reading to the next."""
    return {name for chunk in sketch.get("chunks", []) for name, value in chunk.items() if value is None}


def is_blind(sketch: Sketch) -> bool:
    """Whether a change of all the samples could go unnoticed."""
    return not any(sketch.get("chunks", [])) or bool(random_fields(sketch))


def same_sketch(one: Sketch, other: Sketch) -> bool:
    """Within rounding, and as far as both reach."""

    def close(a: str | list[float], b: str | list[float]) -> bool:
        if isinstance(a, str) or isinstance(b, str) or len(a) != len(b):
            return a == b
        return all(abs(x - y) <= max(a[0], b[0]) for x, y in zip(a[1:], b[1:], strict=True))

    if not (one and other):
        return True
    same_labels = len(one["labels"]) != len(other["labels"]) or one["labels"] == other["labels"]
    if one["length"] != other["length"] or not same_labels:
        return False
    random = random_fields(one) | random_fields(other)
    pairs = zip(one["chunks"], other["chunks"], strict=False)
    return all(close(a[name], b[name]) for a, b in pairs for name in (a.keys() & b.keys()) - random)
