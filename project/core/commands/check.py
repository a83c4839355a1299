"""Train a few steps, leaving no run, to prove that a resume is exact and that every parameter is updated."""

from ..settings.compose import compose
from .arguments import Parser, import_lightning


def main(words: list[str]) -> int:
    parser = Parser("check", __doc__, settings=True)
    parser.add_config()
    args = parser.parse(words)
    settings = compose(args.config, args.overrides)
    import_lightning()
    from ..profiling.check import report

    return int(not report(settings))
