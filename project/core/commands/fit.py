"""Train into a new run folder."""

from ..migrations import lift_recipe
from ..runs.files import local_path
from ..settings.compose import compose, name_of
from .arguments import Parser, import_lightning, print_config


def main(words: list[str]) -> None:
    parser = Parser("fit", __doc__, settings=True)
    parser.add_config()
    parser.add_argument("--resume", action="store_true", help="if --run_dir already holds the run, go on with it")
    parser.add_argument("--inexact", action="store_true", help="with --resume: also where an exact resume is refused")
    parser.add_argument("--print_config", action="store_true", help="print the whole config, and stop")
    args = parser.parse(words)
    configured = compose(args.config)
    settings = compose([], args.overrides, configured)
    if args.resume and settings.get("run_dir"):
        settings = compose([], args.overrides, lift_recipe(configured, local_path(settings["run_dir"])))
    if args.print_config:
        return print_config(settings)
    import_lightning()
    from ..engine.fitting import fit, fit_or_resume

    if args.resume:
        fit_or_resume(settings, name_of(args.config), inexact=args.inexact)
    else:
        fit(settings, name_of(args.config))
