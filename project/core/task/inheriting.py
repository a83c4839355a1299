"""A task that starts from earlier weights, although its data may have other classes or more tokens."""

from typing import Any

from torch import Tensor, nn

from ..batch import DataInfo
from ..weights import head_of, load_matching
from .base import TaskInterface

Weights = dict[str, Any]


def inherit(task: TaskInterface, weights: Weights, earlier: dict[str, Any] | None, source: str) -> list[str]:
    """Load what suits the task, and start its average from there. `earlier` describes the data of those weights."""
    if weights.keys().isdisjoint(task.state_dict()):  # an export has the network alone
        weights = {f"network.{name}": value for name, value in weights.items()}
    averaged, task.averaged = task.averaged, None
    notes = load_matching(task, suitable(weights, earlier, task.network, task.info) if earlier else weights, source)
    if averaged is not None:
        averaged.load_state_dict(task.network.state_dict())
    task.averaged = averaged
    return notes


def suitable(weights: Weights, earlier: dict[str, Any], network: nn.Module, info: DataInfo) -> Weights:
    predicts_tokens = info.tokens and info.outputs == info.inputs  # such a head may be the embedding as well
    if earlier["classes"] != info.classes and not predicts_tokens:  # even if they are as many
        head = [f"network.{name}" for name in head_of(network, info.outputs)]
        return {name: value for name, value in weights.items() if name not in head}
    known, own = earlier["vocabulary"], network.state_dict(prefix="network.")
    if known and known == (info.vocabulary or [])[: len(known)]:
        return {name: grown(value, own.get(name), len(known), info.inputs) for name, value in weights.items()}
    return weights


def grown(trained: Any, fresh: Tensor | None, before: int, after: int) -> Any:
    """A table with a row for each token gets fresh rows for the tokens that are new."""
    if isinstance(fresh, Tensor) and trained.shape[:1] == (before,) and fresh.shape == (after, *trained.shape[1:]):
        fresh = fresh.clone()
        fresh[:before] = trained
        return fresh
    return trained
