"""Train over a grid of settings, or over random draws. The same command again finishes what is left."""

from project.commands.arguments import Parser, as_path, import_lightning
from project.commands.compare import print_comparison
from project.errors import RunError
from project.settings.compose import compose
from project.tools import sweep as sweeps
from project.tools.compare import Comparison


def main(words: list[str]) -> None:
    parser = Parser("sweep", __doc__, settings=True)
    parser.add_config()
    parser.add_grid(required=True)
    parser.add_argument("--run_dir", type=as_path, required=True, metavar="DIR", help="gets one run folder a trial")
    ranges = "a --grid may then be KEY=uniform(A,B), KEY=log(A,B) or KEY=int(A,B)"
    parser.add_argument("--draws", type=int, metavar="N", help=f"draw N trials at random; {ranges}")
    parser.add_argument("--seed", type=int, default=0, help="of the draws (default: 0)")
    args = parser.parse(words)
    base, trials = compose(args.config, args.overrides), sweeps.trials(dict(args.grid), args.draws, args.seed)
    import_lightning()
    failed = sweeps.run(base, trials, args.run_dir)
    print()
    if any(args.run_dir.iterdir()):
        print_comparison(Comparison([args.run_dir]))
    if failed:
        raise RunError(f"{len(failed)} of {len(trials)} trials failed: {'; '.join(failed)}")
