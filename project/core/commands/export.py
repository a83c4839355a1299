"""Write a model that loads without this package, and a JSON file beside it that describes its inputs and outputs."""

from ..runs.folder import RunFolder
from .arguments import Parser, as_path, import_lightning

FORMATS = ("pt2", "safetensors", "onnx", "hf")


def main(words: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_run()
    parser.add_argument("--format", choices=FORMATS, help="default: by the output's ending, else pt2")
    parser.add_argument(
        "--output", type=as_path, metavar="FILE", help="a folder for hf; default: model.FORMAT in the run folder"
    )
    args = parser.parse(words)
    run = RunFolder(args.run)
    kind = args.format or (args.output.suffix[1:] if args.output and args.output.suffix[1:] in FORMATS else "pt2")
    output = args.output or args.run / f"model.{kind}"
    import_lightning()
    from ..inference.export import export

    print(f"wrote {' and '.join(map(str, export(run, kind, output, args.checkpoint)))}")
