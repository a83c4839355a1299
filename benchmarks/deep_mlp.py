"""A step of "deep_mlp", data included, against a plain loop, and against its matmuls alone."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from project.core.engine.callbacks.fast_linear import onednn_is_faster
from project.networks.deep_mlp import DeepMLP

from benchmarks.timing import against_fit, faster, within

ROWS = 1024


def plain_loop(
    device: str = "cpu", compiled: bool = False, bf16: bool = False, samples: int = 1_000_000
) -> Callable[[], object]:
    """A shuffling DataLoader over tensors on the device, default Adam, and the loss read at every step."""
    x = torch.empty(samples, 100, device=device).uniform_(-10, 10)
    loader = DataLoader(TensorDataset(x, x.cos()), ROWS, shuffle=True)
    batches = (batch for _ in range(100) for batch in loader)
    network = DeepMLP(100, 100).to(device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    if compiled:
        network.compile(mode="reduce-overhead")

    def step() -> float:
        inputs, targets = next(batches)
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16) if bf16 else nullcontext():
            loss = F.mse_loss(network(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def matmuls(onednn: bool = False) -> Callable[[], object]:
    """Three for each layer; the first has two, as the inputs need no gradient."""
    weights = [layer.weight.detach() for layer in DeepMLP(100, 100).modules() if isinstance(layer, nn.Linear)]
    pairs = []
    for weight in weights:
        inputs, gradient = torch.randn(ROWS, weight.size(1)), torch.randn(ROWS, weight.size(0))
        pairs += [(inputs, weight.T), (gradient.T, inputs)] + ([(gradient, weight)] if pairs else [])
    if onednn:
        return lambda: [torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "").shape for a, b in pairs]
    outputs = [a @ b for a, b in pairs]
    return lambda: [torch.mm(a, b, out=out) for (a, b), out in zip(pairs, outputs, strict=True)]


def rows() -> Iterator[str]:
    baselines = {"plain": plain_loop(), "matmuls": matmuls()}
    if onednn_is_faster():
        baselines["oneDNN"] = matmuls(onednn=True)
    times = against_fit("deep_mlp", baselines, steps=25, turns=24)
    yield faster("`deep_mlp` step, against a plain loop", times["plain"], times["ours"], "ms", 1.1)
    yield within("`deep_mlp` step, against its matmuls", times["matmuls"], times["ours"], "ms", 1.1)
    if "oneDNN" in times:
        yield within("the same, against them in oneDNN, as ours are", times["oneDNN"], times["ours"], "ms", 1.1)
