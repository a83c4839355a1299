"""What `compile` gives each recipe on a CPU, and how long compiling takes with nothing cached."""

import os
import statistics
import tempfile
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

import project
from project.core.engine.throwaway import STEPS_ALONE
from project.core.errors import InputError

from benchmarks.processes import remark
from benchmarks.timing import ON_CPU, faster, in_turns, timed

# The data's path under PROJECT_DATA_DIR, and other settings.
RECIPES = {
    "deep_mlp": (None, {}),
    "text": ("tinyshakespeare.txt", {}),
    "fashion_mnist": (None, {}),
    "table_classifier": ("tables/adult_train.csv.gz", {"data.target": "income"}),
    "table_regressor": ("tables/california_housing.csv", {"data.target": "median_house_value"}),
}
STEPS, TURNS = 10, 15


def measured(recipe: str) -> Iterator[str]:
    path, settings = RECIPES[recipe]
    settings = settings | ON_CPU | STEPS_ALONE | {"validate_every": None}
    settings |= {"data.path": str(Path(os.environ["PROJECT_DATA_DIR"], path))} if path else {}
    fits: dict[str, Generator] = {}
    first = {}
    try:
        for name in ("eager", "compiled"):
            fits[name] = project.train_iter(recipe, settings | {"compile": name == "compiled"})
            first[name] = timed(partial(next, fits[name]), 3) * 3
        times = in_turns({name: partial(timed, partial(next, fit), STEPS) for name, fit in fits.items()}, TURNS)
    finally:
        for fit in reversed(fits.values()):
            fit.close()
    yield faster(f"`{recipe}` step with `compile`, against without", times["eager"], times["compiled"], "ms")
    once = first["compiled"] - first["eager"]
    gain = statistics.median(a - b for a, b in zip(times["eager"], times["compiled"], strict=True))
    pays = f"pays after {once / gain:,.0f} steps" if gain > 0 else "never pays"
    yield remark(f"compiling `{recipe}`", f"{once:.0f} s; {pays}")


def rows() -> Iterator[str]:
    for recipe in RECIPES:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            try:
                yield from measured(recipe)
            except InputError as error:
                yield remark(recipe, f"not measured: {error}")
