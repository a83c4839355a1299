"""Checkpoints on disk: replaced atomically, and read as data only, unless `weights_only` is false."""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from ..errors import InputError
from ..migrations import FORMAT, lift_checkpoint
from ..runs.files import atomic
from ..runs.terminal import say_once
from .hyperparameters import SECTIONS, Hyperparameters, classes_in
from .plain_data import foreign_classes, holds_inert, load_as_data

TRUST = "if you trust it, add --weights_only false"


def load(path: Path, weights_only: bool, mmap: bool = False) -> dict[str, Any]:
    """Objects among the hyperparameters do no harm, as a run takes its own from its config. They are left out."""
    if not weights_only:
        return torch.load(path, map_location="cpu", weights_only=False, mmap=mmap)
    foreign = foreign_classes(path)
    if not foreign:
        return load_as_data(path, foreign, mmap)
    with suppress(pickle.UnpicklingError, TypeError):
        content = load_as_data(path, foreign, mmap)
        for key in SECTIONS.keys() & content:
            content[key] = {name: value for name, value in content[key].items() if not holds_inert(value)}
        if not holds_inert(content):
            return content
    raise InputError(f"{path} holds objects ({', '.join(foreign[:3])}), and loading those can run any code; {TRUST}")


def read_checkpoint(path: Path, weights_only: bool = True, mmap: bool = False) -> dict[str, Any]:
    """With `mmap`, a tensor takes memory only once it is used."""
    if not path.is_file():
        raise InputError(f"no checkpoint at {path}; a run keeps its own in checkpoints/")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the sums that it stores
            if archive.testzip():
                raise zipfile.BadZipFile
        checkpoint = load(path, weights_only, mmap)
        checkpoint["state_dict"]
    except InputError:
        raise
    except (ImportError, AttributeError) as error:
        raise InputError(f"{path} holds an object whose class is not there: {error}; make it importable") from error
    except Exception as error:
        advice = "restore it from a copy, or copy the run's other checkpoint over it"
        raise InputError(f"{path} is damaged, or is not a checkpoint; {advice}") from error
    return lift_checkpoint(checkpoint, path)


@dataclass
class Checkpoint:
    """One that has been read."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path, weights_only: bool, mmap: bool = False) -> "Checkpoint":
        return cls(path.absolute(), read_checkpoint(path, weights_only, mmap))


@contextmanager
def fitting_weights(path: Any) -> Iterator[None]:
    """Around `load_state_dict`, whose error lists every tensor."""
    try:
        yield
    except RuntimeError as error:
        detail = " ".join(str(error).splitlines()[1:2]).strip()[:200] or str(error)
        raise InputError(
            f"{path} does not fit the model as it is now: {detail}\n"
            "use the run's config.yaml, and the source in its code/ folder"
        ) from None


def stream_to(path: Path, value: Any) -> None:
    """Without a copy in memory."""
    try:
        with path.open("wb") as file:
            torch.save(value, file)
    except RuntimeError as error:  # torch garbles a full disk's error
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning saves through the temp folder, which is not atomic across file systems, and hides a PermissionError."""

    def __init__(self, hyperparameters: Hyperparameters, already_read: Checkpoint | None) -> None:
        super().__init__()
        self.hyperparameters, self.weights_only = hyperparameters, hyperparameters.weights_only
        self.already_read = already_read

    def __getstate__(self) -> dict[str, Any]:
        """Spawned ranks read the file themselves: they would share the tensors that were sent to them."""
        return vars(self) | {"already_read": None}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "state_dict" in checkpoint:
            checkpoint = checkpoint | {"format": FORMAT}
        stored = {key: self.hyperparameters.stored(key, checkpoint[key]) for key in SECTIONS.keys() & checkpoint}
        with atomic(Path(path)) as partial:
            stream_to(partial, checkpoint | stored)
            classes = set(foreign_classes(partial) if self.weights_only else ())
        if classes and (classes := classes.difference(classes_in(stored) or ())):
            held = ", ".join(sorted(classes)[:3])
            say_once(f"the checkpoint holds objects ({held}), so whatever opens it needs --weights_only false")

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        if Path(path).name == ".temp.ckpt":  # bare weights, which spawned ranks hand back to their parent
            return load(Path(path), self.weights_only)
        read, self.already_read = self.already_read, None
        if read and read.path == Path(path):
            content, read.content = read.content, {}  # handed over, so that its memory is freed once it is restored
            return content
        return read_checkpoint(Path(path), self.weights_only if weights_only is None else weights_only)
