"""Write predictions, in the input's order: a CSV of classes or values, or an .npz of arrays."""

from project.commands.arguments import Parser, as_path, weights_from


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
    if weights := weights_from(args):
        from project.tools.predict import predict

        output, rows = predict(weights, args.input, args.output)
        print(f"wrote {rows:,} predictions to {output}")
