"""What a sweep prints: a line as each trial ends, and below them a live table of those that are running."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..runs.terminal import show
from ..settings.compose import Settings
from .compare import score, short_label
from .processes import LOG

SECONDS = 30  # between two plain lines of progress, where the output is not a terminal


def last_lines(folder: Path, count: int) -> list[str]:
    """Of what a trial has printed."""
    try:
        with (folder / LOG).open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 2000))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return []
    return [show(line) for line in lines if line.strip()][-count:]


class Board:
    def __init__(self) -> None:
        self.running: dict[Path, tuple[str, str]] = {}  # the title and the settings of each
        self.printed = time.monotonic()
        console = Console(force_jupyter=False)
        self.live = Live(console=console, auto_refresh=False, transient=True) if sys.stdout.isatty() else None

    def __enter__(self) -> Self:
        if self.live:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            with suppress(OSError):  # the terminal may have been closed
                self.live.stop()

    def started(self, title: str, changes: Settings, folder: Path) -> None:
        self.running[folder] = title, show(short_label(changes))
        if not self.live:
            print("trial {}: {}".format(*self.running[folder]), flush=True)

    def ended(self, folder: Path, outcome: str, summary: dict[str, Any] | None) -> None:
        """Without a `summary`, the trial went wrong."""
        line = "trial {}: {}: {}".format(*self.running.pop(folder), outcome)
        if summary is None:
            print("\n    ".join([line, *last_lines(folder, 2), f"see {show(folder / LOG)}"]), flush=True)
            return
        metric, value = score(summary)
        result = "" if value is None else f", {show(metric)} {show(value)}"
        print(f"{line} at step {summary['step']:,}{result}", flush=True)

    def refresh(self) -> None:
        if time.monotonic() - self.printed < (0.25 if self.live else SECONDS):
            return
        self.printed = time.monotonic()
        rows = [(*names, "".join(last_lines(folder, 1))) for folder, names in self.running.items()]
        if not self.live:
            for title, _, progress in rows:
                print(f"trial {title}: {progress}", flush=True)
            return
        table = Table("trial", "settings", "latest", box=box.SIMPLE_HEAD, pad_edge=False)
        for row in rows:
            table.add_row(*map(Text, row))
        self.live.update(table, refresh=True)
