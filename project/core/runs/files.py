"""Writing files so that a crash or a full disk never leaves half of one."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import RunError


@contextmanager
def writing(path: Path, kind: type[Exception] = RunError) -> Iterator[None]:
    """Turn the operating system's refusal to write into a named error."""
    try:
        yield
    except OSError as error:
        advice = "make room, or use a place that you may write to"
        raise kind(f"cannot write {path}: {error.strerror or error}; {advice}") from error


@contextmanager
def atomic(path: Path, kind: type[Exception] = RunError) -> Iterator[Path]:
    """Yield a sibling of `path` to write. It takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path, kind):
            path.parent.mkdir(parents=True, exist_ok=True)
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


def csv_rows(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Stream rows to a file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if formula and not re.fullmatch(r"[-+][0-9.]*", cell) else cell  # a class may be named -1

    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows(map(inert, row) for row in rows)
