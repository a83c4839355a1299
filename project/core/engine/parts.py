"""From a `Config` to its data and its model. Every verb calls `make_data`, `make_model` and `make_trainer` in order."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule, LightningModule, seed_everything
from lightning.pytorch.cli import LightningCLI, instantiate_class
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.model_helpers import is_overridden

from ..batch import DataInfo
from ..errors import InputError, blamed_on
from ..protocols import DataContext, Published, described
from ..runs.folder import RunFolder, run_around
from ..settings.compose import PACKAGE
from ..settings.config import Config
from ..settings.signatures import class_of
from .given import Loaders, has_loaders, made
from .internals import Trainer, given_hyperparameters

Section = dict[str, Any]  # `class_path` and `init_args`


@dataclass
class Experiment:
    """The three parts, and the config that they were made from."""

    config: Config
    data: LightningDataModule | None
    model: LightningModule
    trainer: Trainer

    def __post_init__(self) -> None:
        if isinstance(self.data, Loaders):
            self.data.fall_back_on(self.model)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Faults of the settings that show only once Lightning runs."""
    try:
        yield
    except MisconfigurationException as error:
        raise InputError(" ".join(str(error).split())) from error
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch has no class for it.
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        advice = "lower the batch size and raise trainer.accumulate_grad_batches, or use a smaller network"
        raise InputError(f"out of memory; {advice}") from error


def make_data(
    config: Config,
    run: RunFolder | None = None,
    stored: DataInfo | None = None,
    parent: DataInfo | None = None,
    weights: Path | None = None,
    evaluating: bool = False,
) -> LightningDataModule | None:
    """The data module, which has read nothing yet. `weights` is the file of those in use; see `DataContext`."""
    seed_everything(config["seed_everything"], verbose=False)
    data: LightningDataModule | None = None
    if has_loaders(config.objects):
        data = Loaders(config.objects)
    elif "data" in config.objects:
        with blamed_on("datamodule"):
            data = made(config.objects["data"], LightningDataModule)
    elif config["data"]:
        with blamed_on("data"):
            data = config.instantiate("data")
    if ours := described(data):
        # A stored run keeps its caches, whatever the working directory is now.
        home = run.metadata["data_dir"] if run and not os.environ.get("PROJECT_DATA_DIR") else None
        pretrained = config.get("model.network.pretrained")
        context = DataContext(
            seed=config["seed_everything"],
            double=str(config["trainer.precision"]).startswith("64"),
            pretrained=pretrained,
            published=bool(pretrained) and isinstance(class_of(config, "model.network"), Published),
            home=Path(home) if home else None,
            stored=stored,
            parent=parent,
            weights_from=run_around(weights) if weights else None,
            evaluating=evaluating,
        )
        ours.join_run(context)
    return data


def make_model(config: Config, info: DataInfo | None) -> LightningModule:
    """`info` describes the data, for a model that is built for its sizes."""
    if not config["model"] and "model" not in config.objects:
        fix = "give `model=`, or a recipe" if config.objects else "give a recipe first, and overlays after it"
        raise InputError(f"the config has no `model` section; {fix}")
    if has_loaders(config.objects) and config.info_parameter and "model" not in config.objects:
        raise InputError(
            "loaders go with a LightningModule of your own, and a task makes its own batches; "
            "give it a `dataset`, `val_dataset` or `test_dataset`, or set --data.path"
        )
    if info is None and config.info_parameter and "model" not in config.objects:
        raise InputError(
            "this model is built for the sizes of its data, so the config needs a `data` section that gives them: "
            f"one of {PACKAGE.name}.data, or a subclass of its `SampleData`; give a recipe first, and overlays after it"
        )
    seed_everything(config["seed_everything"], verbose=False)  # again, whatever loading the data drew
    torch.set_float32_matmul_precision(config["matmul_precision"])
    with blamed_on("model"), plain_errors():
        return construct_model(config, info)


def construct_model(config: Config, info: DataInfo | None) -> LightningModule:
    """As LightningCLI does, and without touching anything global."""
    if "model" in config.objects:
        model = made(config.objects["model"], LightningModule)
    elif config.info_parameter:
        factory = config.instantiate("model")
        with hyperparameters_of(config.written["model"], **{config.info_parameter: info and asdict(info)}):
            model = factory(info)
    else:
        with warnings.catch_warnings():  # checkpoints hold the config's words for a layer, and not the layer
            warnings.filterwarnings("ignore", "Attribute .* is an instance of `nn.Module`")
            model = config.instantiate("model")
    if config["optimizer"]:
        set_optimizers(model, config.instantiate("optimizer"), config.instantiate("lr_scheduler"))
    return model


def hyperparameters_of(section: Section | str, **more: Any) -> AbstractContextManager[None]:
    """Within this, a task's `save_hyperparameters()` keeps the config's plain values, and not the objects made of them."""
    section = {"class_path": section} if isinstance(section, str) else section
    values = {"_class_path": section["class_path"], **section.get("init_args", {}), **section.get("dict_kwargs", {})}
    return given_hyperparameters(values | more)


def configure_optimizers(model: LightningModule, optimizer: Section, lr_scheduler: Section | None) -> Any:
    with blamed_on("optimizer"):
        made = instantiate_class(model.parameters(), optimizer)
    with blamed_on("lr_scheduler"):
        scheduler = instantiate_class(made, lr_scheduler) if lr_scheduler else None
    return LightningCLI.configure_optimizers(model, made, scheduler)


def set_optimizers(model: LightningModule, optimizer: Section, lr_scheduler: Section | None) -> None:
    """Let the config's `optimizer` and `lr_scheduler` take the place of the model's own."""
    if is_overridden("configure_optimizers", model):
        logging.getLogger(__name__).warning("`optimizer` replaces %s.configure_optimizers", type(model).__name__)
    # Unlike a bound method, a partial survives the pickling of `ddp_spawn`.
    model.configure_optimizers = partial(configure_optimizers, model, optimizer, lr_scheduler)  # type: ignore[method-assign]
    if any(True for _ in model.parameters()):
        model.configure_optimizers()  # a wrong argument fails now, before there is a run folder
