"""Write predictions, in the input's order: a .csv or .parquet of classes or values, or an .npz of arrays.

Given a sweep's folder, it writes the mean prediction of the best setting's folds and seeds.
"""

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from ..runs.folder import holds_run
from ..runs.terminal import show
from ..settings.compose import compose
from .arguments import Parser, as_path, import_lightning, weights_from

if TYPE_CHECKING:
    from ..engine.evaluation import Weights


def best_of_sweep(args: Namespace) -> "list[Weights]":
    import_lightning()
    from ..sweeps.ensemble import members

    weights = members(args.run, args.checkpoint, compose(args.config, args.overrides))
    for one in weights:
        print(f"using {show(os.path.relpath(one.path))}")
    return weights


def main(words: list[str]) -> None:
    parser = Parser("predict", __doc__, settings=True)
    parser.add_weights()
    parser.add_argument(
        "--input",
        metavar="PATH",
        help="a file or folder of the kind that the run was trained on (default: the test or validation data)",
    )
    parser.add_argument("--output", type=as_path, metavar="FILE", help="default: predictions.csv or predictions.npz")
    args = parser.parse(words)
    of_sweep = args.run and os.path.isdir(args.run) and not holds_run(args.run)
    weights = best_of_sweep(args) if of_sweep and not (args.ckpt_path or args.print_config) else weights_from(args)
    if weights:
        from ..inference.predict import predict

        output, rows = predict(weights, args.input, args.output)
        print(f"wrote {rows:,} predictions to {output}")
