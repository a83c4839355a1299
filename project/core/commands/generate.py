"""Sample text from a language model, to standard output."""

from ..errors import InputError
from ..runs.folder import RunFolder
from .arguments import Parser, import_lightning


def main(words: list[str]) -> None:
    parser = Parser("generate", __doc__)
    parser.add_run()
    parser.add_argument("--prompt", default="", metavar="TEXT", help="the text to continue")
    parser.add_argument("--length", type=int, default=500, help="bytes to add (default: 500)")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest (default: 0.8)")
    parser.add_argument("--top_k", type=int, help="draw from this many of the likeliest only")
    parser.add_argument("--seed", type=int, help="default: another text each time")
    args = parser.parse(words)
    run = RunFolder(args.run)
    import_lightning()
    from ..engine.evaluation import load
    from ..protocols import Generates

    task = load(run, args.checkpoint)
    if not isinstance(task, Generates):
        raise InputError(f"{args.run} is a {type(task).__name__}, not a language model; use `predict`")
    pieces = task.generate(args.prompt, args.length, args.temperature, args.top_k, args.seed)
    print(args.prompt, end="", flush=True)
    for piece in pieces:
        print(piece, end="", flush=True)
    print()
