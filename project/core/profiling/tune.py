"""Two settings that a few seconds of training can choose: the split of the batch, and the learning rate."""

import itertools
import math
import re
import statistics
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, RunError
from ..settings.compose import Settings
from . import probe

ACCUMULATION = "trainer.accumulate_grad_batches"
WARM_UP, TIMED_STEPS, TIMED_SECONDS = 2, 5, 1.0  # a split is timed for at least so many steps and seconds
NOISE = 1.05  # another split must be this much faster than the config's own
LOWEST, HIGHEST = 1e-6, 10.0  # rates of the range test
SMOOTHING = 5  # steps that its loss is a mean over


@dataclass
class Split:
    batch_size: int
    accumulation: int
    seconds: float = math.inf  # a step
    memory: int | None = None
    fault: str | None = None  # why it cannot be used
    batch_norm: bool = False


def batch_key(settings: Settings) -> str | None:
    """Where Lightning's own tuner looks too."""
    return next((key for key in ("data.batch_size", "model.batch_size") if isinstance(settings.get(key), int)), None)


def why_not_split(settings: Settings) -> str | None:
    if not batch_key(settings):
        return "neither the data nor the model has a setting `batch_size`"
    for key in ("trainer.limit_train_batches", "trainer.val_check_interval", "trainer.overfit_batches"):
        if isinstance(settings[key], int) and settings[key]:
            return f"{key} counts micro-batches"
    return None


def timed(settings: Settings, split: Split, limit: float) -> Split:
    seconds: list[float] = []
    changes = {str(batch_key(settings)): split.batch_size, ACCUMULATION: split.accumulation}
    try:
        with closing(probe.steps(settings | changes)) as steps:
            for number, step in enumerate(steps):
                split.memory, split.batch_norm = step.memory, step.batch_norm
                if step.memory > limit:
                    raise RunError("more than --memory")
                if number >= WARM_UP:
                    seconds.append(step.seconds)
                if len(seconds) >= TIMED_STEPS and sum(seconds) >= TIMED_SECONDS:
                    break
        split.seconds = statistics.median(seconds)
    except RunError as error:
        split.fault = str(error)
    return split


def splits(settings: Settings, limit: float) -> Iterator[Split]:
    """The config's own split; then larger micro-batches until one fails; then smaller ones until one is slower.

    With batch norm, another split trains another model, so the first that fits is the last to be tried.
    """
    size = settings[str(batch_key(settings))]
    rows = size * settings[ACCUMULATION]
    sizes = [other for other in range(1, rows + 1) if rows % other == 0]
    own = timed(settings, Split(size, rows // size), limit)
    yield own
    if own.batch_norm and not own.fault:
        return
    best = own.seconds
    for larger in [] if own.fault else [other for other in sizes if other > size]:
        split = timed(settings, Split(larger, rows // larger), limit)
        yield split
        best = min(best, split.seconds)
        if split.fault:
            break
    for smaller in reversed([other for other in sizes if other < size]):
        split = timed(settings, Split(smaller, rows // smaller), limit)
        yield split
        if split.seconds > best or (split.batch_norm and not split.fault):
            break
        best = split.seconds


def fastest(tried: list[Split]) -> Split:
    own, best = tried[0], min(tried, key=lambda split: split.seconds)
    if best.fault:
        raise InputError(f"no split of the batch can train, not even micro-batches of 1: {tried[-1].fault}")
    return best if own.seconds > NOISE * best.seconds else own


def rate_keys(settings: Settings) -> list[str]:
    """The learning rate, and then the rates that move with it, such as Muon's `adam_lr`."""
    names = (
        f"{section}.{name}" for section in ("optimizer", "model.optimizer", "model") for name in ("lr", "learning_rate")
    )
    main = next((key for key in names if isinstance(settings.get(key), float) and settings[key] > 0), None)
    if not main:
        return []
    beside = re.compile(rf"({re.escape(main.rpartition('.')[0])}|lr_scheduler)\.\w+_lr")
    return [main, *(key for key, value in settings.items() if beside.fullmatch(key) and isinstance(value, float))]


def diverged(losses: list[float]) -> bool:
    """The loss is well above where it began. It may be negative, so a ratio would not tell."""
    start = max(losses[:SMOOTHING])
    return losses[-1] > start + abs(start) + (start - min(losses))


@dataclass
class RangeTest:
    """Leslie Smith's: the rate rises with each step, until the loss does."""

    rates: list[float]
    losses: list[float]

    @classmethod
    def run(cls, settings: Settings, count: int) -> "RangeTest":
        rates, losses = np.geomspace(LOWEST, HIGHEST, count).tolist(), []
        factors = [rate / settings[rate_keys(settings)[0]] for rate in rates]
        # A schedule's own rates would hide those of the optimizer.
        plain = {key: value for key, value in settings.items() if not key.startswith("lr_scheduler")}
        try:
            with closing(probe.steps(plain, factors)) as steps:
                for step in itertools.islice(steps, count):
                    if step.loss is None or not math.isfinite(step.loss):
                        break
                    losses.append(step.loss)
                    if diverged(losses):
                        break
        except RunError as error:
            if not losses:  # later, it is what too high a rate does
                raise InputError(f"the config cannot train: {error}") from error
        return cls(rates[: len(losses)], losses)

    def smoothed(self) -> list[float]:
        half = SMOOTHING // 2
        return [statistics.fmean(self.losses[max(0, at - half) : at + half + 1]) for at in range(len(self.losses))]

    def choice(self) -> float | None:
        """A tenth of the rate at the lowest loss; None if the loss fell by no more than it scatters at the start."""
        if len(self.losses) < 4 * SMOOTHING:
            return None
        start, smoothed = self.losses[: 2 * SMOOTHING], self.smoothed()
        if min(smoothed) >= statistics.fmean(start) - 2 * statistics.stdev(start):
            return None
        return float(f"{self.rates[smoothed.index(min(smoothed))] / 10:.2g}")


def scaled_rates(settings: Settings, rate: float) -> Settings:
    main, *others = rate_keys(settings)
    changes = {key: float(f"{settings[key] * rate / settings[main]:.2g}") for key in others}
    if "lr_scheduler.max_lr" in changes:  # `OneCycleLR` overrides the optimizer's rate
        changes["lr_scheduler.max_lr"] = rate
    return {main: rate} | changes
