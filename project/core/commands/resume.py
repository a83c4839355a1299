"""Go on with a stopped run, in the same folder and the same W&B run."""

from ..runs.mirroring import to_resume
from .arguments import Parser, as_path, import_lightning


def main(words: list[str]) -> None:
    parser = Parser("resume", __doc__, settings=True)
    parser.add_argument("run", type=as_path, metavar="RUN", help="a run folder")
    parser.add_config(required=False)
    parser.add_argument(
        "--inexact", action="store_true", help="go on where an exact resume is refused, and record that"
    )
    args = parser.parse(words)
    run, settings = to_resume(args.run, args.config, args.overrides)
    import_lightning()
    from ..engine.fitting import resume

    resume(run, settings, inexact=args.inexact)
