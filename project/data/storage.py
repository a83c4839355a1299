"""Finding, downloading and caching data. All that is written goes under the data folder, never beside users' files."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from project.errors import InputError
from project.run.files import writing

__all__: list[str] = []

CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def existing(path: str | Path | None, what: str) -> Path:
    if path is None:
        raise InputError(f"no data was given; add --data.path with {what}")
    if not (found := Path(path).expanduser().absolute()).exists():
        raise InputError(f"{found} does not exist; give the path of {what}")
    return found


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order of name, without what operating systems leave there."""
    with reading(folder):
        return sorted(path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in CLUTTER)


def files_under(path: Path) -> list[Path]:
    return [file for entry in visible(path) for file in files_under(entry)] if path.is_dir() else [path]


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
        return (
            hashlib.sha256(np.ascontiguousarray(np.asarray(part)).data).hexdigest()
            if hasattr(part, "shape")
            else str(part)
        )

    return hashlib.sha256(json.dumps(parts, default=plain).encode()).hexdigest()[:20]


def cached(home: Path, key: str, build: Callable[[Path], object]) -> Path:
    """The cache folder `key`. If it is missing, one process fills it with `build` while any others wait."""
    folder = home / "cache" / key
    if not folder.is_dir():
        partial = folder.with_name(f"{key}.partial")
        with writing(Path(f"{folder.parent} (under PROJECT_DATA_DIR)"), InputError):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f"{key}.lock")):
                if not folder.is_dir():
                    shutil.rmtree(partial, ignore_errors=True)
                    partial.mkdir()
                    try:
                        build(partial)
                        partial.rename(folder)
                    finally:
                        shutil.rmtree(partial, ignore_errors=True)
    return folder


def content_key(home: Path, files: Sequence[Path]) -> str:
    """A digest of the files' bytes. It is remembered until one of them is touched, so a later start reads nothing."""

    def stamp(file: Path) -> tuple[Any, ...]:
        with reading(file):
            stat = file.stat()
        return file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def sha256(file: Path) -> str:
        with reading(file), file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def remember(folder: Path) -> None:
        (folder / "digest").write_text(digest(*map(sha256, files)))

    return (cached(home, f"digest-{digest(*map(stamp, files))}", remember) / "digest").read_text()


def download(url: str, sha256: str, target: Path) -> Path:
    """Fetch `url` to `target`, unless that exists. Pooch gives the file its name only once its digest is right."""
    if not target.exists():
        import pooch

        pooch.get_logger().setLevel("WARNING")
        with writing(target, InputError):
            target.parent.mkdir(parents=True, exist_ok=True)
            held = FileLock(target.with_name(f".{target.name}.lock")).acquire()
        with held:
            try:
                if not target.exists():
                    print(f"downloading {url}", file=sys.stderr)
                    pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent, progressbar=sys.stderr.isatty())
            except (OSError, ValueError) as error:
                cause = "its digest is wrong" if "SHA256" in str(error) else type(error).__name__
                raise InputError(
                    f"could not download {url} ({cause})\nget it elsewhere and put it at {target}, or give --data.path"
                ) from error
    return target
