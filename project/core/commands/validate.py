"""Evaluate a run as it was configured, and add the metrics to its summary."""

from ..runs.terminal import print_table
from .arguments import Parser, weights_from


def main(words: list[str], command: str = "validate", split: str = "val") -> None:
    parser = Parser(command, __doc__, settings=True)
    parser.add_weights()
    weights = weights_from(parser.parse(words))
    if weights:
        from ..engine.evaluation import evaluate

        metrics = evaluate(weights, split)
        if metrics:
            print_table(["", weights.path.name], sorted(metrics.items()))
