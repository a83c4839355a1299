"""Files that a command writes where the user says. Each is whole or absent, and replaces only an earlier output.

An earlier output is known by its digest, which is noted in the user's state folder. So one that has been moved is still
ours to replace, and one that has been edited is not.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError
from .files import writing


def files_of(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if not file.is_dir()] if path.is_dir() else [path]


def mark_of(file: Path) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    with file.open("rb") as stream:
        return Path(state, __name__.partition(".")[0], "outputs", hashlib.file_digest(stream, "sha256").hexdigest())


def refuse_foreign(path: Path) -> None:
    for file in files_of(path) if path.exists() else []:
        if not file.is_file() or file.stat().st_size and not mark_of(file).exists():
            raise InputError(
                f"{file} exists, and is not an earlier output, or has been edited since; pick another name, or remove it"
            )


@contextmanager
def output(path: Path, *beside: str) -> Iterator[Path]:
    """Yield a path of the same name in a scratch folder, to write as a file or as a folder.

    At the end, all that is in the scratch folder moves to the folder of `path`. `beside` names further files that will
    be written there, so that they too are refused before the work is done.
    """
    with writing(path, InputError):
        for name in (path.name, *beside):
            refuse_foreign(path.parent / name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent, ignore_cleanup_errors=True) as scratch:
            main = Path(scratch, path.name)
            yield main
            others = [entry for entry in Path(scratch).iterdir() if entry != main]
            for entry in (main, *others):
                seal(entry, path.parent / entry.name)
            for entry in others:  # first, so that a kill leaves no old description beside new weights
                (path.parent / entry.name).unlink(missing_ok=True)
            if main.is_dir() and path.exists():
                path.rename(tempfile.mkdtemp(dir=scratch))
            for entry in (main, *others):
                entry.replace(path.parent / entry.name)


def seal(new: Path, target: Path) -> None:
    """All that can fail, before anything moves."""
    refuse_foreign(target)
    if target.exists():
        if target.is_dir() != new.is_dir():
            raise InputError(f"{target} is a {'folder' if target.is_dir() else 'file'}; pick another name")
        shutil.copymode(target, new)
    for file in files_of(new):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
        with suppress(OSError):  # without a home to write to, the next command asks for the file to be removed
            mark = mark_of(file)
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
