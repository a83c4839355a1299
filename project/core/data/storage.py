"""Finding and caching data. All that is written goes under the data folder, never beside users' files."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ..errors import InputError
from ..runs.files import writing
from ..runs.terminal import notice, progress

BLOCK = 1 << 22  # bytes that are read at a time
CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def existing(path: str | Path | None, what: str) -> Path:
    if path is None:
        raise InputError(f"no data was given; add --data.path with {what}")
    found = Path(os.path.expanduser(path)).absolute()
    if not found.exists():
        raise InputError(f"{found} does not exist; give the path of {what}")
    return found


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order of name, without what operating systems leave there."""
    with reading(folder):
        return sorted(path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in CLUTTER)


def say_skipped(link: str) -> None:
    notice(f"skipped {link}")


def files_under(path: Path, skipped: Callable[[str], object] = say_skipped) -> list[Path]:
    """Every visible file, through links. `skipped` is told of each link that leads nowhere, or back to a folder above."""

    def walk(entry: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if entry.is_dir():
            real = entry.resolve()
            if above and above[-1].is_relative_to(real):
                skipped(f"{entry.relative_to(path)} (a link to a folder that holds it)")
            elif real in above:
                raise InputError(f"the links in {entry} form a loop; remove one of them")
            else:
                for child in visible(entry):
                    yield from walk(child, (*above, real))
        elif entry.exists():
            bar.update()
            yield entry
        else:
            skipped(f"{entry.relative_to(path)} (a link to nothing)")

    with reading(path), progress("listing", None, "files", quiet=True) as bar:
        return list(walk(path, ()))


@contextmanager
def reading(path: Path, what: str = "") -> Iterator[None]:
    """Name the file when a library fails on it; each has exceptions of its own."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot read {path}{what and f' as {what}'} ({error}); replace or remove it") from error


def digest(*parts: Any) -> str:
    """A short hash of plain values, paths and arrays."""

    def plain(part: Any) -> str:
        if hasattr(part, "shape"):
            return hashlib.sha256(np.ascontiguousarray(np.asarray(part)).data).hexdigest()
        return str(part)

    return hashlib.sha256(json.dumps(parts, default=plain).encode()).hexdigest()[:20]


def stamp(file: Path) -> tuple[int, int, int]:
    """Changes with any write to the file."""
    with reading(file):
        stat = file.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def state_of(folder: Path) -> bytes:
    """Changes when a file of the folder is lost, cut short or overwritten, and is found without reading them whole."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    state: list[Any] = [(file.relative_to(folder), stamp(file)) for file in files]
    for file in files:
        if file.parent == folder:  # a file system's clock may be too coarse to tell two writes apart
            with file.open("rb") as stream:
                state.append(stream.read(4096))
    return digest(state).encode()


def cached(home: Path, key: str, build: Callable[[Path], object]) -> Path:
    """The cache folder `key`. If it is missing or damaged, one process fills it with `build` while any others wait."""
    folder = home / "cache" / key
    partial, seal = folder.with_name(f"{key}.partial"), folder.with_name(f"{key}.seal")

    def sound() -> bool:
        with suppress(OSError, InputError):
            return folder.is_dir() and seal.read_bytes() == state_of(folder)
        return False

    if sound():
        return folder
    with writing(Path(f"{folder.parent} (under PROJECT_DATA_DIR)"), InputError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{key}.lock")):
            if sound():
                return folder
            for stale in (folder, partial):
                shutil.rmtree(stale, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                for file in filter(Path.is_file, partial.iterdir()):
                    with file.open("rb+") as stream:
                        os.fsync(stream.fileno())  # or a power cut could leave zeros under a good seal
                partial.rename(folder)
                seal.write_bytes(state_of(folder))
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def content_key(home: Path, files: Sequence[Path]) -> str:
    """A digest of the files' bytes. It is remembered until one of them is touched, so a later start reads nothing."""
    stamps = [stamp(file) for file in files]

    def remember(folder: Path) -> None:
        hashes = []
        with progress("checking", sum(size for size, *_ in stamps), "bytes", quiet=True) as bar:
            for file in files:
                sha256 = hashlib.sha256()
                with reading(file), file.open("rb") as stream:
                    while block := stream.read(BLOCK):
                        sha256.update(block)
                        bar.update(len(block))
                hashes.append(sha256.hexdigest())
        (folder / "digest").write_text(digest(*hashes))

    return (cached(home, f"digest-{digest(files, stamps)}", remember) / "digest").read_text()
