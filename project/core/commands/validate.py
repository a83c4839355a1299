"""Evaluate a run as it was configured, and add the metrics to its summary. Of several runs, those that lack them."""

import os
from argparse import Namespace

from ..errors import InputError
from ..runs.folder import holds_run
from ..runs.terminal import command, print_named_rows, print_table
from ..settings.compose import compose
from ..sweeps.evaluations import Evaluations
from .arguments import Parser, as_path, import_lightning, weights_from


def evaluate_each(args: Namespace, split: str) -> None:
    if args.ckpt_path or args.print_config:
        raise InputError("--ckpt_path and --print_config go with one run or config, not with several runs")
    paths = [args.run, *args.more]
    evaluations = Evaluations(split, args.checkpoint, compose(args.config, args.overrides))
    import_lightning()
    evaluations.run(paths)
    if evaluations.results:
        print()
        print_named_rows("run", [([os.path.basename(run)], found) for run, found in evaluations.results.items()])
        print(f"\nnext   {command('compare', *paths)}")
    evaluations.check()


def main(words: list[str], name: str = "validate", split: str = "val") -> None:
    parser = Parser(name, __doc__, settings=True)
    parser.add_weights()
    parser.add_argument("more", type=as_path, nargs="*", metavar="RUN", help="more runs, or folders that hold runs")
    args = parser.parse(words)
    if args.more or args.run and args.run.is_dir() and not holds_run(args.run):
        return evaluate_each(args, split)
    weights = weights_from(args)
    if weights:
        from ..engine.evaluation import evaluate

        metrics = evaluate(weights, split)
        if metrics:
            print_table(["", weights.path.name], sorted(metrics.items()))
