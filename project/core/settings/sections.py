"""Sections of a config that are plain values, and so can be read without torch."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Wandb:
    """The `wandb` section of a config."""

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] | None = None
    notes: str | None = None
    log_model: bool = False


@dataclass
class TopLevel:
    """The keys that name no class."""

    seed_everything: bool | int = 0
    run_dir: str | None = None
    mirror: str | None = None  # an fsspec URL that holds a copy of the run
    variant: str | None = None  # names the run's row in a table, and its curve
    init_from: str | None = None
    ckpt_path: str | None = None
    weights_only: bool | None = True  # or else a checkpoint's objects are unpickled
    verbose: bool | None = None  # LightningCLI prints this, and it has no effect
    validate_every: int | None = None
    checkpoint_every: int | None = None
    monitor: str | None = None
    monitor_mode: Literal["min", "max"] | None = None
    patience: int | None = None
    compile: bool | Literal["reduce-overhead", "max-autotune"] = False
    matmul_precision: Literal["highest", "high", "medium"] = "highest"
    wandb: Wandb = field(default_factory=Wandb)
