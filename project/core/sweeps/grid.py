"""From `--grid` lists and ranges to the settings of each trial."""

import hashlib
import itertools
import math
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError, at_least
from ..settings.compose import Settings, parse_value

Grid = Mapping[str, Sequence[Any] | str]

SEED, FOLD = "seed_everything", "data.fold"
REPEATS = (SEED, FOLD)  # trials that differ only in these are samples of one setting
VARIANT = "variant"  # the setting that names a run's row in a table
MAX_TRIALS = 10_000
PICTURE, OUT_OF_FOLD = "search.png", "out_of_fold.csv"  # in the sweep's folder
PLANNED = "trials.json"  # there too: the setting of each trial by its folder, so that one which never began is missed


@dataclass
class Range:
    kind: str  # uniform, log or int
    low: Any
    high: Any

    def draw(self, rng: random.Random) -> float:
        if self.kind == "int":
            return rng.randint(self.low, self.high)
        if self.kind == "log":
            return self.rounded(math.exp(rng.uniform(math.log(self.low), math.log(self.high))))
        return self.rounded(rng.uniform(self.low, self.high))

    def rounded(self, value: float) -> float:
        """Four digits, which are easy to read and to type, without leaving the range."""
        return value if self.kind == "int" else sorted([self.low, float(f"{value:.4g}"), self.high])[1]


Space = dict[str, Range | list[Any]]  # the range, or the list of values, of each key


def read_range(key: str, text: str) -> Range | None:
    match = re.fullmatch(r"(uniform|log|int)\((.*)\)", text.strip())
    if not match:
        return None
    kind = match[1]
    try:
        low, high = map(int if kind == "int" else float, match[2].split(","))
        possible = {"uniform": True, "log": min(low, high) > 0, "int": low <= high}[kind]
        if possible and math.isfinite(high - low):
            return Range(kind, low, high)
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{key}={text} is no range; write uniform(0,0.5), log(1e-4,1e-2) above zero, or int(1,8)")


def read_list(text: str) -> list[Any]:
    """`a,b,[c,d]` as a list: commas inside brackets do not separate."""
    parts, depth = [""], 0
    for char in text:
        depth += (char in "[{") - (char in "]}")
        if char == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += char
    return [parse_value(part.strip()) for part in parts if part]


def read(grid: Grid) -> Space:
    space: Space = {}
    for key, values in grid.items():
        if key == "run_dir":
            raise InputError("run_dir cannot be in the grid: each trial gets a folder inside the sweep's own")
        if isinstance(values, str):
            space[key] = read_range(key, values) or read_list(values)
        elif hasattr(values, "__iter__"):
            space[key] = list(itertools.islice(values, 100 * MAX_TRIALS))
        if not space.get(key):
            raise InputError(f"the grid has no list of values for {key}; write --grid {key}=a,b")
    return space


def check_count(count: int) -> None:
    if count > MAX_TRIALS:
        raise InputError(
            f"that makes {count:,} trials, and a sweep takes at most {MAX_TRIALS:,}; "
            "list fewer values, or try a part of them with --draws N or --search N"
        )


def draw(space: Space, rng: random.Random) -> Settings:
    return {key: values.draw(rng) if isinstance(values, Range) else rng.choice(values) for key, values in space.items()}


def combinations(space: Space) -> list[Settings]:
    lists = {}
    for key, values in space.items():
        if isinstance(values, Range):
            fix = "give its values" if key in REPEATS else "give its values, or add --draws N or --search N"
            raise InputError(f"{key} is a range, which a grid cannot list; {fix}")
        lists[key] = values
    check_count(math.prod(map(len, lists.values())))
    return distinct(dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))


def distinct(listed: Iterable[Settings]) -> list[Settings]:
    return list({repr(trial): trial for trial in listed}.values())


def varied_and_repeats(space: Space) -> tuple[Space, list[Settings]]:
    """Seeds and folds are never drawn from: each setting gets all of them."""
    varied = {key: values for key, values in space.items() if key not in REPEATS}
    return varied, combinations({key: values for key, values in space.items() if key in REPEATS})


def trials(grid: Grid, draws: int | None = None, seed: int = 0) -> list[Settings]:
    """Every combination, or `draws` random ones."""
    at_least(1, draws=draws)
    if not draws:
        return combinations(read(grid))
    varied, repeats = varied_and_repeats(read(grid))
    check_count(draws * len(repeats))
    rng = random.Random(seed)
    points = [draw(varied, rng) for _ in range(draws)]
    return distinct(point | repeat for point in points for repeat in repeats)


def probes(space: Space) -> list[Settings]:
    """Trials that show whether a search can work: one key at a time takes each listed value, or its range's ends."""
    rng = random.Random(0)
    telling = {
        key: [values.low, values.high, values.draw(rng)] if isinstance(values, Range) else values[:100]
        for key, values in space.items()
    }
    first = {key: values[0] for key, values in telling.items()}
    return distinct(first | {key: value} for key, values in telling.items() for value in values)


def label(trial: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in trial.items())


def folder_name(trial: Settings) -> str:
    """Readable, and the same whenever the trial is, so that a grid can be run again or widened."""
    pairs = sorted((key, str(value)) for key, value in trial.items())
    words = [f"{key.rpartition('.')[2].removesuffix('_everything')}={value}" for key, value in pairs if key != VARIANT]
    readable = "-".join([str(trial[VARIANT]).lstrip(".-/"), *words] if VARIANT in trial else words)
    return f"{re.sub(r'[^A-Za-z0-9=.-]+', '_', readable)[:80]}-{hashlib.sha256(repr(pairs).encode()).hexdigest()[:6]}"
