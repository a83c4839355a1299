"""Each benchmark has a process and a working directory of its own, so that one that fails or hangs costs no other."""

import contextlib
import io
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path

import psutil

from project.core.errors import InputError

Rows = Callable[[], Iterable[str]]
FAILED = "**failed**"


def rows_of(name: str) -> Iterable[str]:
    """Not in `__main__`, which a spawned process does not import."""
    return import_module(f"benchmarks.{name}").rows()


def remark(work: str, text: str) -> str:
    """A row without figures."""
    return f"| {work} | | | {' '.join(text.split())} | |"


def write_rows(name: str, rows: Rows, file: Path) -> None:
    os.chdir(file.parent)
    with file.open("w", buffering=1, encoding="utf-8") as lines, contextlib.redirect_stdout(io.StringIO()):
        try:
            for line in rows():
                print(line, file=lines)
        except InputError as error:
            print(remark(name, f"not measured: {error}"), file=lines)


def apart(name: str, rows: Rows, seconds: float | None = None, start: str = "spawn") -> list[str]:
    """The rows that were measured, and then one that says why there are no more."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.md")
        file.touch()
        process = multiprocessing.get_context(start).Process(target=write_rows, args=(name, rows, file))
        process.start()
        process.join(seconds)
        fault = process.exitcode and f"exit status {process.exitcode}"
        if process.exitcode is None:
            fault = f"stopped after {seconds:.0f} s"
            for each in (parent := psutil.Process(process.pid), *parent.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.join()
        return file.read_text(encoding="utf-8").splitlines() + ([remark(name, f"{FAILED}: {fault}")] if fault else [])
