"""The recipes that take bf16 where the CPU has it, as they ship, against fp32 and against the plain loops."""

import statistics
from collections.abc import Iterator
from types import ModuleType

import project
from project.cli import main
from project.errors import InputError
from project.precision import cpu_has_bf16

from benchmarks import checkpointed_mlp, deep_mlp
from benchmarks.timing import BASELINES, ON_CPU, against_fit, faster, row, spread, within


def steps(recipe: str, module: ModuleType, length: int, at_least: float | None) -> Iterator[str]:
    loops = {"fp32": module.plain_loop(), "bf16": module.plain_loop(bf16=True)}
    times = against_fit(recipe, loops, length, 15, {"trainer.accelerator": "cpu"})
    yield faster(f"`{recipe}` step in bf16, against a plain fp32 loop", times["fp32"], times["ours"], "ms", at_least)
    yield faster(f"`{recipe}` step in bf16, against a plain bf16 loop", times["bf16"], times["ours"], "ms")


def whole_runs(recipe: str, metric: str, target: float, at_most: float) -> Iterator[str]:
    """Three seeds of the recipe as it ships, in turns with the baseline in fp32."""
    sides = {BASELINES / f"{recipe}.yaml": ON_CPU, recipe: {"trainer.accelerator": "cpu"}}
    turns = [
        [project.fit(side, flags | {"seed_everything": seed}) for side, flags in sides.items()] for seed in range(3)
    ]
    results, times = [], []
    for runs in zip(*turns, strict=True):
        for run in runs if metric.startswith("test/") else ():
            main(["test", str(run.path)])
        results.append([run.summary["metrics"][metric] for run in runs])
        times.append([run.summary["train_seconds"] for run in runs])
    mean = statistics.fmean(results[1])
    met = mean <= target if metric.endswith("loss") else mean >= target
    yield row(f"`{recipe}` {metric} in bf16, against fp32", *map(spread, results), f"mean {mean:.4f}", str(target), met)
    yield within(f"`{recipe}` training in bf16, against fp32", *times, "s", at_most)


def rows() -> Iterator[str]:
    if not cpu_has_bf16():
        raise InputError("this CPU has no instructions for bf16")
    yield from steps("deep_mlp", deep_mlp, 25, 2.4)
    yield from steps("checkpointed_mlp", checkpointed_mlp, 4, None)
    yield from whole_runs("shakespeare", "val/loss", 1.47, 0.5)
    yield from whole_runs("fashion_mnist", "test/accuracy", 0.935, 0.33)
