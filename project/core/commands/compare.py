"""Set runs side by side: the settings that differ, and the results, best first."""

import re
import shutil
import sys
from collections.abc import Iterator

from rich.cells import cell_len

from ..errors import InputError
from ..runs.files import atomic, csv_rows
from ..runs.folder import read_rows
from ..runs.terminal import print_table, show
from ..sweeps.compare import TRAINING_LOSSES, Comparison, Row, short_keys, short_label
from ..sweeps.grid import REPEATS
from .arguments import Parser, as_path

NAME_WIDTH = 16  # above which a run's name is shortened, where the table is too wide


def short_names(names: list[str]) -> list[str]:
    """Long names as `*` and an end that no other has, which a shell expands to the folder."""
    short = []
    for name in names:
        ends = [name[cut.start() :] for cut in re.finditer(r"[-_/]", name)][::-1]
        unique = (end for end in ends if len(end) > 4 and sum(other.endswith(end) for other in names) == 1)
        end = next(unique, None) if len(name) > NAME_WIDTH else None
        short.append(f"*{end}" if end else name)
    return short


def layouts(rows: list[Row], settings: list[str], optional: list[str]) -> Iterator[list[Row]]:
    """The table in ever narrower forms."""
    yield rows
    if "run" in rows[0]:
        names = short_names([row["run"] for row in rows])
        rows = [row | {"run": name} for row, name in zip(rows, names, strict=True)]
        yield rows
    short = {key: end for key, end in short_keys(settings).items() if end not in rows[0]}
    for dropped in range(len(optional) + 1):
        kept = [key for key in rows[0] if key not in optional[:dropped]]
        yield [{short.get(key, key): row[key] for key in kept} for row in rows]
    # At last the settings share one cell, which wraps.
    results = [key for key in kept if key not in settings and key != "run"]
    yield [
        ({"run": row["run"]} if "run" in row else {})
        | ({"settings": short_label({key: row[key] for key in settings})} if settings else {})
        | {key: row[key] for key in results}
        for row in rows
    ]


def print_fitted(rows: list[Row], settings: list[str], optional: list[str]) -> None:
    """Print the fullest form that fits the terminal, or else 80 columns."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 80
    for table in layouts(rows, settings, optional):
        widths = [max(cell_len(show(cell)) for cell in [key, *(row[key] for row in table)]) for key in table[0]]
        if sum(widths) + 3 * (len(widths) - 1) <= width:
            break
    wrapped = "settings" if "settings" in table[0] else ""
    print_table(list(table[0]), (list(row.values()) for row in table), width, wrapped)


def results(summary: Row, named: bool) -> Row:
    """The CSV has every metric; a terminal has room for the main one, which is `named` in the titles or in a cell."""
    metric = summary["main_metric"] or ""
    losses = {key: summary["metrics"].get(key) for key in TRAINING_LOSSES}
    if not metric:
        return {f"final {key}": value for key, value in summary["final"].items()} | losses
    tested = metric.replace("val", "test", 1)
    test = summary["metrics"].get(tested) if tested != metric else None
    best, final = summary["best"].get(metric), summary["final"].get(metric)
    if named:
        return {f"best {metric}": best, f"final {metric}": final, tested: test} | losses
    return {"metric": metric, "best": best, "final": final, "test": test} | losses


def print_comparison(comparison: Comparison) -> None:
    summaries = [summary for _, summary in comparison.runs.values()]
    one_metric = all(summary["main_metric"] in (comparison.main_metric, None) for summary in summaries)
    found = [results(summary, named=one_metric) for summary in summaries]
    columns = list(dict.fromkeys(key for one in found for key, value in one.items() if value is not None))
    rows = [
        {key: row[key] for key in ("run", *comparison.differing)}
        | {key: one.get(key) for key in columns}
        | {key: row[key] for key in ("step", "train_seconds", "status")}
        for row, one in zip(comparison.rows(), found, strict=True)
    ]
    lesser = [key for key in columns[1:] if key.startswith("final") or key in TRAINING_LOSSES]
    print_fitted(rows, comparison.differing, [*lesser, "train_seconds", "step"])

    settings = [key for key in comparison.differing if key not in REPEATS]
    groups = comparison.over_seeds() if settings != comparison.differing else []
    if groups:
        print()
        print_fitted(groups, settings, [])


def main(words: list[str]) -> None:
    parser = Parser("compare", __doc__)
    parser.add_argument("paths", nargs="*", metavar="RUN_OR_FOLDER", help="default: runs/")
    parser.add_argument("--csv", type=as_path, metavar="FILE", help="write a row for each run, with every metric")
    parser.add_argument("--plot", type=as_path, metavar="FILE", help="draw the curves, as .png, .svg or .pdf")
    args = parser.parse(words)
    if args.plot and args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot must end in .png, .svg or .pdf, unlike {args.plot}")
    comparison = Comparison(args.paths)
    print_comparison(comparison)
    if args.csv:
        rows = comparison.rows()
        with atomic(args.csv, InputError) as partial:
            csv_rows(partial, [list(rows[0]), *(list(row.values()) for row in rows)])
    if args.plot:
        from ..runs.plots import curves

        labelled = {label: read_rows(path) for path, label in comparison.labels().items()}
        figure = curves(labelled, comparison.main_metric)
        with atomic(args.plot, InputError) as partial:
            figure.savefig(partial, format=args.plot.suffix[1:].lower())
