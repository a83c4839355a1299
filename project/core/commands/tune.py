"""Find the batch's split, a learning rate and whether to compile, or the steps of a budget. Writes an overlay."""

import json
import math
import os
import tempfile
from argparse import Namespace
from pathlib import Path

from ..errors import InputError, RunError, at_least
from ..runs.files import writing
from ..runs.outputs import output, refuse_foreign
from ..runs.terminal import command, notice, print_table, show
from ..settings.compose import Settings, compose, find, nest, sections_of
from ..settings.yaml_text import to_yaml
from ..sweeps.processes import warm_up
from .arguments import Parser, as_path, import_lightning

GB = 2**30


def choose_split(settings: Settings, limit: float) -> Settings:
    from ..profiling import tune

    reason = tune.why_not_split(settings)
    if reason:
        notice(f"the batch stays as it is, as {reason}")
        return {}
    tried = []
    for split in tune.splits(settings, limit):
        tried.append(split)
        memory = f", {split.memory / GB:.2f} GB" if split.memory else ""
        result = split.fault or f"{1000 * split.seconds:,.1f} ms a step"
        print(f"batch  {split.accumulation} x {split.batch_size}: {result}{memory}", flush=True)
    best = tune.fastest(tried)
    if best.batch_norm:
        choice = "stays as it is" if best is tried[0] else "is split no further than it must be to fit"
        notice(f"the batch {choice}, as batch norm gives other results on other micro-batches")
    return {str(tune.batch_key(settings)): best.batch_size, tune.ACCUMULATION: best.accumulation}


def choose_rate(settings: Settings, steps: int, picture: Path) -> Settings:
    from ..profiling import tune
    from ..runs.plots import against_rate

    if not tune.rate_keys(settings):
        notice("the rate stays as it is, as neither the optimizer nor the model has a setting `lr` or `learning_rate`")
        return {}
    print(f"rate   from {tune.LOWEST:g} to {tune.HIGHEST:g} in up to {steps} steps", flush=True)
    test = tune.RangeTest.run(settings, steps)
    if not test.losses:
        notice("the rate stays as it is, as `training_step` returns no finite loss")
        return {}
    rate = test.choice()
    with output(picture) as partial:
        against_rate(test.rates, test.losses, test.smoothed(), rate).savefig(partial, format="png")
    print(f"       see {show(picture)}")
    if rate is None:
        notice("the rate stays as it is, as the loss did not clearly fall at any; more --steps may show it")
        return {}
    return tune.scaled_rates(settings, rate)


def choose_compile(settings: Settings, limit: float) -> Settings:
    from ..profiling.compiling import SHORTEST, pace, run_length

    eager = pace(settings | {"compile": False}, limit)
    steps = run_length(settings, eager)
    if steps * eager.usual < SHORTEST:
        print(f"compile is not tried, as the run trains for only {steps * eager.usual:.0f} s", flush=True)
        return {"compile": False} if settings["compile"] else {}
    print(f"compile off: {1000 * eager.usual:,.1f} ms a step, for {steps:,.0f} steps", flush=True)
    mode = settings["compile"] or True
    try:
        compiled = pace(settings | {"compile": mode}, limit)
    except RunError as error:
        print(f"compile on: {error}", flush=True)
        return {"compile": False}
    print(f"compile on: {1000 * compiled.usual:,.1f} ms a step, after {compiled.once:.0f} s of compiling", flush=True)
    return {"compile": mode if compiled.beats(eager, steps) else False}


def choose_settings(settings: Settings, args: Namespace) -> tuple[Settings, Settings]:
    """The whole settings as they were, and what to change in them."""
    warm_up()
    import_lightning()
    from ..engine.training import prepare
    from ..settings.config import resolve
    from ..sweeps.sweep import without_launcher

    with without_launcher():
        config = resolve(settings)
        prepare(config)
        before = config.settings
        eager = before | {"compile": False}  # or each trial would wait for the compiler
        found = choose_split(eager, args.memory * GB)
        found |= choose_rate(eager | found, args.steps, args.output.with_suffix(".png"))
        found |= choose_compile(before | found, args.memory * GB)
    if not found:
        raise InputError("there is nothing to tune in this config, for the reasons above")
    return before, found


def choose_length(settings: Settings, seconds: float | None, flops: float | None) -> tuple[Settings, Settings] | None:
    import_lightning()
    from ..profiling.budget import Budget, spend

    return spend(settings, Budget(seconds, flops))


def main(words: list[str]) -> None:
    parser = Parser("tune", __doc__, settings=True)
    parser.add_config()
    parser.add_argument("--output", type=as_path, required=True, metavar="OVERLAY", help="the picture goes beside it")
    parser.add_argument("--steps", type=int, default=100, metavar="N", help="of the rate's range test (default: 100)")
    parser.add_argument("--memory", type=float, default=math.inf, metavar="GB", help="the most that a step may take")
    parser.add_argument("--seconds", type=float, metavar="S", help="find only the steps that train for so long")
    parser.add_argument("--flops", type=float, metavar="F", help="or those that take so many operations, such as 1e15")
    args = parser.parse(words)
    at_least(30, steps=args.steps)
    at_least(0, memory=args.memory)
    settings = compose(args.config, args.overrides) | {"run_dir": None}
    if os.path.isdir(args.output) or args.output.suffix.lower() == ".png":
        raise InputError(f"--output is the overlay's file, such as tuned.yaml, unlike {args.output}")
    if os.path.realpath(args.output) in [os.path.realpath(find(source)) for source in args.config]:
        raise InputError(f"--output would overwrite the config {args.output}; pick another name")
    with writing(args.output, InputError):  # a place that cannot be written is refused before the work
        refuse_foreign(args.output)
        args.output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=args.output.parent).close()
    budgeted = args.seconds is not None or args.flops is not None
    tuned = choose_length(settings, args.seconds, args.flops) if budgeted else choose_settings(settings, args)
    if not tuned:
        return
    before, found = tuned
    with output(args.output) as partial:
        partial.write_text(to_yaml(nest(found)), encoding="utf-8")
    print()
    print_table(["", "was", "now"], [[key, before[key], value] for key, value in found.items()])
    configs = [word for source in [*args.config, args.output] for word in ("--config", source)]
    # An override comes after the overlay, and would undo what was found for its key, or inside its section.
    undone = {key: value for key, value in found.items() if args.overrides.keys() & {key, *sections_of(key)}}
    texts = {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in (args.overrides | undone).items()
    }
    print(f"\nnext   {command('fit', *configs, *(f'--{key}={text}' for key, text in texts.items()))}")
