"""What is printed: tables, notices and progress. Users' text is never read as markup."""

import os
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tqdm import tqdm

from ..errors import COMMAND_LINE
from ..settings.compose import PACKAGE
from .wording import for_caller

CLI = f"{PACKAGE.name}.cli"
LINE_SECONDS = 5.0  # between two plain lines of progress
# The argument of `fit` behind each key of a run's `given_in_python`.
ARGUMENTS = {
    "model": "model",
    "model.network": "network",
    "data": "datamodule",
    "data.train_dataloaders": "train_dataloaders",
    "data.val_dataloaders": "val_dataloaders",
    "data.train": "dataset",
    "data.val": "val_dataset",
    "data.test": "test_dataset",
}


def near(path: os.PathLike[str]) -> str:
    """The shorter of the path as it is, and as seen from the working directory."""
    return min(os.path.relpath(path), str(path), key=len)


def command(*words: object) -> str:
    """A command line of this package, quoted for a shell."""
    return shlex.join(["python", "-m", CLI, *map(str, words)])


def arguments_for(verb: str, keys: Collection[str]) -> list[str]:
    """The names by which a call takes these objects. `test` takes a loader of its own, as `fit` has none to test on."""
    names = [name for key, name in ARGUMENTS.items() if key in keys]
    return list(dict.fromkeys("dataloaders" if verb == "test" and "dataloaders" in name else name for name in names))


def advice(verb: str, folder: str, given_in_python: Collection[str] = ()) -> str:
    """How to `resume`, `test` or otherwise use a run: a call, if Python asks or the run needs its objects again."""
    if COMMAND_LINE in os.environ and not given_in_python:
        return command(verb, folder)
    arguments = [f"{name}=..." for name in arguments_for(verb, given_in_python)]
    if verb == "resume":
        return f"{PACKAGE.name}.resume({', '.join([repr(folder), *arguments])})"
    if verb == "compare":
        return f"{PACKAGE.name}.compare({folder!r})"
    run = f"{PACKAGE.name}.Run({folder!r})"
    if verb == "generate":
        return f'print(*{run}.load({", ".join(arguments)}).generate(), sep="")'
    return f"{run}.{verb}({', '.join(arguments)})"


def show(value: Any) -> str:
    """A value as a short, printable cell."""
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if 10_000 <= abs(value) < 1e9 else f"{value:.5g}"
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(show(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(show(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000, force_jupyter=False).print(table)


def print_named_rows(title: str, rows: Sequence[tuple[Sequence[str], Mapping[str, Any]]]) -> None:
    """Each row is the lines that name it, and its cells. The names wrap to fit the terminal, or 80 columns in a file."""
    columns = list(dict.fromkeys(key for _, cells in rows for key in cells))
    columns = [key for key in columns if any(show(cells.get(key)) for _, cells in rows)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in [title, *columns]:
        table.add_column(Text(show(heading)), overflow="fold")
    for lines, cells in rows:
        name = "\n  ".join(show(line) for line in lines if line)
        table.add_row(Text(name), *(Text(show(cells.get(key))) for key in columns))
    Console(width=None if sys.stdout.isatty() else 80, force_jupyter=False).print(table)


def notice(message: str) -> None:
    tqdm.write(f"note: {for_caller(message)}", file=sys.stderr)


@cache
def say_once(message: str) -> None:
    notice(message)


def silence_output() -> None:
    """Once a terminal or a pipe has been closed, every further write to it would fail."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Lines:
    """Where a bar goes when there is no terminal: each of its states becomes a plain line."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def progress(title: str, total: int | None, unit: str, quiet: bool = False) -> "tqdm[Any]":
    """A bar for slow work, or, without a terminal, a line now and then. A `quiet` one shows only if the work lasts."""
    options: dict[str, Any] = {"delay": 1 if quiet else 0}
    if not sys.stderr.isatty():
        options = {"file": Lines(), "ncols": 0, "position": 0, "delay": LINE_SECONDS, "mininterval": LINE_SECONDS}
        if not quiet:
            print(title if total is None else f"{title} ({total:,} {unit})", file=sys.stderr, flush=True)
    return tqdm(
        desc=title, total=total, unit=f" {unit}", unit_scale=total is None or total > 999, leave=False, **options
    )
