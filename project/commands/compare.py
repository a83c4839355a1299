"""Set runs side by side: the settings that differ, and the results, best first."""

from project.commands.arguments import Parser, as_path
from project.errors import InputError
from project.run.files import atomic, csv_rows
from project.run.folder import read_rows
from project.run.terminal import print_table, show
from project.tools.compare import SEED, Comparison


def print_comparison(comparison: Comparison) -> None:
    rows = comparison.rows()
    # The CSV has every metric; a terminal has room for the main ones.
    main = {summary["main_metric"].partition("/")[2] for _, summary in comparison.runs.values()}
    keys = [key for key in rows[0] if "/" not in key or key == "train/loss" or key.partition("/")[2] in main]
    print_table(keys, ([row[key] for key in keys] for row in rows))
    if SEED in comparison.differing and (groups := comparison.over_seeds()):
        print()
        print_table(list(groups[0]), (list(group.values()) for group in groups))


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
        from project.run.plots import curves

        labelled = {show(comparison.name(path)): read_rows(path) for path in comparison.runs}
        figure = curves(labelled, comparison.main_metric)
        with atomic(args.plot, InputError) as partial:
            figure.savefig(partial, format=args.plot.suffix[1:].lower())
