"""Queue a run on SLURM; or, with the options of `sweep`, a sweep as a job array. It requeues itself until it ends."""

import shlex

from ..migrations import lift_recipe
from ..runs.terminal import command
from ..settings.compose import compose
from ..sweeps.variants import CONFIG
from . import sweep
from .arguments import Parser, as_path, import_lightning

SWEEP_COUNTS = ("draws", "search", "folds", "seed", "parallel")


def as_option(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    return key.lstrip("-").replace("_", "-"), value


def main(words: list[str]) -> None:
    parser = Parser("submit", __doc__, settings=True)
    parser.add_config()
    parser.add_argument("--run_dir", type=as_path, required=True, metavar="DIR", help="on a disk that the nodes see")
    text = "options of sbatch, such as time=04:00:00 or exclusive"
    parser.add_argument(
        "--slurm", action="extend", nargs="+", type=as_option, default=[], metavar="KEY=VALUE", help=text
    )
    sweep.add_options(parser)
    args = parser.parse(words)
    options, run_dir = dict(args.slurm), args.run_dir.absolute()
    swept = args.grid or args.draws or args.search or args.folds or args.parallel != 1 or "array" in options
    planned = sweep.sweep_from(args) if swept else None
    settings = compose([], args.overrides, lift_recipe(compose(args.config), run_dir)) | {"run_dir": None}
    import_lightning()
    from ..slurm.submit import submit_run, submit_sweep

    job: str | None
    if planned:
        own = [f"--grid={key}={values}" for key, values in args.grid if key != CONFIG]
        own += [f"--{name}={getattr(args, name)}" for name in SWEEP_COUNTS if getattr(args, name) is not None]
        job = submit_sweep(planned, own, options)
    else:
        job = submit_run(settings, run_dir, options)
    if job is None:
        return print(f"{args.run_dir} has finished; to train on, raise its trainer.max_steps or max_epochs")
    logs = "job-*.log" if planned else "job.log"
    print(f"queued job {job}; to stop it: scancel {job}")
    print(f"output {shlex.quote(str(args.run_dir))}/{logs}")
    print(f"next   {command('compare', args.run_dir)}")
