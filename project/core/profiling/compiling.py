"""Whether `compile` gains more over the length of a run than compiling takes."""

import math
import statistics
from contextlib import closing
from dataclasses import dataclass

from lightning.pytorch.callbacks import Timer

from ..errors import RunError
from ..settings.compose import Settings
from . import probe
from .tune import NOISE

SHORTEST = 30.0  # seconds of training; compiling alone takes about as long
TIMED_STEPS, TIMED_SECONDS = 7, 3.0  # at least


@dataclass
class Pace:
    usual: float  # seconds a step
    once: float  # what the first steps took beyond that
    per_epoch: int

    def beats(self, other: "Pace", steps: float) -> bool:
        return NOISE * self.usual < other.usual and self.once - other.once < steps * (other.usual - self.usual)


def pace(settings: Settings, limit: float) -> Pace:
    """Raises a RunError if the settings cannot train within `limit` bytes."""
    each: list[float] = []
    timed: list[float] = []
    with closing(probe.steps(settings)) as steps:
        for step in steps:
            if step.memory > limit:
                raise RunError("more than --memory")
            each.append(step.seconds)
            if len(each) > 3 and (not step.counted or len(each) > 50):
                timed.append(step.seconds)
            usual = statistics.median(timed or each)
            if len(timed) >= TIMED_STEPS and (usual * len(timed) >= TIMED_SECONDS or len(timed) >= 300):
                break
    return Pace(usual, max(0.0, sum(each) - usual * len(each)), step.per_epoch)


def run_length(settings: Settings, eager: Pace) -> float:
    """In steps, to the first of the run's limits. An early stop cannot be foreseen."""
    epochs, seconds = settings["trainer.max_epochs"] or -1, Timer(settings["trainer.max_time"]).time_remaining() or -1
    ends = (settings["trainer.max_steps"], epochs * eager.per_epoch, seconds / eager.usual)
    return min((end for end in ends if end > 0), default=math.inf)
