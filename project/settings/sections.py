"""Sections of a config that are plain values, and so can be read without torch."""

from dataclasses import dataclass
from typing import Literal

__all__: list[str] = []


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
