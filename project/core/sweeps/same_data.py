"""Keeps a sweep from going on after its data has changed.

For each file that the data names, and for each way of drawing the samples, a small file in the sweep's folder names the
first trials that used it. So a check reads a few records, however many trials there are, on whichever machine.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning import LightningModule

from ..callback import CoreCallback
from ..engine.callbacks.record import Record
from ..engine.internals import Trainer
from ..engine.made_of import PLACES
from ..errors import InputError, OfEveryTrial
from ..runs.folder import RunFolder
from ..runs.objects import HOW_IT_LOADS
from ..runs.record import RunRecord, changed, short_hash
from ..runs.terminal import near
from ..settings.compose import Settings
from .grid import SEED, VARIANT

FIRST = ".first_trials"
DRAWS = ("data", SEED, VARIANT, "init_from", "model.network.pretrained", "trainer.precision", "trainer.devices")


@dataclass(eq=False)
class SameData(CoreCallback):
    sweep: Path
    changes: Settings  # of this trial
    checked: bool = False

    def file_for(self, key: str) -> Path:
        return self.sweep / FIRST / short_hash([key, str(self.changes.get(key)), self.changes.get(VARIANT)])

    def file_for_draw(self, settings: Settings) -> Path:
        sections = DRAWS if settings.get("data") else (*DRAWS, "model")  # a module may have loaders of its own
        free = {*HOW_IT_LOADS, *PLACES, "batch_size"}
        own = {
            key: str(value)
            for key, value in settings.items()
            if key.startswith(sections) and (key in self.changes or key.rpartition(".")[2] not in free)
        }
        return self.sweep / FIRST / short_hash(sorted(own.items()))

    def records_in(self, file: Path) -> Iterator[RunRecord]:
        """Of the trials that are still there, and have trained."""
        for name in dict.fromkeys(file.read_text().splitlines() if file.exists() else []):
            with suppress(InputError):
                run = RunFolder(self.sweep / name)
                if run.summary["step"]:
                    yield run.record

    def refuse(self, what: str) -> OfEveryTrial:
        return OfEveryTrial(
            f"{what} has changed since the sweep in {near(self.sweep)} began, so its trials would not compare; "
            "restore it, or use a new --run_dir"
        )

    def check_files(self, sources: dict[str, str]) -> list[Path]:
        """Returns the files that name no trial yet."""
        firsts = {key: next(self.records_in(self.file_for(key)), None) for key in sources}
        for key, first in firsts.items():
            if first and key in changed(first.sources, sources):
                raise self.refuse(f"the data in {key}" if key != "init_from" else key)
        return [self.file_for(key) for key, first in firsts.items() if not first]

    def check_samples(self, settings: Settings, record: RunRecord) -> list[Path]:
        """Two earlier trials of the same code must agree, or else the data may be random by its nature."""
        file = self.file_for_draw(settings)
        earlier = list(self.records_in(file))[:2]
        if len(earlier) < 2:
            return [file]
        same_code = not changed(earlier[0].latest_code, record.latest_code)
        if same_code and earlier[0].same_samples(earlier[1]) and not earlier[0].same_samples(record):
            raise self.refuse("the data")
        return []

    def admit(self, name: str, settings: Settings, record: RunRecord) -> None:
        for file in self.check_files(record.sources) + self.check_samples(settings, record):
            file.parent.mkdir(exist_ok=True)
            with file.open("a") as names:
                names.write(f"{name}\n")

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        """Only now are a plain module's loaders known."""
        if trainer.is_global_zero and not self.checked:
            self.checked, own = True, trainer.find(Record)
            self.admit(own.path.name, own.made_of.settings, own.made_of.record)
