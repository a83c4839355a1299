"""Set runs side by side: the settings that differ, and the results, best first."""

from itertools import groupby

from ..errors import InputError
from ..runs.files import atomic, csv_rows
from ..runs.folder import read_rows
from ..runs.terminal import print_named_rows
from ..sweeps.compare import TRAINING_LOSSES, Comparison, Row
from ..sweeps.grid import REPEATS
from .arguments import Parser, as_path


def results(summary: Row) -> Row:
    """The CSV has every metric; a terminal has room for the main one."""
    metric = summary["main_metric"]
    if metric in summary["best"]:
        tested = metric.replace("val", "test", 1)
        shown = {"best": summary["best"][metric], "test": summary["metrics"].get(tested) if tested != metric else None}
    else:
        shown = summary["final"] | {key: summary["metrics"].get(key) for key in TRAINING_LOSSES}
    return shown | {"step": summary["step"], "seconds": round(summary["train_seconds"]), "status": summary["status"]}


def print_comparison(comparison: Comparison) -> None:
    """A table for each main metric; and where seeds or folds differ, one of the settings."""
    labels = comparison.labels()
    for metric, runs in groupby(comparison.runs.items(), key=lambda item: item[1][1]["main_metric"]):
        rows = [([comparison.name(path), labels[path]], results(summary)) for path, (_, summary) in runs]
        print_named_rows(f"runs, by {metric}" if metric else "runs", rows)
    if set(REPEATS) & set(comparison.differing) and comparison.groups():
        labels = comparison.labels(leave_out=REPEATS)
        rows = [
            ([labels[paths[0]] or "all"], {key: row[key] for key in row if key not in comparison.differing})
            for row, paths in comparison.groups()
        ]
        print()
        print_named_rows("variant", rows)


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

        labelled = {label or comparison.name(path): read_rows(path) for path, label in comparison.labels().items()}
        figure = curves(labelled, comparison.main_metric)
        with atomic(args.plot, InputError) as partial:
            figure.savefig(partial, format=args.plot.suffix[1:].lower())
