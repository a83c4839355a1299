"""The length of a run that spends a budget of seconds or of operations, from a short fit on the run's own devices."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev

from lightning import LightningModule
from lightning.pytorch.callbacks import BaseFinetuning, GradientAccumulationScheduler

from ..callback import CoreCallback
from ..engine.callbacks.flops import Flops
from ..engine.callbacks.record import Record
from ..engine.callbacks.steps import Steps
from ..engine.callbacks.throughput import Throughput
from ..engine.fitting import new_training
from ..engine.flags import with_launcher
from ..engine.internals import Trainer
from ..engine.throwaway import STEPS_ALONE, fresh, throwaway
from ..errors import InputError
from ..runs.files import write_json
from ..runs.terminal import notice
from ..settings.compose import Settings
from ..settings.config import Config, resolve
from ..sweeps.stats import half_width

FEWEST = 10  # steps that an estimate rests on
LONG_EPOCH = 200  # steps; in a longer one, a short last batch is less than half a percent
PRECISION = 0.007  # of the operations of a step: half their interval
SHARE, SHORTEST, LONGEST = 0.1, 5.0, 300.0  # measuring may take this share of the run, within these seconds
OTHER_LIMITS = ("trainer.max_time", "trainer.min_steps", "trainer.min_epochs", "patience")
RESULT = "budget.json"


@dataclass
class Budget:
    seconds: float | None = None
    flops: float | None = None

    def __post_init__(self) -> None:
        if (self.seconds is None) == (self.flops is None):
            raise InputError("a budget is either --seconds or --flops; give one of them")
        if not 0 < self.amount < math.inf:
            raise InputError(f"a budget must be a number above zero, not {self.amount}")

    @property
    def amount(self) -> float:
        return self.seconds or self.flops or 0

    @property
    def unit(self) -> str:
        return "operations" if self.seconds is None else "seconds"


@dataclass
class Length:
    steps: int  # as `max_steps` counts them
    epochs: int | None  # that they reach into, if the data has a length
    spent: float
    doubt: float  # half the interval of `spent`, as a share of it


@dataclass
class Costs:
    """Of the steps so far, in the budget's unit. `period` steps are an epoch, whose last batch may be short."""

    each: list[float] = field(default_factory=list)
    typical: list[float] = field(default_factory=list)  # without those that a run pays for only once
    period: int = 1

    def periods(self) -> list[float]:
        whole = range(0, len(self.typical) - self.period + 1, self.period)
        return [sum(self.typical[start : start + self.period]) for start in whole]

    def doubt(self) -> float:
        sums = self.periods() if len(self.periods()) > 1 else self.typical
        return half_width(len(sums)) * stdev(sums) / fmean(sums)

    def usual(self) -> float:
        return fmean(self.periods()) / self.period if self.periods() else fmean(self.typical or self.each)

    def nearest(self, amount: float) -> tuple[int, float]:
        """How many steps come nearest to `amount`, and what they cost."""
        steps, spent = 0, 0.0
        for cost in self.each:
            if spent + cost / 2 > amount:
                return steps, spent
            steps, spent = steps + 1, spent + cost
        places = [self.typical[place :: self.period] for place in range(self.period)]
        pattern = [fmean(costs) if costs else self.usual() for costs in places]
        whole = max(0, int((amount - spent) / sum(pattern)))
        steps, spent = steps + whole * self.period, spent + whole * sum(pattern)
        while spent + pattern[steps % self.period] / 2 <= amount:
            steps, spent = steps + 1, spent + pattern[steps % self.period]
        return steps, spent


class Meter(CoreCallback):
    """Stops the run once it knows the `Length`, which it leaves in the run's folder, as the ranks may be spawned."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.costs = budget, Costs()
        self.spent, self.counted = 0.0, 0
        self.global_steps: list[int] = []  # with several optimizers, a batch takes several
        self.next_look = FEWEST

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        costs, flops, seconds = self.costs, trainer.find(Flops), trainer.find(Throughput).seconds
        spent = seconds if self.budget.seconds else flops.total()
        if math.isnan(spent) or not spent:
            if trainer.all_reduce_max(math.isnan(flops.tally.total) or len(costs.each) > LONG_EPOCH and not self.spent):
                raise InputError(
                    "the operations of this model cannot be counted: it has no matmuls, or kernels of unknown cost, "
                    "or work that depends on more than a batch's shapes; use --seconds"
                )
            spent = self.spent  # the next steps make up for it
        costs.each.append(spent - self.spent)
        self.global_steps.append(trainer.global_step)
        # The first steps warm up, and one whose operations are counted is slower.
        if self.budget.flops or len(costs.each) > 3 and flops.tally.counted == self.counted:
            costs.typical.append(costs.each[-1])
        self.spent, self.counted = spent, flops.tally.counted
        self.per_epoch = trainer.find(Steps).per_epoch
        costs.period = self.per_epoch if self.budget.flops and 0 < self.per_epoch <= LONG_EPOCH else 1
        trainer.should_stop |= bool(trainer.all_reduce_max(spent >= self.budget.amount or self._knows(seconds)))

    def _knows(self, seconds: float) -> bool:
        costs = self.costs
        if len(costs.typical) < self.next_look or not any(costs.typical):
            return False
        self.next_look += 1 + self.next_look // 20
        whole_run = seconds * self.budget.amount / self.spent
        if self.budget.seconds:
            return sum(costs.typical) > min(max(SHARE * whole_run, SHORTEST), LONGEST)
        return (len(costs.periods()) > 1 and costs.doubt() <= PRECISION) or seconds > LONGEST

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not self.spent:
            raise InputError("the run ended before its cost was known")
        windows, spent = self.costs.nearest(self.budget.amount)
        if not windows:
            raise InputError(
                f"the first step alone takes {self.costs.each[0]:.3g} {self.budget.unit}; raise the budget"
            )
        seen = len(self.global_steps)
        steps = self.global_steps[windows - 1] if windows <= seen else round(windows * self.global_steps[-1] / seen)
        doubt = self.costs.doubt() * (1 - seen / windows) if windows > seen and len(self.costs.typical) > 1 else 0
        epochs = math.ceil(windows / self.per_epoch) if self.per_epoch else None
        if trainer.is_global_zero:
            write_json(trainer.find(Record).path / RESULT, asdict(Length(steps, epochs, spent, doubt)))


def measure(config: Config, budget: Budget) -> Length | None:
    """None on all ranks but the first."""
    # A little validation stays, for the schedulers and callbacks that follow a metric.
    changes = STEPS_ALONE | {"trainer.limit_val_batches": 2 if config["trainer.limit_val_batches"] != 0 else 0}
    changes |= {"trainer.max_epochs": 10**6 if by_epochs(config) else -1}
    changes |= dict.fromkeys(tied_to(config, "trainer.max_steps") + tied_to(config, "trainer.max_epochs"), 10**6)
    with throwaway(config, changes) as bare:
        training = new_training(bare, objects=fresh(config.objects), callbacks=[Meter(budget)])
        folder = training.fit()
        if not training.trainer.is_global_zero:
            return None
        for callback in training.trainer.callbacks:
            if isinstance(callback, BaseFinetuning | GradientAccumulationScheduler):
                notice(f"{type(callback).__name__} may change what a step costs later, and the budget is then missed")
        return Length(**json.loads(Path(folder, RESULT).read_bytes()))


def by_epochs(config: Config) -> bool:
    return (config["trainer.max_epochs"] or -1) > 0


def tied_to(config: Config, limit: str) -> list[str]:
    """The keys by which one of torch's schedulers is told the run's length."""
    keys = (f"lr_scheduler.{name}" for name in ("T_max", "total_steps", "total_iters"))
    return [key for key in keys if config.get(key) is not None and config[key] == config[limit]]


def overlay(config: Config, length: Length) -> Settings:
    """No other limit may come first. One in epochs moves along, as a module's schedule may be read from it."""
    found: Settings = {"trainer.max_steps": length.steps}
    if by_epochs(config):
        found["trainer.max_epochs"] = length.epochs or -1
    found |= {key: value for limit, value in found.items() if value > 0 for key in tied_to(config, limit)}
    found |= {key: None for key in OTHER_LIMITS if config[key]}
    return found


def spend(settings: Settings, budget: Budget, objects: Settings | None = None) -> tuple[Settings, Settings] | None:
    """The whole settings as they were, and the changes with which they spend the budget. None on all ranks but the first."""
    config = resolve(with_launcher(settings), objects)
    length = measure(config, budget)
    if not length:
        return None
    doubt = f" ± {length.doubt:.1%}" if length.doubt >= 0.0005 else ""
    print(f"budget {length.steps:,} steps take {length.spent:.4g} {budget.unit}{doubt}", flush=True)
    return config.settings, overlay(config, length)
