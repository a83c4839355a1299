"""Trained weights put to use: loading them, and `validate` and `test`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.utilities.model_helpers import is_overridden

from ..batch import DataInfo
from ..callback import CoreCallback
from ..errors import InputError, blamed_on
from ..protocols import Described, builds_late, described, has_loader, traits
from ..runs import folder as runs
from ..settings.compose import Settings, Source, compose, differences, flatten, merge
from ..settings.config import resolve
from ..weights import to_be_loaded, use_in_place
from .callbacks.record import Record
from .checkpoint_io import Checkpoint, fitting_weights
from .flags import ONE_DEVICE, check_flags, with_launcher, with_usable_precision
from .given import Loaders, check_given
from .internals import Trainer
from .made_of import changed_objects, given_objects, parts_of, say_changed_code
from .measured import Measured, say_changed_objects
from .parts import Experiment, construct_model, make_data, make_model, plain_errors
from .start import Start
from .trainer import make_trainer


def load_weights(model: LightningModule, checkpoint: Checkpoint) -> None:
    model.on_load_checkpoint(checkpoint.content)
    with fitting_weights(checkpoint.path):
        model.load_state_dict(checkpoint.content["state_dict"], strict=model.strict_loading)


class LateLoad(CoreCallback):
    """Loads what must wait for `setup` and `configure_model`, as Lightning does: late layers, and the data's state."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        data, content = trainer.datamodule, self.checkpoint.content
        if data is not None and type(data).__qualname__ in content:
            data.load_state_dict(content[type(data).__qualname__])
        if builds_late(module):
            load_weights(module, self.checkpoint)

    on_test_start: Any = on_validation_start
    on_predict_start: Any = on_validation_start


def load(
    run: runs.RunFolder,
    which: str = "best",
    raw: bool = False,
    objects: Settings | None = None,
    weights_only: bool | None = None,
) -> Any:
    """The model alone, in eval mode on the CPU. A task has one network: the averaged one, unless `raw`."""
    own = {key: value for key, value in flatten(run.config).items() if key.partition(".")[0] == "model"}
    with blamed_on("model"), torch.random.fork_rng(devices=[]):
        config = resolve(own, objects)
        check_given(run, config, "load", with_data=False)
        model = construct_model(config, DataInfo.of(run.data))
        of_model = {key: one for key, one in config.objects.items() if key.startswith("model")}
        given = given_objects(of_model, model, None)
        model.configure_model()
    say_changed_objects(changed_objects(run.record, *given))
    say_changed_code(run, parts_of(own, model))
    checkpoint = Checkpoint.read(
        run.checkpoint(which), run.config["weights_only"] if weights_only is None else weights_only
    )
    if is_overridden("setup", model) and checkpoint.content["state_dict"].keys() - model.state_dict().keys():
        raise InputError(
            f"{type(model).__name__} lacks layers of {checkpoint.path} until `setup` runs, which needs a Trainer; "
            "make them in `configure_model` or in `__init__`"
        )
    load_weights(model, checkpoint)
    traits(model).for_use(raw)
    return model.eval()


@dataclass
class Weights:
    """A checkpoint, and the settings with which to use it."""

    settings: Settings
    path: Path
    run: runs.RunFolder | None = None
    overrides: Settings = field(default_factory=dict)
    measured: Measured | None = None  # how the latest `restore` differed from the run

    @classmethod
    def of_run(cls, path: Path, which: str, overrides: Settings, configs: Sequence[Source] = ()) -> "Weights":
        run = runs.RunFolder(path)
        # A figure does not depend on the devices, so one will do, whatever the run trained on.
        stored = merge(flatten(run.config), ONE_DEVICE)
        settings = with_usable_precision(compose(configs, overrides, stored), stored)
        return cls(settings, run.checkpoint(which), run, compose(configs, overrides))

    def restore(self, open_data: bool = True, objects: Settings | None = None, verb: str = "predict") -> Experiment:
        """The parts, with these weights. Without `open_data`, the training data need not exist."""
        config = resolve(with_launcher(self.settings), objects)
        check_flags(config)
        if self.run:
            check_given(self.run, config, verb, open_data)
        checkpoint = Checkpoint.read(self.path, config["weights_only"], mmap=verb == "predict")
        content = checkpoint.content
        stored = DataInfo.of(content.get("data") or content.get("hyper_parameters", {}).get("info"))
        stored = stored or (DataInfo.of(self.run.data) if self.run else None)
        if not stored and config.info_parameter:
            raise InputError(f"{self.path} was not written by this package; give a checkpoint from a run folder")

        data = make_data(config, self.run, stored, weights=self.path, evaluating=True)
        with to_be_loaded(content["state_dict"]):
            model = make_model(config, stored)
        home = runs.run_around(self.path)  # with --ckpt_path, the record is asked as well, but nothing is stored
        run = self.run or (runs.RunFolder(home) if home else None)
        if run:
            self.measured = Measured(run, self.path.stem, content.get("global_step"), config, model, data)
        trainer = make_trainer(config, Start(self.run.path if self.run else runs.new_path("run"), self.run))
        # Its checkpoint has the average as its weights, which `WeightAveraging` would swap for its own.
        callbacks = [callback for callback in trainer.callbacks if not isinstance(callback, WeightAveraging)]
        trainer.callbacks = [LateLoad(checkpoint), *callbacks]
        if not builds_late(model):
            if verb == "predict":
                use_in_place(model, content["state_dict"])
            load_weights(model, checkpoint)
        ours = described(data)
        if open_data and stored and ours:
            self.check_data(ours, stored)
        if open_data and self.measured:
            other = differences(flatten(self.measured.run.config), config.settings)
            self.measured.check_data(self.overrides if self.run else other)
        return Experiment(config, data, model, trainer)

    def check_data(self, data: Described, stored: DataInfo) -> None:
        where = data.path or "of this config"
        respect = data.difference_from(stored)
        if respect:
            raise InputError(f"the data {where} differs in its {respect} from what {self.path} was trained on")


def evaluate(weights: Weights, split: str, objects: Settings | None = None) -> dict[str, float] | None:
    """The metrics on `val` or `test`; None on all ranks but the first."""
    experiment = weights.restore(objects=objects, verb="test" if split == "test" else "validate")
    trainer, module, data = experiment.trainer, experiment.model, experiment.data
    ours = described(data)
    step = "test_step" if split == "test" else "validation_step"
    if not is_overridden(step, module):
        raise InputError(f"{type(module).__name__} has no `{step}`; write it, and log the metrics there")
    if ours:
        ours.loader(split)  # refuses a split that the data lacks
    elif not has_loader(f"{split}_dataloader", module, data):
        fix = "give `dataloaders=`, or write it" if objects else "write it"
        owner = module if isinstance(data, Loaders | None) else data
        raise InputError(f"{type(owner).__name__} has no `{split}_dataloader`; {fix}")
    if getattr(trainer, f"limit_{split}_batches") == 0:
        raise InputError(f"trainer.limit_{split}_batches is 0, so there is nothing to evaluate; set it to 1.0")
    if weights.measured:
        trainer.callbacks.append(weights.measured)
    with plain_errors(), trainer.find(Record).logger.holding_back() as media:
        results = (trainer.test if split == "test" else trainer.validate)(module, datamodule=data, verbose=False)
    if not trainer.is_global_zero:
        return None
    metrics = {name: value for each_loader in results for name, value in each_loader.items()}
    if not metrics:
        raise InputError(f"{type(module).__name__}.{step} logs nothing; call `self.log` there")
    if weights.run and weights.measured:
        weights.measured.store(split, metrics, traits(module).tables(), media)
    return metrics
