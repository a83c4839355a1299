"""An update of "checkpointed_mlp" against a plain loop, and the memory that checkpointing saves."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch.profiler import profile
from torch.utils.data import DataLoader, TensorDataset

from project.core.settings.compose import Settings
from project.networks.checkpointed_mlp import CheckpointedMLP

from benchmarks.timing import ON_CPU, against_fit, faster, python, within


def plain_loop(bf16: bool = False) -> Callable[[], object]:
    """Four persistent workers, default AdamW, four micro-batches, and each one's loss read."""
    samples = TensorDataset(torch.randn(4096, 512), torch.randint(10, (4096,)))
    warnings.filterwarnings("ignore", "This DataLoader will create")
    loader = DataLoader(samples, 64, True, num_workers=4, persistent_workers=True, prefetch_factor=4, drop_last=True)
    batches = (batch for _ in range(100) for batch in loader)
    network = CheckpointedMLP(512, 10)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-2)

    def update() -> float:
        total = 0.0
        for _ in range(4):
            x, y = next(batches)
            with torch.autocast("cpu", torch.bfloat16) if bf16 else nullcontext():
                loss = F.cross_entropy(network(x), y) / 4
            loss.backward()
            total += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        return total

    return update


def activation_bytes(checkpointing: bool) -> float:
    """What a forward pass has allocated and not freed when the backward pass begins, by the allocator's count."""
    network, x = CheckpointedMLP(512, 10, checkpointing=checkpointing), torch.randn(64, 512)
    with profile(profile_memory=True) as recorded:
        output = network(x)
    output.sum().backward()
    return sum(event.self_cpu_memory_usage for event in recorded.events())


def tuned(flags: Settings) -> list[str]:
    """The recipe, and the overlay that `tune` writes for it."""
    options = [f"--{key}={value}" for key, value in flags.items()]
    python("-m", "project.cli", "tune", "--config", "checkpointed_mlp", "--output", "tuned.yaml", *options)
    return ["checkpointed_mlp", "tuned.yaml"]


def rows() -> Iterator[str]:
    times = against_fit("checkpointed_mlp", {"plain": plain_loop()}, steps=4, turns=15)
    yield faster("`checkpointed_mlp` update, against a plain loop", times["plain"], times["ours"], "ms", 1.1)
    times = against_fit(tuned(ON_CPU), {"plain": plain_loop()}, steps=4, turns=15)
    yield faster("the same after `tune`", times["plain"], times["ours"], "ms", 1.4)
    sizes = [activation_bytes(False)], [activation_bytes(True)]
    yield within("activation memory, against no checkpointing", *sizes, "MiB", 0.4)
