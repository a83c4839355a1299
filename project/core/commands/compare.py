"""Set runs side by side: the settings that differ, and the results, best first; or a paper's table and figure."""

from itertools import groupby

from ..errors import InputError
from ..runs.files import csv_rows
from ..runs.metrics import PROGRESS
from ..runs.outputs import output
from ..runs.terminal import print_named_rows
from ..sweeps.compare import TRAINING_LOSSES, Comparison, Row
from ..sweeps.grid import REPEATS
from ..sweeps.report import report
from ..sweeps.table_text import print_results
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
    text = "a column of the table and a panel of the plot; give it again for another. NAME:min or NAME:max says what is better"
    parser.add_argument("--metric", action="append", default=[], metavar="NAME", help=text)
    parser.add_argument(
        "--table", type=as_path, metavar="FILE", help="write a row for each variant, as .md, .tex or .csv"
    )
    parser.add_argument(
        "--plot", type=as_path, metavar="FILE", help="draw a curve for each variant, as .pdf, .png or .svg"
    )
    parser.add_argument("--x", choices=PROGRESS, default="step", help="what the plot is against (default: step)")
    text = "take runs that differ in `code`, or in a setting such as data.path, as seeds of one setting"
    parser.add_argument("--ignore", action="append", default=[], metavar="code", help=text)
    args = parser.parse(words)
    if args.csv and args.table and args.csv.resolve() == args.table.resolve():
        raise InputError(f"--csv and --table would both write {args.csv}; give each a file of its own")
    comparison = Comparison(args.paths, args.ignore)
    if args.metric or args.table or args.plot:
        print_results(report(comparison, args.metric, args.x, args.table, args.plot))
    else:
        print_comparison(comparison)
    if args.csv:
        rows = comparison.rows()
        with output(args.csv) as partial:
            csv_rows(partial, [list(rows[0]), *(list(row.values()) for row in rows)])
