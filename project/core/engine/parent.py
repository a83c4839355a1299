"""`init_from`: a new run that starts from the weights of a run folder, a checkpoint or a safetensors file.

Only weights are taken. The optimizer, the schedule and the step begin anew.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from safetensors import SafetensorError
from safetensors.torch import load_file

from ..batch import DataInfo
from ..callback import CoreCallback
from ..errors import InputError
from ..protocols import traits
from ..runs.folder import RunFolder
from ..weights import weights_to_use
from .checkpoint_io import read_checkpoint


@dataclass
class Parent:
    file: Path
    weights: dict[str, Any]
    data: DataInfo | None = None  # how it described its data, if it did
    step: int | None = None
    averaged: bool = False

    def describe(self) -> dict[str, Any]:
        """For metadata.json."""
        with self.file.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        return {"path": str(self.file), "sha256": sha256, "step": self.step, "averaged": self.averaged}

    def start(self, module: LightningModule) -> list[str]:
        """Load what fits, and return lines that say so."""
        source = f"{'the averaged weights in ' if self.averaged else ''}{self.file}"
        return traits(module).start_from(self.weights, asdict(self.data) if self.data else None, source)


class LateStart(CoreCallback):
    """For a module that makes its layers in `setup` or `configure_model`. Lightning loads a checkpoint as late."""

    def __init__(self, parent: Parent, notes: list[str]) -> None:
        self.parent: Parent | None = parent
        self.notes = notes

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.parent:
            self.notes += self.parent.start(module)
            self.parent = None  # frees its weights, and a second fit goes on from the first


def read_parent(path: Path, weights_only: bool) -> Parent:
    if not path.exists():
        raise InputError(f"init_from: {path} does not exist; give a run folder, a checkpoint or a safetensors file")
    if path.suffix.lower() == ".safetensors":
        return read_safetensors(path)
    file = RunFolder(path).checkpoint() if path.is_dir() else path
    checkpoint = read_checkpoint(file, weights_only)
    weights, averaged = weights_to_use(checkpoint)
    return Parent(file, weights, DataInfo.of(checkpoint.get("data")), checkpoint.get("global_step"), averaged)


def read_safetensors(file: Path) -> Parent:
    """With the JSON file that `export` wrote beside it, if that is there."""
    about = file.with_name(f"{file.name}.json")
    try:
        return Parent(file, load_file(file), DataInfo.of(json.loads(about.read_bytes())) if about.exists() else None)
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(
            f"init_from: cannot read {file}, or its JSON file ({error}); restore it from a copy"
        ) from error
