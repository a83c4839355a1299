"""What sets runs apart that their configs do not show: objects from Python, code and data. Imports no torch."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import listed
from ..runs.folder import RunFolder
from ..runs.record import LAYERS, RunRecord, short_hash
from ..settings.compose import Settings, flatten
from .grid import REPEATS

CODE, DATA, MIXED = "code", "data_version", "changed_on_resume"  # they stand among the settings
Facts = Mapping[Path, Mapping[Any, Hashable]]


@dataclass
class Origin:
    """Of a run's figures: those of its training, and those that an evaluation has added to its summary."""

    settings: Settings
    record: RunRecord
    code: dict[str, tuple[str, ...]]
    sources: dict[str, str]
    started: str

    @classmethod
    def of(cls, run: RunFolder, metrics: Mapping[str, float]) -> "Origin":
        record = run.record
        code, sources = record.code_history(), record.sources
        for one in run.evaluations:
            if one.in_summary and one.metrics.keys() & metrics.keys():
                code |= {name: (*code.get(name, ()), digest) for name, digest in one.code.items()}
                sources = one.sources | sources
        return cls(flatten(run.config) | record.objects, record, code, sources, run.metadata.get("started", ""))

    def key(self, *without: str) -> str:
        return short_hash([pair for pair in self.settings.items() if not pair[0].startswith(("wandb.", *without))])


def conflicts(facts: Facts) -> Facts:
    """Of each run's facts, those on which another run says something else. To lack a fact is no conflict."""
    said = defaultdict(set)
    for own in facts.values():
        for name, value in own.items():
            said[name].add(value)
    return {run: {name: value for name, value in own.items() if len(said[name]) > 1} for run, own in facts.items()}


def files_of(origins: Mapping[Path, Origin]) -> Facts:
    """A file that has only been saved again, and gives the same samples, is the same."""
    first: dict[Any, dict[str, str]] = {}
    facts = {}
    for path, one in origins.items():
        whole = one.record.fingerprint if one.sources and not one.record.sketches else None
        same = first.setdefault(whole, one.sources) if whole else {}
        same = {key: digest for key, digest in same.items() if key.startswith("data") and key in one.sources}
        facts[path] = {(key, str(one.settings.get(key))): digest for key, digest in (one.sources | same).items()}
    return facts


def repeats_on_other_data(origins: Mapping[Path, Origin]) -> dict[Path, int]:
    """For data that no setting names: how often it had changed, among runs of equal settings.

    Runs of two seeds cannot be told apart in this way, as the seed may draw the data.
    """
    seen: dict[str, list[RunRecord]] = defaultdict(list)
    numbers = {}
    for path, one in sorted(origins.items(), key=lambda item: item[1].started):
        versions = seen[one.key()]
        numbers[path] = next((n for n, old in enumerate(versions) if old.same_samples(one.record)), len(versions))
        if numbers[path] == len(versions):
            versions.append(one.record)
    return numbers


def tell_apart(origins: Mapping[Path, Origin]) -> tuple[dict[Path, Settings], dict[str, str]]:
    """Each run's settings, with one for each other respect in which the runs differ; and by its key, the reason."""
    code = conflicts({path: one.code for path, one in origins.items()})
    files, numbers = conflicts(files_of(origins)), repeats_on_other_data(origins)
    layers = {path: {key: one.settings[key] for key in LAYERS if key in one.settings} for path, one in origins.items()}
    unexplained = conflicts({path: {one.key(*LAYERS, *REPEATS): repr(layers[path])} for path, one in origins.items()})
    modules = sorted({name for own in code.values() for name in own})
    named = sorted({key for own in files.values() for key, _ in own})
    other_data = bool(named) or any(numbers.values())
    settings = {}
    for path, one in origins.items():
        own = {key: value for key, value in one.settings.items() if key not in LAYERS or unexplained[path]}
        if modules:
            own[CODE] = short_hash(sorted(code[path].items()))[:6]
        if other_data:
            own[DATA] = short_hash(sorted(files[path].items()) or numbers[path])[:6]
        settings[path] = own | ({MIXED: ", ".join(one.record.mixed)} if one.record.mixed else {})
    reasons = {
        CODE: f"the code differs in {listed(modules, 6)}",
        DATA: f"the data differs in {listed(named or ['its samples'])}",
    }
    return settings, reasons
