"""From settings to (trainer, model, data), and from there to a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, seed_everything
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.model_helpers import is_overridden

from ..errors import InputError, blamed_on
from ..protocols import builds_late, described, has_loader, traits
from ..runs import folder as runs
from ..runs.provenance import global_batch_size
from ..runs.terminal import command
from ..settings import schema
from ..settings.compose import PACKAGE, Settings, nest
from ..settings.signatures import info_parameter
from .callbacks.record import Record
from .checkpoint_io import read_checkpoint
from .cycle import Cycle
from .flags import check_flags, listed, precision_for, with_launcher
from .internals import Trainer
from .parent import LateStart, read_parent
from .trainer import make_trainer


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


@dataclass
class Experiment:
    trainer: Trainer
    task: Any  # any LightningModule
    data: Any  # any LightningDataModule, or None
    cycle: Cycle
    checkpoint: Path | None = None  # to go on from

    @property
    def record(self) -> Record:
        return self.cycle.record

    @property
    def global_batch_size(self) -> int | None:
        return global_batch_size(self.trainer, self.data)

    def steps_per_epoch(self) -> int | None:
        """None where only Lightning can tell, once it has set the data up."""
        return self.data.steps_per_epoch(self.global_batch_size) if described(self.data) else None

    def fit(self) -> Path:
        with plain_errors():
            self.trainer.fit(self.task, datamodule=self.data, ckpt_path=self.checkpoint)
        return self.record.path


def scratch_settings(settings: Settings, folder: str) -> Settings:
    """For a run that is thrown away, and must leave nothing outside its folder."""
    callbacks = [entry for entry in listed(settings.get("trainer.callbacks")) if "Checkpoint" not in str(entry)]
    kept = {key: value for key, value in settings.items() if not key.startswith(("trainer.logger", "trainer.profiler"))}
    return kept | {"run_dir": folder, "wandb.mode": "disabled", "trainer.callbacks": callbacks or None}


def steps_alone(settings: Settings, folder: str) -> Settings:
    """For a throwaway run that only takes training steps, until whatever watches it has seen enough."""
    off = {
        "trainer.max_steps": 10**6,  # a schedule needs some length
        "trainer.max_epochs": -1,
        "trainer.max_time": None,
        "trainer.min_steps": None,
        "trainer.min_epochs": None,
        "trainer.limit_val_batches": 0,
        "trainer.num_sanity_val_steps": 0,
        "trainer.enable_checkpointing": False,
        "monitor": None,
        "patience": None,
        "ckpt_path": None,
    }
    return scratch_settings(settings, folder) | off


def folder_for(settings: Settings, name: str) -> Path:
    if settings["run_dir"]:
        return Path(os.path.expanduser(settings["run_dir"]))
    path, root = runs.new_path(name), settings["trainer.default_root_dir"]
    return Path(os.path.expanduser(root), path.name) if root else path


def build(
    settings: Settings,
    name: str = "run",
    run: runs.RunFolder | None = None,
    objects: Settings | None = None,
    callbacks: tuple[Callback, ...] = (),
    info: dict[str, Any] | None = None,
    trained: bool = False,
    open_data: bool = True,
) -> Experiment:
    """Build and check all the parts. Nothing is written to a run folder until the Trainer starts to fit.

    Args:
        name: Goes into the name of a new run folder.
        run: The stored run that these settings go on with.
        objects: Arguments that come from Python and have no place in a config, by key.
        info: How the data was described when the weights in use were trained. Its preprocessing is kept.
        trained: The weights will come from a checkpoint, so `init_from` is not read.
        open_data: Without it, the model is built for `info`, and the data is not read.
    """
    settings = schema.resolve(with_launcher(settings))
    check_flags(settings)
    if settings["trainer.precision"] == "auto":  # the run stores what was chosen
        settings["trainer.precision"] = precision_for(settings["trainer.accelerator"], "auto")
    seed_everything(settings["seed_everything"], verbose=False)
    torch.set_float32_matmul_precision(settings["matmul_precision"])
    parts = schema.instantiate(settings, objects)
    if parts.model is None:
        raise InputError(
            "the config has no `model` section; give a recipe first, and overlays after it\n"
            "a model that was given in Python is needed again: pass `model=`"
        )

    folder = run.path if run else folder_for(settings, name)
    del settings["run_dir"]
    config = nest(settings)
    trainer, cycle = make_trainer(vars(parts.trainer), config, folder, run is not None, callbacks)

    parent = None
    if settings["init_from"] and not trained:
        parent = read_parent(Path(os.path.expanduser(settings["init_from"])))

    data, data_info = parts.data, None
    if described(data):
        # The run's caches, whatever the working directory is now.
        home = run.metadata["data_dir"] if run and not os.environ.get("PROJECT_DATA_DIR") else None
        data_info = data.join_run(settings, parent.data if parent else info, home and Path(home))
        if open_data:
            data_info = data.info
            if "data.path" in settings:
                config["data"]["init_args"]["path"] = data.path
        if "val" not in data_info.sizes:
            trainer.limit_val_batches = 0
    elif info_parameter(settings) and "model" not in (objects or {}):
        raise InputError(
            "this model is built for the sizes of its data, so the config needs a `data` section that gives them: "
            f"one of {PACKAGE.name}.data, or a subclass of its `SampleData`; give a recipe first, and overlays after it"
        )

    seed_everything(settings["seed_everything"], verbose=False)  # again, whatever loading the data drew
    with blamed_on("model"), plain_errors():
        module = parts.model(data_info)
    if objects and not run:
        cycle.record.origin["given_in_python"] = sorted(objects)
    if parent:
        if builds_late(module):
            trainer.callbacks.insert(0, LateStart(parent, cycle.display.notes))
        else:
            cycle.display.notes += parent.start(module)
        cycle.record.origin["parent"] = parent.describe()
    cycle.record.monitor.complete(traits(module))
    return Experiment(trainer, module, data, cycle)


def for_training(settings: Settings, **options: Any) -> Experiment:
    """`build`, and the checks that would otherwise fail only once the run folder exists."""
    taken = settings.get("run_dir")
    if taken and runs.holds_run(Path(os.path.expanduser(str(taken)))):
        raise InputError(
            f"{taken} already holds a run; pick another run_dir, or go on with: {command('resume', taken)}"
        )
    if settings.get("ckpt_path") and settings.get("init_from"):
        raise InputError("ckpt_path goes on with a checkpoint, and init_from starts anew from its weights; give one")
    experiment = build(settings, **options)
    module = experiment.task
    for method in ("training_step", "configure_optimizers"):
        if not is_overridden(method, module):
            other = ", or set `optimizer` in the config" if method == "configure_optimizers" else ""
            raise InputError(f"{type(module).__name__} has no `{method}`; write it{other}")
    if not has_loader("train_dataloader", module, experiment.data):
        raise InputError(
            f"there is no data: set `data`, or write {type(module).__name__}.train_dataloader\n"
            "data that was given in Python is needed again: pass `datamodule=`"
        )
    experiment.steps_per_epoch()
    traits(module).check(experiment.trainer, experiment.data)
    if settings.get("ckpt_path") and not options.get("trained"):
        experiment.checkpoint = Path(os.path.expanduser(settings["ckpt_path"])).absolute()
        if "optimizer_states" not in read_checkpoint(experiment.checkpoint):
            raise InputError(f"{experiment.checkpoint} has weights only; start from them with init_from")
    return experiment
