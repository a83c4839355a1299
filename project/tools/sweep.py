"""Many runs from one config. Each trial is an ordinary `fit`, in a process of its own."""

import hashlib
import itertools
import math
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from project.errors import InputError, Interrupted, at_least
from project.run.files import writing
from project.run.folder import RunFolder, holds_run
from project.settings.compose import Settings, flatten, merge, nest, parse_value

__all__: list[str] = []

RANGE = re.compile(r"(uniform|log|int)\(([^,]+),([^,]+)\)")


def options(values: Sequence[Any] | str) -> list[Any]:
    """`a,b,[c,d]` as a list: commas inside brackets do not separate."""
    if not isinstance(values, str):
        return list(values)
    return [parse_value(part.strip()) for part in re.findall(r"(?:\[[^]]*\]|\{[^}]*\}|[^,])+", values)]


def draw(key: str, values: Sequence[Any] | str, rng: random.Random) -> Any:
    if not (match := RANGE.fullmatch(str(values))):
        return rng.choice(options(values))
    try:
        if match[1] == "int":
            return rng.randint(int(match[2]), int(match[3]))
        low, high = float(match[2]), float(match[3])
        value = math.exp(rng.uniform(math.log(low), math.log(high))) if match[1] == "log" else rng.uniform(low, high)
    except ValueError:
        raise InputError(f"{key}={values} is no range; write uniform(0,0.5), log(1e-4,1e-2) or int(1,8)") from None
    return float(f"{value:.4g}")


def trials(grid: Mapping[str, Sequence[Any] | str], draws: int | None = None, seed: int = 0) -> list[Settings]:
    """Every combination, or `draws` random ones. A list of seeds is never drawn from: each draw gets all of them."""
    at_least(1, draws=draws)
    if empty := [key for key, values in grid.items() if not options(values)]:
        raise InputError(f"the grid has no values for {empty[0]}; write --grid {empty[0]}=a,b")
    drawn = {key: values for key, values in grid.items() if draws and key != "seed_everything"}
    crossed = {key: values for key, values in grid.items() if key not in drawn}
    if ranges := [key for key, values in crossed.items() if RANGE.fullmatch(str(values))]:
        raise InputError(f"{ranges[0]} is a range, which a grid cannot list; give its values, or add --draws N")
    rng = random.Random(seed)
    points = [{key: draw(key, values, rng) for key, values in drawn.items()} for _ in range(draws or 1)]
    combinations = list(itertools.product(*map(options, crossed.values())))
    found = [point | dict(zip(crossed, values, strict=True)) for point in points for values in combinations]
    return list({repr(trial): trial for trial in found}.values())


def label(trial: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in trial.items())


def folder_name(trial: Settings) -> str:
    """Readable, and the same whenever the trial is, so that a grid can be run again or widened."""
    pairs = sorted((key, str(value)) for key, value in trial.items())
    readable = "-".join(f"{key.rpartition('.')[2].removesuffix('_everything')}={value}" for key, value in pairs)
    return f"{re.sub(r'[^A-Za-z0-9=.-]+', '_', readable)[:80]}-{hashlib.sha256(repr(pairs).encode()).hexdigest()[:6]}"


def check(settings: Settings, folder: Path) -> Settings | None:
    """Build the trial without running it. Returns its whole config, or None if it has finished."""
    from project.engine import experiment, resuming
    from project.settings import schema

    built = flatten(experiment.for_training(settings).record.config)
    if holds_run(folder):
        run = RunFolder(folder)
        changed = resuming.changes(schema.resolve(flatten(run.config)), built)
        if run.summary["status"] == "finished" and not changed:
            return None
        if run.summary["status"] == "finished" and not changed.keys() & resuming.LIMITS:
            raise InputError(f"{folder} was run with another {', '.join(changed)}; use a new --run_dir")
    return built


def fit_in_process_of_its_own(settings: Settings, folder: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "trial.yaml")).write_text(yaml.safe_dump(nest(settings)))
        words = ["fit", "--config", str(config), "--run_dir", str(folder), "--resume"]
        # In a session of its own, the trial gets each signal once: from here.
        pipe = None if sys.stdout is sys.__stdout__ else subprocess.PIPE  # a notebook shows only what Python prints
        command = [sys.executable, "-m", "project.cli", *words]
        with subprocess.Popen(
            command, start_new_session=True, stdout=pipe, stderr=pipe and subprocess.STDOUT, text=True
        ) as child:
            try:
                for line in child.stdout or ():
                    print(line, end="")
                return child.wait()
            except (KeyboardInterrupt, Interrupted) as stop:
                child.send_signal(getattr(stop, "signum", 2))
                try:
                    child.communicate()
                finally:
                    child.kill()  # a second Ctrl-C
                raise


def run(base: Settings, grid: list[Settings], run_dir: Path) -> list[str]:
    """Check every trial, then run those that have not finished. Returns the labels of the ones that failed."""
    run_dir = run_dir.expanduser().absolute()
    if holds_run(run_dir):
        raise InputError(f"{run_dir} is a run; a sweep needs a folder of its own")
    base = {"wandb.group": run_dir.name} | {
        key: value for key, value in base.items() if (key, value) != ("wandb.group", None)
    }
    todo = []
    for trial in grid:
        try:
            todo.append(check(merge(base, flatten(trial)), run_dir / folder_name(trial)))
        except InputError as error:
            raise InputError(f"trial {label(trial)}: {error}") from error
    with writing(run_dir, InputError):
        run_dir.mkdir(parents=True, exist_ok=True)
    failed = []
    for number, (trial, settings) in enumerate(zip(grid, todo, strict=True), 1):
        print(
            f"\ntrial {number} of {len(grid)}: {label(trial)}{'' if settings else ' (finished; skipped)'}", flush=True
        )
        status = fit_in_process_of_its_own(settings, run_dir / folder_name(trial)) if settings else 0
        if status in (130, 143):
            raise Interrupted(status - 128)
        if status:
            failed.append(label(trial))
    return failed
