"""What `compare` writes, for the command and for Python alike."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..runs.metrics import PROGRESS
from .compare import Comparison
from .table import Table
from .table_text import write_table


def report(comparison: Comparison, metrics: Sequence[str], x: str, table: Path | None, plot: Path | None) -> Table:
    """The table of these metrics, which is also written to `table` and drawn to `plot`, where they are given."""
    for name, path, kinds in [("table", table, (".md", ".tex", ".csv")), ("plot", plot, (".pdf", ".png", ".svg"))]:
        if path and path.suffix.lower() not in kinds:
            raise InputError(f"--{name} must end in {', '.join(kinds[:-1])} or {kinds[-1]}, unlike {path}")
    if x not in PROGRESS:
        raise InputError(f"--x is one of {', '.join(PROGRESS)}, not {x}")
    results = Table(comparison, metrics)
    if plot:
        from .figure import write_figure

        write_figure(results, x, plot)
    if table:
        write_table(results, table)
    return results
