"""Timing two sides in turns, so that a machine's changing speed falls on both."""

import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from project.core.callback import StepCallback
from project.core.engine.fitting import new_training
from project.core.runs.hardware import synchronize
from project.core.settings.compose import Settings, compose

Times = dict[str, list[float]]
UNITS = {"s": 1, "ms": 1e3, "µs": 1e6, "MiB": 2**-20, "": 1}
ON_CPU = {"trainer.accelerator": "cpu", "trainer.precision": "32-true"}  # as the baselines are


def spread(values: list[float], unit: str = "") -> str:
    middle, low, high = (f"{pick(values) * UNITS[unit]:.4g}" for pick in (statistics.median, min, max))
    return f"{middle} {unit}".strip() + (f" ({low} to {high})" if low != high else "")


def row(work: str, baseline: str, ours: str, result: str, target: str, met: bool) -> str:
    verdict = f"{target}: {'met' if met else '**missed**'}" if target else ""
    return f"| {work} | {baseline} | {ours} | {result} | {verdict} |"


def faster(work: str, baseline: list[float], ours: list[float], unit: str, at_least: float | None = None) -> str:
    """The ratio is the median over the turns."""
    ratio = statistics.median(a / b for a, b in zip(baseline, ours, strict=True))
    target = f"at least {at_least}" if at_least else ""
    return row(
        work, spread(baseline, unit), spread(ours, unit), f"{ratio:.2f} times faster", target, ratio >= (at_least or 0)
    )


def within(work: str, baseline: list[float], ours: list[float], unit: str, at_most: float) -> str:
    ratio = statistics.median(b / a for a, b in zip(baseline, ours, strict=True))
    return row(
        work, spread(baseline, unit), spread(ours, unit), f"{ratio:.2f} of it", f"at most {at_most}", ratio <= at_most
    )


def timed(action: Callable[[], object], calls: int = 1) -> float:
    """Seconds a call."""
    began = perf_counter()
    for _ in range(calls):
        action()
    return (perf_counter() - began) / calls


def in_turns(sides: Mapping[str, Callable[[], float]], turns: int) -> Times:
    """What each side returns in each turn, after one of warm-up."""
    results = [{name: side() for name, side in sides.items()} for _ in range(turns + 1)]
    return {name: [result[name] for result in results[1:]] for name in sides}


def python(*words: object) -> str:
    """What a new Python process prints."""
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


class Turns(StepCallback):
    """Pauses a fit every `steps` steps, and gives each baseline as many. Ours is the wall time between the pauses."""

    def __init__(self, baselines: Mapping[str, Callable[[], object]], steps: int) -> None:
        self.baselines, self.steps = baselines, steps
        self.times: Times = {name: [] for name in ("ours", *baselines)}
        self.mark = perf_counter()

    def on_step_end(self, trainer: Any, task: Any) -> None:
        if trainer.global_step % self.steps == 0:
            self.lap("ours", task)
            for name, step in self.baselines.items():
                timed(step, self.steps)
                self.lap(name, task)

    def lap(self, name: str, task: Any) -> None:
        synchronize(task.device)
        self.times[name].append((perf_counter() - self.mark) / self.steps)
        self.mark = perf_counter()


def against_fit(
    configs: Any, baselines: Mapping[str, Callable[[], object]], steps: int, turns: int, flags: Settings = ON_CPU
) -> Times:
    """Seconds a step of a real fit, with its logging, and of each baseline. The first turn is warm-up."""
    total = steps * (turns + 1) + 1
    plan = {"trainer.max_steps": total, "trainer.max_epochs": -1, "validate_every": total}
    pauses = Turns(baselines, steps)
    new_training(compose(configs, flags, plan), callbacks=(pauses,)).fit()
    return {name: times[1:] for name, times in pauses.times.items()}
