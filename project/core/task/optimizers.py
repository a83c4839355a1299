"""A task's optimizer and scheduler: which parameters train at which rate, and what a resume keeps of that."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..errors import InputError, suggestion
from ..planning import planned_steps
from ..weights import layer_of
from .base import TaskInterface

Group = dict[str, Any]
BOOKKEEPING = ("params", "members", "configured")  # the keys of a group that are no settings


def matches(name: str, pattern: str) -> bool:
    """A pattern names parameters, or a module with all of its own. It may start with `network.`."""
    return any(fnmatchcase(full, each) for full in (name, f"network.{name}") for each in (pattern, f"{pattern}.*"))


def check_patterns(setting: str, patterns: Iterable[str], names: list[str]) -> None:
    for pattern in patterns:
        if not any(matches(name, pattern) for name in names):
            near = suggestion(pattern, names) or f"; the first is {names[0]} and the last {names[-1]}"
            raise InputError(f"{setting}: the pattern {pattern} matches no parameter{near}")


def first_layers(names: Iterable[str], share: float) -> list[str]:
    """Patterns for the parameters of that share of the layers, in the order in which the network defines them."""
    if not 0 <= share < 1:
        raise InputError(f"freeze: a share of the layers must be at least 0 and below 1, not {share}")
    layers = {name: layer_of(name) for name in names}
    order = list(dict.fromkeys(layers.values()))
    return [name for name, layer in layers.items() if layer in order[: int(share * len(order))]]


def freeze_parameters(network: nn.Module, frozen: list[str] | float) -> list[str]:
    """Returns the names of the batch norms that are now frozen, which also keep their statistics."""
    parameters = dict(network.named_parameters())
    patterns = first_layers(parameters, frozen) if isinstance(frozen, int | float) else frozen
    check_patterns("freeze", patterns, list(parameters))
    for name, parameter in parameters.items():
        if any(matches(name, pattern) for pattern in patterns):
            parameter.requires_grad_(False)
    if patterns and not any(parameter.requires_grad for parameter in parameters.values()):
        raise InputError("freeze: the patterns match every parameter, so nothing would be trained")
    norms = [name for name, layer in network.named_modules() if getattr(layer, "track_running_stats", False)]
    still = [name for name in norms if any(matches(f"{name}.weight", pattern) for pattern in patterns)]
    for name in still:
        network.get_submodule(name).eval()
    return still


def groups_of(task: TaskInterface, without: Iterable[nn.Parameter] = ()) -> list[Group]:
    """Of the trainable parameters: the network's and then the task's own, each split by its factor on the rate."""
    names = {parameter: name for name, parameter in task.named_parameters()}
    check_patterns("model.rates", task.rates, [name.removeprefix("network.") for name in names.values()])
    if min(task.rates.values(), default=0) < 0:
        raise InputError("model.rates: a factor cannot be negative")
    taken = set(without)
    groups: dict[str, Group] = {}
    for group in task.parameter_groups() + own_groups(task):
        for parameter in group["params"]:
            if parameter in taken:
                continue
            name = names[parameter].removeprefix("network.")
            factor = next((factor for pattern, factor in task.rates.items() if matches(name, pattern)), 1)
            title = group["name"] if factor == 1 else f"{group['name']} x {factor}"
            part = groups.setdefault(title, group | {"name": title, "params": [], "members": [], "factor": factor})
            part["params"].append(parameter)
            part["members"].append(names[parameter])
    return list(groups.values())


def own_groups(task: TaskInterface) -> list[Group]:
    inside = set(task.network.parameters())
    own = [parameter for parameter in task.parameters() if parameter.requires_grad and parameter not in inside]
    vectors = {"name": "vectors", "params": [p for p in own if p.ndim < 2]}
    return [
        {"name": "ends", "params": [p for p in own if p.ndim >= 2]},
        vectors if task.decay_all else vectors | {"weight_decay": 0.0},
    ]


def settle(group: Group, task: TaskInterface) -> None:
    """Set a new group's rate and decay, and note what the config asked for."""
    group["initial_lr"] = group["lr"] = group["lr"] * group["factor"]
    if "weight_decay" in group:
        group["weight_decay"] *= task.decay_factor
    settings = {key: value for key, value in group.items() if key not in BOOKKEEPING}
    group["configured"] = settings | {"scheduled": task.schedule is not None}
    if task.tuned_lr:
        group["initial_lr"] = group["lr"] = task.tuned_lr * group["factor"]


def grouped_optimizer(task: TaskInterface) -> Optimizer:
    optimizer = task.make_optimizer(groups_of(task))
    for group in optimizer.param_groups:
        settle(group, task)
    optimizer.register_load_state_dict_pre_hook(partial(reconcile, task))
    return optimizer


def adopt(optimizer: Optimizer, task: TaskInterface) -> None:
    """Add the parameters that have become trainable since, unless the callback that unfroze them has."""
    known = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for group in groups_of(task, without=known):
        optimizer.add_param_group(group | {"name": f"{group['name']} {len(optimizer.param_groups)}"})
        settle(optimizer.param_groups[-1], task)


def reconcile(task: TaskInterface, optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """Before a checkpoint is loaded. Its groups stand, but for the settings that the config has changed since."""
    fresh = {group["name"]: group["configured"] for group in optimizer.param_groups if "configured" in group}
    stored = [dict(group) for group in saved["param_groups"]]
    groups = []
    for number, group in enumerate(stored):
        if "members" not in group:  # a callback has added it, and has already added it again
            groups.append(optimizer.param_groups[number])
            continue
        before = group.get("configured", {})
        now = fresh.get(group["name"]) or fresh.get(group["name"].rstrip(" 0123456789"), before)
        changed = {key: value for key, value in now.items() if key != "name" and before.get(key, ...) != value}
        if changed:
            group.update(changed, configured=now)
            if changed.keys() & {"lr", "scheduled"}:
                group["lr"] = group["initial_lr"]
            group.pop("scheduled", None)
        groups.append(group | {"params": [task.get_parameter(name) for name in group["members"]]})
    optimizer.param_groups[:] = groups
    return saved | {"param_groups": stored}


class Scheduler(LRScheduler):
    """The rate is a pure function of the task's `updates`, so there is nothing to save."""

    def __init__(self, optimizer: Optimizer, task: TaskInterface) -> None:
        self.optimizer, self.task = optimizer, task
        self.total = planned_steps(task.trainer)
        self.follow()

    def follow(self) -> None:
        self.last_epoch = self.task.updates
        if self.task.schedule:
            factor = self.task.schedule(self.task.updates, self.total)
            for group in self.optimizer.param_groups:
                if "members" in group:  # a callback sees to a group that it has added
                    group["lr"] = group["initial_lr"] * factor

    def step(self, epoch: int | None = None) -> None:
        """Lightning calls this before it is known whether the update was skipped; `Updates` calls `follow` after."""

    def get_last_lr(self) -> list[Any]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.follow()
