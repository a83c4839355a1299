"""Writes what a run is made of, and sets the settings, the code and the data of today against that record."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from lightning import LightningDataModule, LightningModule

from ..errors import InputError, RunError, listed
from ..protocols import HasDatasets, described, traits
from ..runs import code
from ..runs.files import write_json
from ..runs.folder import RunFolder, drop_test_tables
from ..runs.objects import describe_objects, named_files
from ..runs.record import LAYERS, RECORD, RunRecord, Sketch, changed, is_blind, short_hash
from ..runs.redaction import ignored_secrets, redacted, without
from ..runs.sketch import datasets_in, sketch_of
from ..runs.terminal import notice
from ..settings.compose import Settings, flatten
from ..settings.config import Config
from .internals import Trainer
from .start import Start

PLACES = {"path", "root", "data_dir"}  # arguments that say where data lies. It may move, and is known by its content


def parts_of(settings: Mapping[str, Any], model: LightningModule, *others: Any) -> list[Any]:
    """All that may be of the user's own classes, the model first."""
    return [*model.modules(), *others, *settings.values()]


def say_changed_code(run: RunFolder, parts: Iterable[Any]) -> dict[str, str]:
    """Returns the digests of the modules that are not as when the run last started."""
    stored = run.record.code
    modules = code.Code.of(parts).changed_from(stored[-1]["digests"]) if stored else {}
    if modules:
        old = f"; its own is in {run.path.name}/code/{len(stored) - 1}" if "files" in stored[-1] else ""
        notice(f"the code has changed since the run last started, in {listed(list(modules))}{old}")
    return modules


def given_objects(
    objects: Settings, model: LightningModule, data: LightningDataModule | None
) -> tuple[Settings, dict[str, str]]:
    """The settings of what was given in Python, and its arrays, unless a function made them from the run's seed."""
    built = {"model": model, "model.network": traits(model).network, "data": data}
    built = {key: built.get(key, given) for key, given in objects.items()}
    settings, arrays = describe_objects(built)
    settings = without(settings, ignored_secrets(settings, model=model, data=data))
    seeded = tuple(f"{key}." for key in objects if built[key] is not objects[key])
    return settings, {key: digest for key, digest in arrays.items() if not key.startswith(seeded)}


def changed_objects(
    record: RunRecord, objects: Settings, sources: Mapping[str, str], any_place: bool = True
) -> Settings:
    """The settings of objects that are not the run's own. A file may have moved, and with `any_place` so may a folder."""

    def moved(key: str, new: Any) -> bool:
        is_place = key.rpartition(".")[2] in PLACES or isinstance(new, str) and os.path.exists(new)
        return record.sources.get(key, "") == sources.get(key) or any_place and is_place

    return {key: new for key, new in record.changed_objects(redacted(objects)).items() if not moved(key, new)}


def sources_of(settings: Mapping[str, Any], data: LightningDataModule | None) -> dict[str, str]:
    ours = described(data)
    return named_files(settings, ours.path if ours else None)


def sketches_of(datasets: Mapping[str, Any], like: Mapping[str, Sketch]) -> dict[str, Sketch]:
    """Each as long as the stored one, if there is one."""
    return {
        name: sketch_of(dataset, len(like[name]["chunks"]) if like.get(name) else None)
        for name, dataset in datasets.items()
    }


def own_datasets(data: LightningDataModule | None) -> dict[str, Any]:
    """Of data that describes itself. Where its fingerprint covers all of it, there are none."""
    datasets: dict[str, Any] = data.datasets if described(data) and isinstance(data, HasDatasets) else {}
    return {name: dataset for name, dataset in datasets.items() if dataset is not None}


def same_data(record: RunRecord, data: LightningDataModule | None) -> bool:
    """For data that describes itself. A plain data module can be asked only once Lightning has set it up."""
    ours = described(data)
    if not ours:
        return True
    if own_datasets(data) and record.sketches:
        return not record.changed_splits(sketches_of(own_datasets(data), record.sketches))
    return record.fingerprint in (None, ours.info.fingerprint)


def datasets_of(trainer: Trainer) -> dict[str, Any]:
    """Those to sketch in a fit."""
    if described(trainer.datamodule):
        return own_datasets(trainer.datamodule)
    return datasets_in("train", trainer.train_dataloader) | datasets_in("val", trainer.val_dataloaders)


class MadeOf:
    """The record of the run that is being trained. Only the first rank writes it."""

    def __init__(self, config: Config, start: Start) -> None:
        self.settings, self.inexact, self.info = config.settings, start.inexact, start.stored
        self.stored = start.run.record if start.run else RunRecord()
        self.goes_on = bool(start.run and start.checkpoint)  # or else no step is kept, and only the code is
        self.record = deepcopy(self.stored if self.goes_on else RunRecord(code=self.stored.code))
        if start.run and start.checkpoint:
            before, step = flatten(start.run.config), start.checkpoint.content.get("global_step")
            keys = [key for key in changed(before, self.settings) if key.startswith("model.")]
            self.record.mixed += [f"{key} was {redacted(before)[key]} until step {step}" for key in keys]
        self.given = sorted(config.objects.keys() & {"model", "model.network", "data"})
        self.objects: Settings = {}
        self.arrays: dict[str, str] = {}

    def note_objects(self, objects: Settings, model: LightningModule, data: LightningDataModule | None) -> None:
        """Before any hook has run on them."""
        self.objects, self.arrays = given_objects(objects, model, data)

    def parts(self, trainer: Trainer, module: LightningModule) -> list[Any]:
        return parts_of(self.settings, module, trainer.datamodule, *trainer.callbacks)

    def sources(self, data: LightningDataModule | None) -> dict[str, str]:
        return self.arrays | sources_of(self.settings | self.objects, data)

    # A resume

    def refuse(self, what: str, reason: str) -> None:
        self.inexact.because(reason)
        self.record.mixed = list(dict.fromkeys([*self.record.mixed, what]))

    def refuse_data(self, which: str) -> None:
        self.refuse("data", f"{which} has changed since the run began; restore it, or start a new `fit`")

    def check(self, data: LightningDataModule | None) -> None:
        """All that can be told before Lightning runs."""
        if not self.goes_on:
            return
        ours = described(data)
        if ours and not same_data(self.record, data):
            if self.info and (respect := ours.difference_from(self.info)):
                raise InputError(f"the data has changed since the run began, in its {respect}; start a new `fit`")
            self.refuse_data(f"the data {ours.path or 'of the run'}")
        objects = changed_objects(self.record, self.objects, self.sources(data)) if self.objects else {}
        for key, new in objects.items():
            if key not in LAYERS:  # those follow from the arguments and the code
                before = self.record.objects[key]
                self.refuse(key, f"{key} was {before} and is now {new}; give the objects as `fit` had them")

    def check_loaders(self, trainer: Trainer) -> None:
        """Once Lightning has made them. Every rank must call this."""
        record, data, found = self.record, trainer.datamodule, []
        if trainer.is_global_zero:
            record.varies |= bool(trainer.reload_dataloaders_every_n_epochs) and not described(data)
            now = sketches_of(datasets_of(trainer), record.sketches)
            if self.goes_on and not described(data):
                found = [f"the {name} data" for name in record.changed_splits(now)]
            if self.goes_on and (now or not described(data)) and (record.varies or is_blind(now.get("train", {}))):
                found += [f"the data in {key}" for key in changed(record.sources, self.sources(data))]
            record.sketches = now
        for which in trainer.strategy.broadcast(found)[:1]:
            self.refuse_data(which)

    def watch_loaders(self, path: Path, trainer: Trainer) -> None:
        """At a checkpoint. If the training has changed its own data, that must not count against a resume."""
        if self.record.sketches and not self.record.varies:
            now = {name: sketch_of(dataset, chunks=1) for name, dataset in datasets_of(trainer).items()}
            if self.record.changed_splits(now):
                self.record.varies = True
                self.save(path)

    # Writing

    def write(self, path: Path, trainer: Trainer, module: LightningModule, parent: Mapping[str, Any] | None) -> None:
        """At each start. The code is stored again only if one of its files differs."""
        record, data = self.record, trainer.datamodule
        now = code.Code.of(self.parts(trainer, module))
        contents = now.contents()
        files = {name: short_hash(content) for name, (content, _) in contents.items()}
        latest = record.code[-1] if record.code else {}
        if "files" not in latest or changed(latest["files"], files) or changed(latest["digests"], now.digests):
            step = trainer.global_step if self.goes_on else 0
            record.code.append({"step": step, "files": {}, "digests": {}})
        self.add_code(path, contents, now.digests)
        drop_test_tables(path)
        record.objects = redacted(self.objects) | record.objects
        record.sources = self.sources(data) | ({"init_from": parent["sha256"][:16]} if parent else {})
        record.fingerprint = ours.info.fingerprint if (ours := described(data)) else None
        self.save(path)

    def add_code(self, path: Path, contents: code.Contents, digests: dict[str, str]) -> None:
        """What the latest version lacks."""
        version = self.record.code[-1]
        new = {name: file for name, file in contents.items() if name not in version["files"]}
        code.store(new, path / "code" / str(len(self.record.code) - 1))
        version["files"] |= {name: short_hash(content) for name, (content, _) in new.items()}
        version["digests"] = digests | version["digests"]

    def save(self, path: Path) -> None:
        write_json(path / RECORD, vars(self.record))

    def close(self, path: Path, trainer: Trainer, module: LightningModule) -> None:
        """Add what the training has imported, and note how it leaves objects that may be given again."""
        left = redacted(given_objects(dict.fromkeys(self.given), module, trainer.datamodule)[0])
        self.record.objects_left = {key: left[key] for key in changed(redacted(self.objects), left)}
        with suppress(RunError):  # this is not worth the run
            if self.record.code:
                now = code.Code.of(())
                self.add_code(path, now.files(), now.digests)
            self.save(path)
