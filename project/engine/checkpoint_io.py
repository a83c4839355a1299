"""Checkpoints on disk: replaced atomically, and read as data only."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from project.errors import InputError
from project.run.files import atomic
from project.run.folder import FORMAT

__all__: list[str] = []


def read_checkpoint(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"no checkpoint at {path}; a run keeps its own in checkpoints/")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the sums that it stores
            if archive.testzip():
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        checkpoint["state_dict"]
    except Exception as error:
        advice = "restore it from a copy, or copy the run's other checkpoint over it"
        raise InputError(f"{path} is damaged, or is not a checkpoint of plain data; {advice}") from error
    if checkpoint.get("format", FORMAT) > FORMAT:
        raise InputError(
            f"{path} has format {checkpoint['format']}, newer than this version's {FORMAT}; update the package"
        )
    return checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning saves through the temp folder, which is not atomic across file systems, and hides a PermissionError."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        torch.save(checkpoint | {"format": FORMAT}, buffer := io.BytesIO())  # torch would garble a full disk's error
        with atomic(Path(path)) as partial:
            partial.write_bytes(buffer.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))
