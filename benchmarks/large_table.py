"""Reading, fitting and encoding a CSV of a million rows and 50 columns, in a process of its own."""

import resource
import sys
from collections.abc import Iterator
from time import perf_counter

import numpy as np
import pandas as pd

from benchmarks.timing import python, row

ROWS, BLOCK = 1_000_000, 100_000


def write(path: str) -> None:
    """An id, 34 real numbers with gaps, 5 counts, 8 categories, a date and the target. A block of them repeats."""
    rng = np.random.default_rng(0)
    columns = {f"real_{n}": np.where(rng.random(BLOCK) < 0.02, np.nan, rng.normal(size=BLOCK)) for n in range(34)}
    columns |= {f"count_{n}": rng.poisson(10**n, BLOCK) for n in range(5)}
    columns |= {f"kind_{n}": np.char.add("type ", rng.integers(2 ** (n + 1), size=BLOCK).astype(str)) for n in range(8)}
    columns["day"] = np.datetime64("2020-01-01") + rng.integers(2000, size=BLOCK)
    columns["target"] = rng.choice(["yes", "no"], BLOCK)
    header, *lines = pd.DataFrame(columns).to_csv(index=False, float_format="%.6f").splitlines()
    with open(path, "w") as file:
        file.write(f"id,{header}\n")
        file.writelines(f"{number},{lines[number % BLOCK]}\n" for number in range(ROWS))


def rows() -> Iterator[str]:
    write("large.csv")
    seconds, peak = map(float, python("-m", __name__, "large.csv").split())
    yield row("loading a CSV of a million rows and 50 columns", "", f"{seconds:.0f} s", "", "under 60 s", seconds < 60)
    yield row("the peak memory of that process", "", f"{peak / 1e9:.2f} GB", "", "under 2 GB", peak < 2e9)


if __name__ == "__main__":
    from project.data.table import Table

    began = perf_counter()
    info, _ = Table(path=sys.argv[1], target="target").load()
    assert sum(info.sizes.values()) == ROWS and len(info.preprocessing["columns"]) == 48
    unit = 1 if sys.platform == "darwin" else 1024
    print(perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)
