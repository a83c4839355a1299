"""A table for a terminal, or as Markdown, LaTeX or CSV. Names stay text in each."""

import math
import re
import statistics
from collections.abc import Callable
from pathlib import Path

from ..runs.files import csv_rows
from ..runs.outputs import output
from ..runs.terminal import print_named_rows, show
from .table import Column, Table

COSTS = ("parameters", "operations", "seconds")
PREFIXES = ("", "k", "M", "G", "T", "P", "E", "Z", "Y")
LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
    "-": "-{}",  # two would become a dash
    "[": "{[}",  # at the start of a row, these two would be read as part of the line break before it
    "*": "{*}",
    "±": r"$\pm$",
}


def with_prefix(value: float | None) -> str:
    """Three digits and an SI prefix, as in 1.25M."""
    if value is None:
        return "n/a"
    rounded = float(f"{value:.3g}")
    power = min(int(math.log10(max(rounded, 1))) // 3, len(PREFIXES) - 1)
    return f"{rounded / 1000**power:.3g}{PREFIXES[power]}"


def figures(column: Column) -> list[str]:
    """All with the same decimals: enough for two digits of a typical interval, or else for four of a mean."""
    intervals, means = [x for x in column.intervals if x], [abs(x) for x in column.means if x]
    digits, sizes = (2, intervals) if intervals else (4, means or [1.0])
    decimals = max(0, digits - 1 - math.floor(math.log10(statistics.median_low(sizes))))
    form = f".{decimals}f" if decimals <= 8 else ".3e"
    return [
        "n/a" if mean is None else f"{mean:{form}}" + ("" if interval is None else f" ± {interval:{form}}")
        for mean, interval in zip(column.means, column.intervals, strict=True)
    ]


def cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header and the rows. `bold` is a template for the best figure."""
    rows = [[escape(title) for title in ("variant", *(column.metric for column in table.columns), "runs", *COSTS)]]
    texts = [figures(column) for column in table.columns]
    for number, variant in enumerate(table.variants):
        row = [escape(variant.name)]
        for column, text in zip(table.columns, texts, strict=True):
            count = len(column.values[number])
            figure = escape(text[number] + (f" (n={count})" if 0 < count < len(variant.finished) else ""))
            row.append(bold % figure if column.best == number else figure)
        done, costs = len(variant.paths), table.costs(variant)
        row.append(f"{done} of {done + len(variant.missing)}" if variant.missing else str(done))
        seconds = "n/a" if costs["seconds"] is None else f"{costs['seconds']:.{int(costs['seconds'] < 100)}f}"
        rows.append([*row, with_prefix(costs["parameters"]), with_prefix(costs["operations"]), seconds])
    return rows


def print_results(table: Table) -> None:
    (title, *header), *rows = cells(table, str, "%s *")
    print_named_rows(title, [([name], dict(zip(header, row, strict=True))) for name, *row in rows])
    print("", *map(show, table.notes()), sep="\n")


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|~$&#])", r"\\\1", show(text))

    header, *rows = cells(table, escape, "**%s**")
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---", *["--:"] * (len(header) - 1)], *rows]]
    return "\n".join([*lines, "", *map(escape, table.notes()), ""])


def latex(table: Table) -> str:
    """For `\\input` inside a `table`. It needs no package, and uses the rules of booktabs where that is loaded."""

    def escape(text: str) -> str:
        return show(text).translate(str.maketrans(LATEX))

    header, *rows = (" & ".join(row) + r" \\" for row in cells(table, escape, r"\textbf{%s}"))
    lines = [
        "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
        rf"\begin{{tabular}}{{l{'r' * (len(table.columns) + 1 + len(COSTS))}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\par\smallskip{\footnotesize",
        *map(escape, table.notes()),
        r"\par}",
    ]
    return "\n".join([*lines, ""])


def write_table(table: Table, path: Path) -> None:
    kind = path.suffix.lower()
    with output(path) as partial:
        if kind == ".csv":
            rows = table.rows()
            csv_rows(partial, [list(rows[0]), *(list(row.values()) for row in rows)])
        else:
            partial.write_text(latex(table) if kind == ".tex" else markdown(table), encoding="utf-8")
