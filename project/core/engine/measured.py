"""What an evaluation or a prediction is made of, set against the run's record; and where its figures then belong."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from lightning import LightningDataModule, LightningModule

from ..callback import CoreCallback
from ..errors import InputError, RunError, listed
from ..protocols import Rows, described
from ..runs import folder as runs
from ..runs.files import write_json
from ..runs.objects import HOW_IT_LOADS
from ..runs.record import EVALUATIONS, Evaluation, changed
from ..runs.redaction import ignored_secrets, redacted
from ..runs.sketch import datasets_in, shared_samples
from ..runs.terminal import notice
from ..runs.tracking import Tracker, Wandb
from ..settings.compose import Settings, flatten, under
from ..settings.config import Config
from .internals import Trainer
from .logger import RunLogger
from .made_of import (
    PLACES,
    changed_objects,
    given_objects,
    own_datasets,
    parts_of,
    same_data,
    say_changed_code,
    sketches_of,
    sources_of,
)

Media = list[Mapping[str, Any]]  # the rows that the module has given to W&B itself
# Other devices give the run's own figure. So does a moved file, which is known by its content.
HARMLESS = (
    *("wandb.", "weights_only"),
    *("trainer.devices", "trainer.accelerator", "trainer.strategy", "trainer.enable_progress_bar"),
)


def say_changed_objects(objects: Settings) -> None:
    if objects:
        notice(f"the objects differ from those that `fit` was given, in {listed(list(objects))}")


class Measured(CoreCallback):
    def __init__(
        self,
        run: runs.RunFolder,
        checkpoint: str,
        step: int | None,
        config: Config,
        model: LightningModule,
        data: LightningDataModule | None,
    ) -> None:
        self.run, self.record, self.config, self.data = run, run.record, config, data
        self.objects, self.arrays = given_objects(config.objects, model, data)
        code = say_changed_code(run, parts_of(config.settings, model, data))
        self.now = Evaluation("", checkpoint, step, code=code)
        self.may_be_resplit = False
        self.secrets = ignored_secrets(config.settings, model=model, data=data)
        of_model = {key: value for key, value in self.objects.items() if key.startswith("model")}
        say_changed_objects(changed_objects(self.record, of_model, sources_of(of_model, None)))

    def check_data(self, overrides: Settings) -> None:
        """Note what differs from the run's settings and data. Other data must have been asked for."""
        now, record, ours = self.now, self.record, described(self.data)
        now.sources = self.arrays | sources_of(self.config.settings | self.objects, self.data)
        now.settings = self.other_settings(overrides) | changed_objects(record, self.objects, now.sources, bool(ours))
        for key in now.settings.keys() & {"data.fold", "data.folds"}:
            raise InputError(f"{key} cannot change: the run has trained on the samples of the other folds")
        asked_for = any(key.startswith("data") for key in self.config.objects)
        if ours:
            now.other_data = not same_data(record, self.data)
            now.fingerprint = ours.info.fingerprint if now.other_data and not own_datasets(self.data) else None
            now.sources = {} if not own_datasets(self.data) else now.sources
            files = {"data.path", "data.val_path", "data.test_path"}
            asked_for |= bool(files & overrides.keys() if ours.path else overrides)
            unasked = [] if asked_for or not now.other_data else ["data.path"]
        else:
            unasked = [key for key in changed(record.sources, now.sources) if key not in overrides and not asked_for]
            now.other_data = bool(changed(record.sources, now.sources))
        if unasked:
            where = self.config.get(unasked[0]) or "of this config"
            raise InputError(
                f"the data {where} has changed since the run began; restore it, "
                f"or give --{unasked[0]} to use it as new data"
            )
        of_split = [key for key in now.settings if key.startswith(("data", "seed")) and "batch_size" not in key]
        self.may_be_resplit = bool(now.other_data or of_split) and "data.dataloaders" not in self.config.objects

    def other_settings(self, overrides: Settings) -> Settings:
        stored, given = flatten(self.run.config), self.run.metadata.get("given_in_python", [])
        found = {}
        for key in overrides:
            name, value = key.rpartition(".")[2], self.config.get(key, overrides[key])
            by_content = key in self.record.sources or name in PLACES and described(self.data)
            if not (key.startswith(HARMLESS) or name in HOW_IT_LOADS or by_content or stored.get(key) == value):
                found[key] = value
        # A run that was given only its training data has no other test data than what comes later.
        later = ["data.test", "data.dataloaders"] if {"data.train_dataloaders", "data.train"} & {*given} else []
        later = [] if "data.test" in given else later
        return redacted(found, self.secrets) | {
            key: "given in Python" for key in self.config.objects if key not in [*given, *later]
        }

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Only now can a loader of the user's be looked at."""
        split = "test" if trainer.testing else "val"
        if described(self.data):
            datasets = {name: one for name, one in own_datasets(self.data).items() if name == split}
        else:
            datasets = datasets_in(split, trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)
        self.now.sketches = sketches_of(datasets, {}) if trainer.is_global_zero else {}
        self.now.other_data |= bool(self.record.changed_splits(self.now.sketches))
        trained = self.record.sketches.get("train", {})
        shared = trainer.strategy.broadcast(sum(shared_samples(trained, one) for one in self.now.sketches.values()))
        overlap = f"the run has trained on at least {shared:,} samples of this {split} data"
        if shared and self.may_be_resplit:
            raise InputError(f"{overlap}, so its figures would be false; give data without the training samples")
        if shared and trainer.testing:
            notice(f"{overlap}, so these figures say little of new data")

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_validation_start(trainer, module)

    def store(self, split: str, metrics: dict[str, float], tables: dict[str, Rows], media: Media) -> None:
        sketches = {name: one | {"samples": ""} if one else {} for name, one in self.now.sketches.items()}
        try:
            held = runs.lock(self.run.path)
        except InputError as error:
            return notice(f"the figures are not stored: {error}")
        try:
            self.add(replace(self.now, split=split, metrics=metrics, sketches=sketches), tables, media)
        except RunError as error:
            notice(f"the figures are not stored: {error}")
        finally:
            held.release()

    def add(self, new: Evaluation, tables: dict[str, Rows], media: Media) -> None:
        """It replaces only an evaluation of the very same. The summary has those of the run's own."""
        run, evaluations, summary = self.run, self.run.evaluations, self.run.summary
        number = next((n for n, old in enumerate(evaluations) if not new.differs_from(old)), len(evaluations))
        reason = self.why_apart(new, evaluations, summary)
        new.in_summary = not reason
        for old in evaluations if new.in_summary else []:
            old.in_summary &= old.split != new.split
        evaluations[number : number + 1] = [new]
        write_json(run.path / EVALUATIONS, [asdict(one) for one in evaluations])
        # What the training logged is of its last step and its own data, and stays.
        logged = {name for row in runs.read_rows(run.path) for name in row}
        metrics = {name: value for name, value in new.metrics.items() if name not in logged}
        apart = reason or new.split == "val" and new.step != summary["step"]
        files = RunLogger(run.path / "evaluations" / str(number) if apart else run.path)
        for folder in {files.path, run.path / "evaluations" / str(number)}:
            runs.write_tables(folder, tables)
        for row in media:
            files.keep(row, summary["step"])
        if reason:
            return notice(f"{reason}, so the summary stays as it is; the figures are entry {number} of {EVALUATIONS}")
        write_json(run.path / "summary.json", summary | {"metrics": summary["metrics"] | metrics})
        options = Wandb(**under(self.config.settings, "wandb"))
        settings = flatten(run.config) | self.record.objects
        tracker = Tracker(options, run.path, run.metadata["wandb_id"], settings, self.secrets)
        for row in [] if apart else media:
            tracker.log_users_row(row, summary["step"])
        tracker.log({"step": summary["step"]} | metrics, {} if apart else tables)
        tracker.finish()

    def why_apart(self, new: Evaluation, evaluations: list[Evaluation], summary: Settings) -> str | None:
        if new.checkpoint != self.run.checkpoint().stem:
            return "this is not the best checkpoint"
        if new.settings:
            return f"these are not the run's own settings ({listed(list(new.settings), 3)})"
        if new.other_data:
            return "this is not the run's own data"
        if new.code and new.split == "val" and new.metrics.keys() & summary["final"].keys():
            return "this is not the run's own code"
        for old in evaluations:
            if old.in_summary and old.split == new.split and old.metrics.keys() & summary["metrics"].keys():
                parts = {"code", "data"}.intersection(new.differs_from(old)) - (set() if new.code else {"code"})
                if parts and old.step == new.step:
                    return f"the summary's figures are from other {' and '.join(sorted(parts))}"
        return None
