"""A resume with another limit: a module's own schedulers follow the new length, or the resume is refused."""

import copy
import math
import warnings
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts, CyclicLR, LambdaLR, ReduceLROnPlateau

from ...callback import CoreCallback
from ...errors import InputError
from ...protocols import traits
from ..internals import Trainer

RATES = ("_last_lr", "base_lrs")  # of a scheduler's state, what a callback may have had a part in
RISE = 0.01  # of the highest rate, below which a rise is rounding
FIX = (
    "take its length from `self.trainer.estimated_stepping_batches` or `self.trainer.max_epochs` in "
    "`configure_optimizers`, or start a new fit from these weights with --init_from"
)


def epoch_length(checkpoint: dict[str, Any], module: LightningModule) -> int:
    """As `global_step` counts, which is for every optimizer. 0 if it is not known."""
    per_epoch = checkpoint.get("callbacks", {}).get("Steps", {}).get("per_epoch", 0)
    windows = checkpoint.get("resume", {}).get("position", {}).get("windows")
    by_hand = windows and not module.automatic_optimization
    return per_epoch * (max(round(checkpoint["global_step"] / windows), 1) if by_hand else 1)


def shape_of(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: shape_of(value) for key, value in state.items() if key not in RATES and not callable(value)}
    if isinstance(state, list | tuple):
        return list(map(shape_of, state))
    return state.tolist() if isinstance(state, torch.Tensor) else state


def climbs_back(rates: list[float]) -> bool:
    """Whether the rate rises again, after it has fallen."""
    highest, lowest = rates[0], math.inf  # so far, and since it began to fall
    for rate in rates:
        if rate > lowest + RISE * highest:
            return True
        highest = max(highest, rate)
        lowest = min(lowest, rate) if rate < highest else lowest
    return False


def step(scheduler: Any, times: int) -> list[float]:
    rates = []
    with warnings.catch_warnings(action="ignore"):  # that the optimizer has taken no step
        for _ in range(times):
            rates.append(float(scheduler.optimizer.param_groups[0]["lr"]))
            scheduler.step()
    return rates


class NewLength(CoreCallback):
    """Plays the schedulers that the module has just made, before Lightning loads the stored ones over them."""

    def __init__(self, max_steps: int | None, max_epochs: int | None) -> None:
        self.old_limits = max_steps, max_epochs
        self.checkpoint: dict[str, Any] = {}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.checkpoint = checkpoint

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        checkpoint, self.checkpoint = self.checkpoint, {}
        if traits(module).info or not checkpoint.get("global_step"):  # a task's schedule stretches by itself
            return
        configs, stored = trainer.lr_scheduler_configs, checkpoint["lr_schedulers"]
        played = {}
        for number, (config, state) in enumerate(zip(configs, stored, strict=False)):
            if not isinstance(config.scheduler, ReduceLROnPlateau) and "last_epoch" in state:
                try:
                    played[number] = step(config.scheduler, state["last_epoch"])
                except (ValueError, TypeError) as error:
                    raise refusal(config, "would have ended by now") from error
        follows = {n for n in played if shape_of(configs[n].scheduler.state_dict()) != shape_of(stored[n])}
        # A function's state does not show its length. Its rate is as good now as at its next step.
        functions = {n for n in played if isinstance(configs[n].scheduler, LambdaLR)}
        for number in follows | {n for n in functions if configs[n].scheduler.base_lrs == stored[n]["base_lrs"]}:
            scheduler = configs[number].scheduler
            stored[number] = copy.deepcopy(scheduler.state_dict())
            saved = checkpoint["optimizer_states"][trainer.optimizers.index(scheduler.optimizer)]
            for old, new in zip(saved["param_groups"], scheduler.optimizer.param_groups, strict=False):
                old.update({name: copy.deepcopy(value) for name, value in new.items() if name != "params"})
        per_epoch = epoch_length(checkpoint, module)
        ends = [end_of(*limits, per_epoch) for limits in (self.old_limits, (trainer.max_steps, trainer.max_epochs))]
        for number in played.keys() - follows:
            config, done = configs[number], len(played[number])
            by_epoch = config.interval == "epoch" and module.automatic_optimization and per_epoch
            pace = 1 / (per_epoch * config.frequency) if by_epoch else done / checkpoint["global_step"]
            before, now = (int(min(end, 10 * ends[0], 10**9) * pace + 1e-6) for end in ends)
            look_ahead(config, played[number], before, now if ends[0] < math.inf else 0)


def end_of(max_steps: int | None, max_epochs: int | None, per_epoch: int) -> float:
    return min((end for end in (max_steps or 0, (max_epochs or 0) * per_epoch) if end > 0), default=math.inf)


def look_ahead(config: LRSchedulerConfig, rates: list[float], before: int, now: int) -> None:
    """Of a scheduler whose length is fixed. The run was to take `before` of its steps, and is `now` to take so many."""
    try:
        rates = rates + step(config.scheduler, now - len(rates))
    except ValueError as error:
        raise refusal(config, "ends before the new limit") from error
    cycles = isinstance(config.scheduler, CosineAnnealingWarmRestarts | CyclicLR)
    if rates[before:] and not cycles and climbs_back(rates) and not climbs_back(rates[: max(before, 1)]):
        raise refusal(config, "would raise the learning rate again beyond its end")


def refusal(config: LRSchedulerConfig, fault: str) -> InputError:
    return InputError(f"the limit cannot change so, as {type(config.scheduler).__name__} {fault}\n{FIX}")
