"""Trained weights put to use: loading them, and `validate` and `test`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from ..batch import DataInfo
from ..callback import CoreCallback
from ..errors import InputError, blamed_on
from ..protocols import builds_late, described, has_loader, traits
from ..runs import folder as runs
from ..runs.files import write_json
from ..runs.terminal import notice
from ..runs.tracking import Tracker, Wandb
from ..settings import schema
from ..settings.compose import Settings, Source, compose, flatten, merge
from ..settings.signatures import info_parameter
from .checkpoint_io import fitting_weights, read_checkpoint
from .experiment import Experiment, build, plain_errors
from .flags import ONE_DEVICE, listed
from .parent import stored_info

# A moved file or other devices give the run's own figure. Anything else gives the figure of something else.
HARMLESS = {"data.path", "data.num_workers", "trainer.devices", "trainer.accelerator", "trainer.strategy", "wandb.mode"}


class LoadWeights(CoreCallback):
    """As Lightning does: after `setup` and `configure_model`, in which a module may still be making its layers."""

    def __init__(self, checkpoint: dict[str, Any], path: Path) -> None:
        self.checkpoint, self.path = checkpoint, path

    def into(self, module: LightningModule) -> None:
        module.on_load_checkpoint(self.checkpoint)
        with fitting_weights(self.path):
            module.load_state_dict(self.checkpoint["state_dict"], strict=module.strict_loading)

    def on_validation_start(self, trainer: Any, module: LightningModule) -> None:
        data = trainer.datamodule
        if data is not None and type(data).__qualname__ in self.checkpoint:
            data.load_state_dict(self.checkpoint[type(data).__qualname__])
        self.into(module)

    on_test_start: Any = on_validation_start
    on_predict_start: Any = on_validation_start


def load(run: runs.RunFolder, which: str = "best", raw: bool = False, objects: Settings | None = None) -> Any:
    """The model alone, in eval mode on the CPU. A task has one network: the averaged one, unless `raw`."""
    settings = flatten(run.config)
    own = {key: value for key, value in settings.items() if key.partition(".")[0] == "model"}
    with blamed_on("model"), torch.random.fork_rng(devices=[]):
        factory = schema.instantiate(own, objects).model
        if factory is None:
            raise InputError("it was given in Python, and is needed again; pass `model=`")
        module = factory(DataInfo(**run.data) if run.data else None)
        module.configure_model()
    path = run.checkpoint(which)
    checkpoint = read_checkpoint(path)
    if is_overridden("setup", module) and checkpoint["state_dict"].keys() - module.state_dict().keys():
        raise InputError(
            f"{type(module).__name__} lacks layers of {path} until `setup` runs, which needs a Trainer; "
            "make them in `configure_model` or in `__init__`"
        )
    LoadWeights(checkpoint, path).into(module)
    traits(module).for_use(raw)
    return module.eval()


@dataclass
class Weights:
    """A checkpoint, and the settings with which to use it."""

    settings: Settings
    path: Path
    run: runs.RunFolder | None = None
    overrides: Settings = field(default_factory=dict)

    @classmethod
    def of_run(cls, path: Path, which: str, overrides: Settings, configs: Sequence[Source] = ()) -> "Weights":
        run = runs.RunFolder(path)
        # A figure does not depend on the devices, so one will do, whatever the run trained on.
        settings = compose(configs, overrides, merge(flatten(run.config), ONE_DEVICE))
        return cls(settings, run.checkpoint(which), run, compose(configs, overrides))

    def restore(self, open_data: bool = True, objects: Settings | None = None) -> Experiment:
        checkpoint = read_checkpoint(self.path)
        stored = stored_info(checkpoint.get("data") or checkpoint.get("hyper_parameters", {}).get("info"))
        stored = stored or (self.run.data if self.run else None)
        if not stored and info_parameter(self.settings):
            raise InputError(f"{self.path} was not written by this package; give a checkpoint from a run folder")
        settings = self.settings | {"trainer.callbacks": usable_callbacks(self.settings)}
        experiment = build(settings, run=self.run, objects=objects, info=stored, trained=True, open_data=not stored)
        loading = LoadWeights(checkpoint, self.path)
        experiment.trainer.callbacks.insert(0, loading)
        if not builds_late(experiment.task):
            loading.into(experiment.task)
        data = described(experiment.data)
        if open_data and stored and data:
            where = data.path or "of this config"
            asked_for = "data.path" in self.overrides if data.path else self.overrides
            if self.run and data.info.fingerprint != stored["fingerprint"] and not asked_for:
                raise InputError(
                    f"the data {where} has changed since the run began; give --data.path to evaluate on it anyway"
                )
            respect = data.difference_from(DataInfo(**stored))
            if respect:
                raise InputError(f"the data {where} differs in its {respect} from what {self.path} was trained on")
        return experiment


def usable_callbacks(settings: Settings) -> list[Any]:
    """A checkpoint of `WeightAveraging` has the average as its weights, which the callback would swap for its own."""
    callbacks = listed(settings.get("trainer.callbacks"))
    return [entry for entry in callbacks if "WeightAveraging" not in str(entry)]


def evaluate(weights: Weights, split: str) -> dict[str, float] | None:
    """The metrics on `val` or `test`; None on all ranks but the first."""
    experiment = weights.restore()
    trainer, module, data = experiment.trainer, experiment.task, experiment.data
    step = "test_step" if split == "test" else "validation_step"
    if not is_overridden(step, module):
        raise InputError(f"{type(module).__name__} has no `{step}`; write it, and log the metrics there")
    if described(data):
        data.loader(split)  # refuses a split that the data lacks
    elif not has_loader(f"{split}_dataloader", module, data):
        raise InputError(f"{type(data or module).__name__} has no `{split}_dataloader`; write it")
    if getattr(trainer, f"limit_{split}_batches") == 0:
        raise InputError(f"trainer.limit_{split}_batches is 0, so there is nothing to evaluate; set it to 1.0")
    with plain_errors():
        results = (trainer.test if split == "test" else trainer.validate)(module, datamodule=data, verbose=False)
    if not trainer.is_global_zero:
        return None
    metrics = {name: value for each_loader in results for name, value in each_loader.items()}
    if not metrics:
        raise InputError(f"{type(module).__name__}.{step} logs nothing; call `self.log` there")
    if weights.run:
        same_data = not described(data) or data.info.fingerprint == weights.run.data["fingerprint"]
        if weights.overrides.keys() <= HARMLESS and same_data:
            store(weights.run, metrics, traits(module).tables(), Wandb(**experiment.record.config["wandb"]))
        else:
            notice("these are not the run's own settings, so its summary stays as it is")
    return metrics


def store(run: runs.RunFolder, metrics: dict[str, float], tables: dict[str, Any], wandb: Wandb) -> None:
    try:
        held = runs.lock(run.path)
    except InputError as error:
        return notice(f"the figures are not stored: {error}")
    try:
        summary = run.summary
        write_json(run.path / "summary.json", summary | {"metrics": summary["metrics"] | metrics})
        runs.write_tables(run.path, tables)
        tracker = Tracker(wandb, run.path, run.metadata["wandb_id"], run.config)
        tracker.log({"step": summary["step"]} | metrics, tables)
        tracker.finish()
    finally:
        held.release()
