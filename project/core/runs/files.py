"""Writing files so that a crash or a full disk never leaves half of one."""

import csv
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, RunError


@contextmanager
def writing(path: Path, kind: type[Exception] = RunError) -> Iterator[None]:
    """Turn the operating system's refusal to write into a named error."""
    try:
        yield
    except OSError as error:
        advice = "make room, or use a place that you may write to"
        raise kind(f"cannot write {path}: {error.strerror or error}; {advice}") from error


@contextmanager
def atomic(path: Path, kind: type[Exception] = RunError, private: bool = False) -> Iterator[Path]:
    """Yield a sibling of `path` to write. It takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path, kind):
            path.parent.mkdir(parents=True, exist_ok=True)
            if private:
                partial.unlink(missing_ok=True)
                partial.touch(0o600)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_json(path: Path, value: Any, kind: type[Exception] = RunError) -> None:
    with atomic(path, kind) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def is_public(file: Path) -> bool:
    """Whether every user of the machine may read it."""
    file = file.resolve()
    with suppress(OSError):
        return bool(file.stat().st_mode & stat.S_IROTH) and all(up.stat().st_mode & stat.S_IXOTH for up in file.parents)
    return False


def local_path(text: str | os.PathLike[str]) -> Path:
    """Of a folder or a file to write. A URL would become a folder named after its scheme."""
    if re.match(r"[A-Za-z][\w+.-]+:(/|:)", os.fspath(text)):
        scheme = os.fspath(text).partition(":")[0]
        raise InputError(f"a URL ({scheme}://...) cannot be used here; give a path on this machine")
    return Path(os.path.expanduser(text))


def write_copy(path: Path, content: bytes, public: bool) -> None:
    """A copy is never more readable than its source."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.touch(0o666 if public else 0o600)
    path.write_bytes(content)


def csv_rows(path: Path, rows: Iterable[Sequence[Any]]) -> int:
    """Stream rows to a file. Text that a spreadsheet would run as a formula gets a leading apostrophe, and is counted."""
    changed = 0

    def inert(cell: Any) -> Any:
        nonlocal changed
        formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        if not formula or re.fullmatch(r"[-+][0-9.]*", cell):  # a class may be named -1
            return cell
        changed += 1
        return f"'{cell}"

    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows(map(inert, row) for row in rows)
    return changed
