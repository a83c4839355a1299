"""A run that is ready to train: all of its parts are made and checked, and nothing has been written yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning import Callback
from lightning.pytorch.utilities.model_helpers import is_overridden

from ..errors import InputError
from ..protocols import builds_late, described, has_loader, traits
from ..runs.provenance import global_batch_size
from ..settings.config import Config
from .callbacks.record import Record
from .flags import check_flags, precision_for
from .given import built_already
from .parent import LateStart
from .parts import Experiment, make_data, make_model, plain_errors
from .start import Start, new_run
from .trainer import make_trainer


@dataclass
class Training(Experiment):
    start: Start

    @property
    def global_batch_size(self) -> int | None:
        return global_batch_size(self.trainer, self.data)

    def fit(self) -> Path:
        """Returns the run folder."""
        checkpoint = self.start.checkpoint
        with plain_errors():
            self.trainer.fit(self.model, datamodule=self.data, ckpt_path=checkpoint and checkpoint.path)
        return self.trainer.find(Record).path


def prepare(config: Config, start: Start | None = None, callbacks: Sequence[Callback] = ()) -> Training:
    """Whatever is wrong with the settings is reported here, before there is a run folder."""
    check_flags(config)
    start = start or new_run(config, "run")
    if config["trainer.precision"] == "auto":
        config = config.noting("trainer.precision", precision_for(config["trainer.accelerator"], "auto"))

    inherited = start.parent.data if start.parent else None
    data = make_data(config, start.run, start.stored, inherited, start.weights_file)
    ours = described(data)
    info = ours.info if ours else None
    if ours and ours.path and "data.path" in config:
        config = config.noting("data.path", ours.path)

    model = make_model(config, info)
    notes: list[str] = []
    if built_already(config) and not (start.checkpoint or start.parent):
        notes.append(
            "built before the fit, so the seed did not draw its weights; for that, give its class or a function"
        )
    if start.parent and builds_late(model):
        callbacks = [LateStart(start.parent, notes), *callbacks]
    elif start.parent:
        notes += start.parent.start(model)

    trainer = make_trainer(config, start, callbacks, notes)
    if info and "val" not in info.sizes:
        trainer.limit_val_batches = 0
    trainer.find(Record).made_of.note_objects(config.objects, model, data)
    training = Training(config, data, model, trainer, start)
    check_trainable(training)
    return training


def check_trainable(training: Training) -> None:
    model, data = training.model, training.data
    training.trainer.find(Record).monitor.complete(traits(model))
    for method in ("training_step", "configure_optimizers"):
        if not is_overridden(method, model):
            other = ", or set `optimizer` in the config" if method == "configure_optimizers" else ""
            raise InputError(f"{type(model).__name__} has no `{method}`; write it{other}")
    if not has_loader("train_dataloader", model, data):
        fix = "give `train_dataloaders=`, `dataset=` or `datamodule=`" if training.config.objects else "set `data`"
        raise InputError(f"there is no data: {fix}, or write {type(model).__name__}.train_dataloader")
    ours = described(data)
    if ours and training.global_batch_size:
        ours.steps_per_epoch(training.global_batch_size)
    traits(model).check(training.trainer, data)
