"""Unpacking zips and tars, once it is known that they fit."""

import tarfile
import zipfile
from pathlib import Path
from typing import Any

from ..runs.terminal import progress
from .limits import check_expansion, fits_disk

SMALLEST = 4096  # bytes of disk that even an empty file takes


def unpack(archive: Path, folder: Path) -> None:
    """Nothing is written outside `folder`, and nothing at all if the archive is too large."""
    zipped = archive.suffix.lower() == ".zip"
    opened: Any
    with zipfile.ZipFile(archive) if zipped else tarfile.open(archive) as opened:
        members, total = [], 0
        with progress(f"listing {archive.name}", None, "files", quiet=True) as bar:
            for member in opened.infolist() if zipped else opened:  # a tar tells each size before the bytes are read
                members.append(member)
                total += max(member.file_size if zipped else member.size, SMALLEST)
                check_expansion(archive, total)
                fits_disk(total, folder, f"unpacking {archive}")
                bar.update()
        safely = {} if zipped else {"filter": "data"}
        with progress(f"unpacking {archive.name}", len(members), "files") as bar:
            for member in members:
                opened.extract(member, folder / "files", **safely)
                bar.update()
