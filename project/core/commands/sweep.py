"""Train over a grid, random draws, a search or folds. The same command again finishes what is left."""

from argparse import Namespace

from ..errors import InputError, RunError
from ..runs.terminal import command, near, notice, show
from ..settings.compose import compose
from ..sweeps.compare import Comparison, find_runs
from ..sweeps.grid import FOLD, OUT_OF_FOLD, PICTURE, REPEATS
from ..sweeps.processes import warm_up
from ..sweeps.sweep import Sweep
from .arguments import Parser, as_path, import_lightning
from .compare import print_comparison


def add_options(parser: Parser) -> None:
    parser.add_grid(required=False)
    ranges = "a --grid may then be KEY=uniform(A,B), KEY=log(A,B) or KEY=int(A,B)"
    parser.add_argument("--draws", type=int, metavar="N", help=f"draw N trials at random; {ranges}")
    parser.add_argument("--search", type=int, metavar="N", help="as --draws, but Optuna picks, and stops poor trials")
    parser.add_argument("--folds", type=int, metavar="K", help="train each setting on K folds of the data")
    parser.add_argument("--seed", type=int, default=0, help="of the draws or the search (default: 0)")
    parser.add_argument("--parallel", type=int, default=1, metavar="N", help="run N trials at a time (default: 1)")


def sweep_from(args: Namespace) -> Sweep:
    grid = dict(args.grid)
    if len(grid) < len(args.grid):
        raise InputError("a key is in --grid twice; give all its values at once, as KEY=A,B")
    counts = args.draws, args.seed, args.parallel, args.search, args.folds
    return Sweep(compose(args.config), grid, args.run_dir, *counts, overrides=args.overrides)


def print_best(sweep: Sweep, comparison: Comparison) -> None:
    row, paths = comparison.best()
    config = comparison.runs[paths[0]][0]
    setting = " ".join(f"{key}={show(config.get(key)) or 'null'}" for key in sweep.grid if key not in REPEATS)
    print(f"\nbest     {show(row['metric'])} {show(row['mean'])}{' with ' if setting else ''}{setting}")
    others = {name: mean for name, mean in comparison.means(paths).items() if name != row["metric"]}
    if others:
        print("         " + ", ".join(f"{show(name)} {show(mean)}" for name, mean in others.items()))
    title = f"fold {config.get(FOLD)}" if sweep.folds else "again"  # the command repeats one run
    print(f"{title:<9}{command('fit', '--config', near(paths[0] / 'config.yaml'))}")
    for title, name in [("picture", PICTURE), ("held out", OUT_OF_FOLD)]:
        if (sweep.run_dir / name).exists():
            print(f"{title:<9}{show(near(sweep.run_dir / name))}")
    if (sweep.run_dir / OUT_OF_FOLD).exists():
        print(f"next     {command('predict', near(sweep.run_dir), '--input', 'FILE')}")


def main(words: list[str]) -> None:
    parser = Parser("sweep", __doc__, settings=True)
    parser.add_config()
    parser.add_argument("--run_dir", type=as_path, required=True, metavar="DIR", help="gets one run folder a trial")
    add_options(parser)
    sweep = sweep_from(parser.parse(words))
    warm_up()
    import_lightning()
    failed = sweep.run()
    print()
    if any(find_runs(sweep.run_dir)):
        comparison = Comparison([sweep.run_dir])
        print_comparison(comparison)
        if comparison.groups() and (sweep.search or sweep.folds):
            print_best(sweep, comparison)
            if sweep.search and failed:
                notice(f"trials that failed: {len(failed)}; the same command tries again those that did not diverge")
            if sweep.search:
                return  # settings that fail are among a search's findings
    if failed:
        raise RunError(f"{len(failed)} of {sweep.size} trials failed: {'; '.join(failed[:10])}")
