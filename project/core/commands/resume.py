"""Go on with a stopped run, in the same folder and the same W&B run."""

from ..runs.folder import RunFolder
from ..settings.compose import compose, flatten
from .arguments import Parser, as_path, import_lightning


def main(words: list[str]) -> None:
    parser = Parser("resume", __doc__, settings=True)
    parser.add_argument("run", type=as_path, metavar="RUN", help="a run folder")
    parser.add_config(required=False)
    parser.add_argument(
        "--inexact", action="store_true", help="go on where an exact resume is refused, and record that"
    )
    args = parser.parse(words)
    run = RunFolder(args.run)
    settings = compose(args.config, args.overrides, flatten(run.config))
    import_lightning()
    from ..engine.fitting import resume

    resume(run, settings, inexact=args.inexact)
