"""Loading a long table against reading it as text, and the growth of that time with a table's columns."""

import resource
import sys
from collections.abc import Iterator
from time import perf_counter

import numpy as np
import pandas as pd

from benchmarks.timing import in_turns, python, row, timed, within

ROWS, BLOCK = 1_000_000, 100_000
WIDE = 500, 1000, 10_000  # rows, and two numbers of columns


def write_long(path: str) -> None:
    """An id, 34 real numbers with gaps, 5 counts, 8 categories, a date and the target. No two rows are equal."""
    rng = np.random.default_rng(0)
    for first in range(0, ROWS, BLOCK):
        columns = {"id": np.arange(first, first + BLOCK)}
        columns |= {f"real_{n}": np.where(rng.random(BLOCK) < 0.02, np.nan, rng.normal(size=BLOCK)) for n in range(34)}
        columns |= {f"count_{n}": rng.poisson(10**n, BLOCK) for n in range(5)}
        columns |= {f"kind_{n}": np.char.add("type ", rng.integers(2 << n, size=BLOCK).astype(str)) for n in range(8)}
        columns["day"] = (np.datetime64("2020-01-01") + rng.integers(2000, size=BLOCK)).astype(str)
        columns["target"] = rng.choice(["yes", "no"], BLOCK)
        pd.DataFrame(columns).round(6).to_csv(path, index=False, mode="a" if first else "w", header=not first)


def load(path: str, labels: bool = True) -> None:
    """Reading, deciding the kinds, splitting, fitting and encoding."""
    from project.data.table import Table

    Table(path=path, target="target", labels=labels).load()


def rows() -> Iterator[str]:
    write_long("long.csv")
    turns = [[python("-m", __name__, side, "long.csv").split() for side in ("text", "ours")] for _ in range(3)]
    (text, _), (ours, peaks) = np.array(turns, float).transpose(1, 2, 0).tolist()
    yield within("loading a CSV of a million rows and 50 columns, against `read_csv` as text", text, ours, "s", 3)
    yield row("the peak memory of that process", "", f"{max(peaks) / 1e9:.2f} GB", "", "under 2 GB", max(peaks) < 2e9)

    length, few, many = WIDE
    for width in (few, many):
        values = np.random.default_rng(0).normal(size=(length, width)).round(4)
        pd.DataFrame(values).rename(columns={0: "target"}).to_csv(f"{width}.csv", index=False)
    times = in_turns({str(n): lambda n=n: timed(lambda: load(f"{n}.csv", False)) / n for n in (few, many)}, 1)  # type: ignore[misc]
    yield within(f"the time for a column of {many:,}, against one of {few:,}", *times.values(), "ms", 1.25)


if __name__ == "__main__":
    import project.data.table  # noqa: F401  (neither side's time includes imports)

    began = perf_counter()
    if sys.argv[1] == "text":
        pd.read_csv(sys.argv[2], dtype=str)
    else:
        load(sys.argv[2])
    unit = 1 if sys.platform == "darwin" else 1024
    print(perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)
