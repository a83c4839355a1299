"""The `trainer` section: what a launcher decides of it, and the little that is refused."""

import os
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import BatchSizeFinder, LearningRateFinder, ModelPruning, OnExceptionCheckpoint
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from ..errors import InputError, at_least
from ..runs.hardware import fastest_precision
from ..settings.compose import Settings
from ..settings.config import Config

ONE_DEVICE = {"trainer.devices": 1, "trainer.num_nodes": 1, "trainer.strategy": "auto"}
FP16 = ("16", "16-mixed")
REFUSED_FLAGS = {
    "barebones": "it turns off the logging and checkpoints that a run folder is made of",
    "model_registry": "checkpoints stay in the run folder; wandb.log_model uploads the best",
}
TUNING = "it would change a setting behind the config's back; use the `tune` command, or Lightning's Tuner"
REFUSED_PARTS: dict[type, str] = {
    LearningRateFinder: TUNING,
    BatchSizeFinder: TUNING,
    OnExceptionCheckpoint: "a later run would silently start from its file; a run always has checkpoints/last.ckpt",
    ModelPruning: "its checkpoints lack the masks, so the run could not resume; prune the trained model afterwards",
    CheckpointIO: "a run's checkpoints are written atomically and read as data, by a plugin of its own",
}


def listed(value: Any) -> list[Any]:
    """A flag that takes none, one or several, as a list."""
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list) else [value]


def several_slurm_tasks() -> bool:
    """A batch script has SLURM_NTASKS too, but only `srun` starts them."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and SLURMEnvironment.detect()


def own_launcher(plugins: list[Any], strategy: Any) -> list[ClusterEnvironment]:
    """Anywhere in a SLURM job, Lightning leaves it to `srun` to start the ranks, and so may train on one, or hang."""
    chosen = [*plugins, getattr(strategy, "cluster_environment", None)]
    launched = "TORCHELASTIC_RUN_ID" in os.environ or several_slurm_tasks()
    if launched or not SLURMEnvironment.detect() or any(isinstance(each, ClusterEnvironment) for each in chosen):
        return []
    return [LightningEnvironment()]


def with_launcher(settings: Settings) -> Settings:
    """Under torchrun or srun, the launcher has already decided how many processes there are."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        tasks = int(os.environ["WORLD_SIZE"])
        nodes = tasks // int(os.environ["LOCAL_WORLD_SIZE"])
    elif several_slurm_tasks():
        tasks, nodes = int(os.environ["SLURM_STEP_NUM_TASKS"]), int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    else:
        return settings
    if tasks % nodes:
        raise InputError(f"{tasks} tasks do not go evenly on {nodes} nodes; set --ntasks-per-node")
    return settings | {"trainer.devices": tasks // nodes, "trainer.num_nodes": nodes}


def check_flags(settings: Config) -> None:
    for flag, reason in REFUSED_FLAGS.items():
        if settings.get(f"trainer.{flag}"):
            raise InputError(f"trainer.{flag} cannot be set: {reason}")
    at_least(1, **{"trainer.check_val_every_n_epoch": settings["trainer.check_val_every_n_epoch"]})
    for flag in ("check_val_every_n_epoch", "val_check_interval"):
        if settings["validate_every"] and settings[f"trainer.{flag}"] not in (None, 1):
            raise InputError(f"trainer.{flag} would be ignored beside validate_every; set the latter to null")
    if settings["trainer.limit_train_batches"] == 0:
        raise InputError("trainer.limit_train_batches is 0, so there is nothing to train on; raise it")
    device_type(settings["trainer.accelerator"])  # a missing device is reported before any data is read
    seed = settings["seed_everything"]
    if seed >= 2**32:
        raise InputError(f"seed_everything must be below 2**32, not {seed}")


def check_parts(parts: list[Any]) -> None:
    for part in parts:
        for kind, reason in REFUSED_PARTS.items():
            if isinstance(part, kind):
                raise InputError(f"{type(part).__name__} cannot be used: {reason}")


def check_strategy(trainer: Trainer, flags: dict[str, Any]) -> None:
    strategy = trainer.strategy
    if isinstance(strategy, DeepSpeedStrategy) or not isinstance(strategy, SingleDeviceStrategy | DDPStrategy):
        raise InputError(f"{type(strategy).__name__} cannot be used: a run's checkpoint is one file; use ddp or fsdp")
    if trainer.world_size > 1 and flags["sync_batchnorm"] and strategy.root_device.type == "cpu":
        raise InputError("trainer.sync_batchnorm needs GPUs, as torch has it for no CPU; leave it out")
    launched = not isinstance(getattr(strategy, "cluster_environment", None), LightningEnvironment)
    if trainer.num_nodes > 1 and not launched and "MASTER_ADDR" not in os.environ:
        raise InputError(
            f"trainer.num_nodes is {trainer.num_nodes}, but nothing has started the others; "
            "use torchrun or srun, or add --trainer.num_nodes 1"
        )


def device_type(accelerator: Any) -> str:
    cuda = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    mps = accelerator in ("auto", "gpu", "mps") and torch.backends.mps.is_available()
    if isinstance(accelerator, str) and accelerator in ("gpu", "cuda", "mps") and not (cuda or mps):
        raise InputError(f"trainer.accelerator is {accelerator}, but this machine has no such device; use cpu or auto")
    return "cuda" if cuda else "mps" if mps else "cpu"


def precision_for(accelerator: Any, asked: Any) -> Any:
    """`auto` is the fastest that the device has instructions for. None is Lightning's default, fp32."""
    device = device_type(accelerator)
    if str(asked) in FP16 and device == "cpu":
        raise InputError("trainer.precision 16-mixed would silently become bf16 on a CPU; use bf16-mixed or 32-true")
    return fastest_precision(device) if asked == "auto" else asked


def with_usable_precision(settings: Settings, stored: Settings) -> Settings:
    """A run that a GPU has trained in fp16 is used in fp32 on a CPU."""
    precision = settings.get("trainer.precision")
    inherited = precision == stored.get("trainer.precision") and str(precision) in FP16
    if inherited and device_type(settings.get("trainer.accelerator")) == "cpu":
        return settings | {"trainer.precision": "32-true"}
    return settings
