"""Whole runs of "shakespeare" and "fashion_mnist", against the recipes in baselines/ that they have replaced."""

import statistics
from collections.abc import Iterator

import project
from project.cli import main
from project.core.settings.compose import Settings

from benchmarks.timing import BASELINES, ON_CPU, row, spread, within

GOALS = {"shakespeare": ("val/loss", 1.47), "fashion_mnist": ("test/accuracy", 0.935)}


def against_baseline(recipe: str, at_most: float, flags: Settings = ON_CPU) -> Iterator[str]:
    """Three seeds of the recipe. The baseline's time does not depend on the seed, so it runs once, between them."""
    metric, goal = GOALS[recipe]
    runs = [project.fit(recipe, flags | {"seed_everything": 0})]
    baseline = project.fit(BASELINES / f"{recipe}.yaml", ON_CPU)
    runs += [project.fit(recipe, flags | {"seed_everything": seed}) for seed in (1, 2)]
    if metric.startswith("test/"):
        for run in (baseline, *runs):
            main(["test", str(run.path)])

    theirs, *ours = (run.summary["metrics"][metric] for run in (baseline, *runs))
    mean, precision = statistics.fmean(ours), runs[0].metadata["precision"]
    target, met = (f"at most {goal}", mean <= goal) if metric.endswith("loss") else (f"at least {goal}", mean >= goal)
    yield row(f"`{recipe}` {metric} in {precision}", spread([theirs]), spread(ours), f"mean {mean:.4f}", target, met)
    seconds = [run.summary["train_seconds"] for run in runs]
    yield within(f"`{recipe}` training in {precision}", [baseline.summary["train_seconds"]] * 3, seconds, "s", at_most)


def rows() -> Iterator[str]:
    yield from against_baseline("shakespeare", 0.8)
    yield from against_baseline("fashion_mnist", 0.5)
