"""Which weights of an earlier run suit a task's network, given that its data may have other classes or tokens."""

from typing import Any

from torch import Tensor, nn

from project.batch import DataInfo
from project.weights import head_of

__all__: list[str] = []


def suitable(
    weights: dict[str, Any], earlier: dict[str, Any] | None, network: nn.Module, info: DataInfo
) -> dict[str, Any]:
    """By their names in `network`. A checkpoint has them under `network.`, and an export as they are."""
    own = network.state_dict()
    inner = {name.removeprefix("network."): value for name, value in weights.items() if name.startswith("network.")}
    weights = inner if inner and own.keys().isdisjoint(weights) else weights
    if not earlier:
        return weights
    if earlier["classes"] != info.classes:  # even if they are as many
        head = head_of(network, info.outputs)
        return {name: value for name, value in weights.items() if name not in head}
    if (known := earlier["vocabulary"]) and known == (info.vocabulary or [])[: len(known)]:
        return {name: grown(value, own.get(name), len(known), info.inputs) for name, value in weights.items()}
    return weights


def grown(trained: Any, fresh: Tensor | None, before: int, after: int) -> Any:
    """A table with a row for each token gets fresh rows for the tokens that are new."""
    if isinstance(fresh, Tensor) and trained.shape[:1] == (before,) and fresh.shape == (after, *trained.shape[1:]):
        fresh = fresh.clone()
        fresh[:before] = trained
        return fresh
    return trained
