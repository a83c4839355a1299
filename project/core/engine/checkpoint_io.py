"""Checkpoints on disk: replaced atomically, and read as data only."""

import io
import pickle
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from ..errors import InputError
from ..migrations import FORMAT, lift_checkpoint
from ..runs.files import atomic
from ..runs.terminal import notice

# What counts as data beside torch's own choice: NumPy's arrays and numbers, and Python's containers.
NUMPY = [np.ndarray, np.dtype, np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]]
DATA: list[Any] = [*NUMPY, *{type(np.dtype(code)) for code in "?bhilqBHILQefdFDSU"}, Counter, defaultdict, list, dict]
ADVICE = "store tensors, arrays and plain values; or trust the class with torch.serialization.add_safe_globals"


def foreign_classes(file: Any) -> list[str]:
    with torch.serialization.safe_globals(DATA):
        return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))


def read_checkpoint(path: Path, mmap: bool = False) -> dict[str, Any]:
    """With `mmap`, a tensor takes memory only once it is used."""
    if not path.is_file():
        raise InputError(f"no checkpoint at {path}; a run keeps its own in checkpoints/")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the sums that it stores
            if archive.testzip():
                raise zipfile.BadZipFile
        with torch.serialization.safe_globals(DATA):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        checkpoint["state_dict"]
    except Exception as error:
        advice = "restore it from a copy, or copy the run's other checkpoint over it"
        classes = foreign_classes(path) if isinstance(error, pickle.UnpicklingError) else []
        if classes:
            advice = f"it holds {', '.join(classes[:3])}, whose code a checkpoint may not run; {ADVICE}"
        raise InputError(f"{path} is damaged, or is not a checkpoint of plain data; {advice}") from error
    return lift_checkpoint(checkpoint, path)


@dataclass
class Checkpoint:
    """One that has been read."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path, mmap: bool = False) -> "Checkpoint":
        return cls(path.absolute(), read_checkpoint(path, mmap))


@contextmanager
def fitting_weights(path: Any) -> Iterator[None]:
    """Around `load_state_dict`, whose error lists every tensor."""
    try:
        yield
    except RuntimeError as error:
        detail = " ".join(str(error).splitlines()[1:2]).strip()[:200] or str(error)
        raise InputError(
            f"{path} does not fit the model as it is now: {detail}\n"
            "use the run's config.yaml, and the code that its metadata.json and code/ name"
        ) from None


def serialised(value: Any) -> io.BytesIO:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    buffer.seek(0)
    return buffer


def stream_to(path: Path, value: Any) -> None:
    """Without a copy in memory."""
    try:
        with path.open("wb") as file:
            torch.save(value, file)
    except RuntimeError as error:  # torch garbles a full disk's error
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def is_data(value: Any) -> bool:
    try:
        return not foreign_classes(serialised(value))
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


@cache
def say_once(message: str) -> None:
    notice(message)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning saves through the temp folder, which is not atomic across file systems, and hides a PermissionError."""

    def __init__(self, already_read: Checkpoint | None = None) -> None:
        super().__init__()
        self.already_read = already_read

    def __getstate__(self) -> dict[str, Any]:
        """Spawned ranks read the file themselves: they would share the tensors that were sent to them."""
        return {"already_read": None}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "state_dict" in checkpoint:
            checkpoint = checkpoint | {"format": FORMAT}
        for key in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
            objects = [name for name, value in checkpoint[key].items() if not is_data(value)]
            if objects:
                say_once(f"checkpoints hold data only, so they leave out the hyperparameters {', '.join(objects)}")
                checkpoint[key] = {name: value for name, value in checkpoint[key].items() if name not in objects}
        with atomic(Path(path)) as partial:
            stream_to(partial, checkpoint)
            classes = foreign_classes(partial)
        if classes:
            say_once(f"the checkpoint holds {', '.join(classes[:3])}, and cannot be loaded so; {ADVICE}")

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        if Path(path).name == ".temp.ckpt":  # bare weights, which spawned ranks hand back to their parent
            return torch.load(path, map_location="cpu", weights_only=True)
        read, self.already_read = self.already_read, None
        if read and read.path == Path(path):
            content, read.content = read.content, {}  # handed over, so that its memory is freed once it is restored
            return content
        return read_checkpoint(Path(path))
