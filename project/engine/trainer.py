"""Lightning's Trainer, made from the `trainer` section, with the plumbing attached."""

import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.plugins import Precision
from lightning.pytorch.plugins.environments import LightningEnvironment

from project.callbacks.checkpoints import Checkpoints
from project.callbacks.compilation import Compile
from project.callbacks.display import Display
from project.callbacks.losses import Losses
from project.callbacks.record import Record
from project.callbacks.signals import Signals
from project.callbacks.steps import Steps
from project.callbacks.throughput import Throughput
from project.engine.checkpoint_io import AtomicCheckpointIO
from project.errors import InputError, blamed_on
from project.settings.compose import Settings

__all__: list[str] = []

# Flags that cannot keep their meaning here: the values that may stay, and the reason.
REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "val_check_interval": ((None,), "it counts micro-batches; use validate_every, which counts optimizer steps"),
    "enable_checkpointing": ((None, True), "a run always ends with a checkpoint; see checkpoint_every"),
    "fast_dev_run": ((False, 0), "it would leave no run folder; add `--config debug` for a quick run"),
    "barebones": ((False,), "it turns off the logging and checkpoints that a run folder is made of"),
    "default_root_dir": ((None,), "everything goes into the run folder; use run_dir"),
    "reload_dataloaders_every_n_epochs": ((0,), "a batch depends on its position alone, so there is nothing to reload"),
}
# Lightning's advice that does not apply here.
QUIET = (
    "The number of training batches .* is smaller than the logging interval",  # an epoch's end is always logged
    "You're resuming from a checkpoint that ended before the epoch ended",  # the loader starts at the right batch
    ".* available but not used",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # raised inside Lightning by newer versions of torch
)


def with_launcher(settings: Settings) -> Settings:
    """Under torchrun, the launcher has already decided how many processes there are."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return settings
    local = int(os.environ["LOCAL_WORLD_SIZE"])
    return settings | {"trainer.devices": local, "trainer.num_nodes": int(os.environ["WORLD_SIZE"]) // local}


def check_flags(settings: Settings) -> None:
    for flag, (allowed, reason) in REFUSED.items():
        if settings.get(f"trainer.{flag}", allowed[0]) not in allowed:
            raise InputError(f"trainer.{flag} cannot be set: {reason}")
    if settings["validate_every"] and settings["trainer.check_val_every_n_epoch"] not in (1, None):
        raise InputError(
            "trainer.check_val_every_n_epoch would be ignored beside validate_every; set the latter to null"
        )
    if (
        settings["trainer.max_steps"] == -1
        and settings["trainer.max_epochs"] is None
        and not settings["trainer.max_time"]
    ):
        raise InputError("the run has no end; set trainer.max_steps or trainer.max_epochs")
    if settings["trainer.limit_train_batches"] == 0:
        raise InputError("trainer.limit_train_batches is 0, so there is nothing to train on; raise it")


def precision_for(accelerator: Any, asked: Any) -> Any:
    """Mixed precision on a GPU and fp32 on a CPU, unless another is asked for."""
    cuda = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    mps = accelerator in ("auto", "gpu", "mps") and torch.backends.mps.is_available()
    if isinstance(accelerator, str) and accelerator in ("gpu", "cuda", "mps") and not (cuda or mps):
        raise InputError(f"trainer.accelerator is {accelerator}, but this machine has no such device; use cpu or auto")
    if str(asked) in ("16", "16-mixed") and not (cuda or mps):
        raise InputError("trainer.precision 16-mixed would silently become bf16 on a CPU; use bf16-mixed or 32-true")
    if asked is not None or not (cuda or mps):
        return asked
    return "bf16-mixed" if mps or torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def listed(value: Any) -> list[Any]:
    return [] if value is None or isinstance(value, bool) else list(value) if isinstance(value, list) else [value]


def make_trainer(
    flags: dict[str, Any], config: dict[str, Any], folder: Path, resumed: bool, extra: tuple[Callback, ...] = ()
) -> tuple[Trainer, Record]:
    """`flags` is the instantiated `trainer` section, and `config` the whole config as the run will store it."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)  # tips and advertisements
    for message in QUIET:
        warnings.filterwarnings("ignore", message)

    steps = Steps(config["seed_everything"], config["validate_every"], flags["check_val_every_n_epoch"])
    losses = Losses(steps)
    throughput = Throughput(steps, losses)
    record = Record(folder, config, resumed, throughput)
    checkpoints = Checkpoints(steps, record, config["checkpoint_every"])
    display = Display(steps, record, progress=flags["enable_progress_bar"] is not False)
    plugins = listed(flags["plugins"])
    own_precision = any(isinstance(plugin, Precision) for plugin in plugins)
    precision = flags["precision"] if own_precision else precision_for(flags["accelerator"], flags["precision"])
    with blamed_on("trainer"):
        # The order matters: whatever may stop the run, then the figures, then the files, and the clock last.
        callbacks = [*listed(flags["callbacks"]), *map(Timer, listed(flags["max_time"])), steps, losses]
        callbacks += [record, checkpoints, display, *extra, Signals(checkpoints)]
        callbacks += [Compile(config["compile"]), throughput] if config["compile"] else [throughput]
        plumbing = dict(
            callbacks=callbacks,
            logger=[record.row, *listed(flags["logger"])],
            plugins=[*plugins, AtomicCheckpointIO()],
            precision=precision,
            max_time=None,
            check_val_every_n_epoch=None,  # `Steps` asks for each validation
            val_check_interval=sys.maxsize,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=bool(flags["enable_model_summary"]),
        )
        trainer = Trainer(**flags | plumbing)
    launched = not isinstance(getattr(trainer.strategy, "cluster_environment", None), LightningEnvironment)
    if trainer.num_nodes > 1 and not launched and "MASTER_ADDR" not in os.environ:
        raise InputError(
            f"trainer.num_nodes is {trainer.num_nodes}, but nothing has started the others; "
            "use torchrun or srun, or add --trainer.num_nodes 1"
        )
    return trainer, record
