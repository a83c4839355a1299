"""A `DistributedSampler` repeats samples to give each rank as many, and an evaluation would count them twice.

Shares of unequal size would hang a module that gathers its outputs. So each rank evaluates such a set whole, as if it
were the only process. Then sums, torchmetrics and whatever the module gathers are those of one device.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist
from torch.utils.data import DistributedSampler


def sampler_of(loader: Any) -> Any:
    return getattr(getattr(loader, "batch_sampler", None), "sampler", None) or getattr(loader, "sampler", None)


def make_whole(loaders: Sequence[Any]) -> bool:
    """Returns whether these loaders are to be evaluated by each rank alone."""
    samplers: list[Any] = list(map(sampler_of, loaders))
    if not all(isinstance(sampler, DistributedSampler) for sampler in samplers):
        return False
    if not any(each.total_size > len(each.dataset) or each.num_replicas == 1 for each in samplers):
        return False
    for sampler in samplers:
        sampler.num_replicas, sampler.rank = 1, 0
        sampler.num_samples = sampler.total_size = len(sampler.dataset)
    return True


@contextmanager
def as_whole_world(group: dist.ProcessGroup) -> Iterator[dist.ProcessGroup | None]:
    """Yields the group of all ranks."""
    everyone, dist.group.WORLD = dist.group.WORLD, group
    try:
        yield everyone
    finally:
        dist.group.WORLD = everyone
