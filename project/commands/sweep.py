"""Train over a grid of settings, or over random draws. The same command again finishes what is left."""

from project.commands.arguments import Parser, as_path, import_lightning
from project.commands.compare import print_comparison
from project.errors import InputError, RunError
from project.settings.compose import compose
from project.tools.compare import Comparison, find_runs
from project.tools.processes import warm_up
from project.tools.sweep import Sweep


def main(words: list[str]) -> None:
    parser = Parser("sweep", __doc__, settings=True)
    parser.add_config()
    parser.add_grid(required=True)
    parser.add_argument("--run_dir", type=as_path, required=True, metavar="DIR", help="gets one run folder a trial")
    ranges = "a --grid may then be KEY=uniform(A,B), KEY=log(A,B) or KEY=int(A,B)"
    parser.add_argument("--draws", type=int, metavar="N", help=f"draw N trials at random; {ranges}")
    parser.add_argument("--seed", type=int, default=0, help="of the draws (default: 0)")
    parser.add_argument("--parallel", type=int, default=1, metavar="N", help="run N trials at a time (default: 1)")
    args = parser.parse(words)
    grid = dict(args.grid)
    if len(grid) < len(args.grid):
        raise InputError("a key is in --grid twice; give all its values at once, as KEY=A,B")
    sweep = Sweep(compose(args.config, args.overrides), grid, args.run_dir, args.draws, args.seed, args.parallel)
    warm_up()
    import_lightning()
    failed = sweep.run()
    print()
    if any(find_runs(sweep.run_dir)):
        print_comparison(Comparison([sweep.run_dir]))
    if failed:
        raise RunError(f"{len(failed)} of {len(sweep.listed)} trials failed: {'; '.join(failed)}")
