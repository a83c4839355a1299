"""Parameter groups, learning-rate schedules, the weight average, and Muon."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

from project.core.task.late_tensors import copy_buffers

NORMS = (nn.LayerNorm, nn.RMSNorm)  # the only normalisation layers whose weights can have several dimensions


def parameter_groups(network: nn.Module, decay_all: bool = False) -> list[dict[str, Any]]:
    """Sort the trainable parameters into named groups.

    `vectors` are biases and normalisation layers, which get no weight decay unless `decay_all` is set. `ends` are
    embeddings and the last weight matrix. `hidden` are the other matrices and kernels. An output layer that
    shares an embedding's weights is recognised as that last matrix. A layer with the attribute `own_weight_decay`
    is trained as an end is, with that decay.
    """
    hidden, ends, vectors = [], [], []
    by_decay: dict[float, list[nn.Parameter]] = {}
    embedded = {layer.weight for layer in network.modules() if isinstance(layer, nn.Embedding)}
    for name, parameter in network.named_parameters():
        path, _, leaf = name.rpartition(".")
        owner = network.get_submodule(path)
        if (decay := getattr(owner, "own_weight_decay", None)) is not None:
            by_decay.setdefault(decay, []).append(parameter)
        elif parameter.ndim < 2 or "bias" in leaf or isinstance(owner, NORMS):
            vectors.append(parameter)
        elif isinstance(owner, nn.Embedding) or parameter in embedded:
            ends.append(parameter)
        else:
            hidden.append(parameter)
    shared = any(isinstance(layer, nn.Linear) and layer.weight in embedded for layer in network.modules())
    if hidden and not shared:
        ends.append(hidden.pop())
    groups: list[dict[str, Any]] = [
        {"name": "hidden", "params": hidden},
        {"name": "ends", "params": ends},
        {"name": "vectors", "params": vectors} | ({} if decay_all else {"weight_decay": 0.0}),
        *({"name": f"decay {decay}", "params": own, "weight_decay": decay} for decay, own in by_decay.items()),
    ]
    for group in groups:
        group["params"] = [parameter for parameter in group["params"] if parameter.requires_grad]
    return [group for group in groups if group["params"]]


class Schedule:
    """A factor on the learning rate: up from zero, level, then down. Subclass it for any other curve.

    Args:
        shape: How the rate comes down.
        warmup: The share of the run spent rising.
        hold: The share of the run spent at the peak, after the warm-up.
        floor: The factor that the descent ends at.
    """

    def __init__(
        self, shape: Literal["cosine", "linear"] = "cosine", warmup: float = 0.0, hold: float = 0.0, floor: float = 0.0
    ) -> None:
        if min(warmup, hold, floor) < 0 or max(warmup + hold, floor) > 1:
            raise ValueError("a schedule's warmup, hold, their sum and its floor must lie between 0 and 1")
        self.shape, self.warmup, self.hold, self.floor = shape, warmup, hold, floor

    def __call__(self, step: int, total: int) -> float:
        """The factor for the update that follows `step` finished ones, out of `total`."""
        rise, fall = self.warmup * total, (self.warmup + self.hold) * total
        if step + 1 < rise:
            return (step + 1) / rise
        done = min(max(step - fall, 0) / max(total - fall, 1), 1)
        left = 1 - done if self.shape == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.floor + (1 - self.floor) * left


class EMA:
    """An exponential moving average of the weights. Subclass it and override `decay_at` for another average.

    Args:
        decay: The share of the average that each update keeps.
        warmup: Update n keeps at most n / (n + warmup), so that a short run forgets its initial weights.
    """

    def __init__(self, decay: float = 0.999, warmup: float = 9.0) -> None:
        if not 0 <= decay < 1 or warmup < 0:
            raise ValueError(f"an EMA needs 0 <= decay < 1 and warmup >= 0, not {decay} and {warmup}")
        self.decay, self.warmup = decay, warmup

    def decay_at(self, update: int) -> float:
        return min(self.decay, update / (update + self.warmup))

    @torch.no_grad()
    def update(self, averaged: nn.Module, network: nn.Module, update: int) -> None:
        """Move `averaged` towards `network` after its n-th update. Buffers are copied: some are integers."""
        means: list[Tensor] = list(averaged.parameters())
        weights: list[Tensor] = list(network.parameters())
        if means[0].dtype != weights[0].dtype:
            weights = [each.to(mean.dtype) for mean, each in zip(means, weights, strict=True)]
        torch._foreach_lerp_(means, weights, 1 - self.decay_at(update))
        copy_buffers(network, averaged)


def orthogonalise(matrix: Tensor, iterations: int, bf16: bool = False) -> Tensor:
    """Push every singular value towards 1, with the quintic Newton-Schulz iteration of Jordan et al. (2024)."""
    tall = matrix.size(0) > matrix.size(1)
    x = matrix.to(torch.bfloat16 if bf16 or matrix.is_cuda else torch.float32)
    x = (x.T if tall else x) / (x.norm() + 1e-7)
    for _ in range(iterations):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


def is_hidden(group: dict[str, Any]) -> bool:
    return group.get("name", "").partition(" ")[0] == "hidden"


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum for the `hidden` parameter group, and fused AdamW for the others.

    `torch.optim.Muon` takes matrices only and always works in bf16, which is slow on most CPUs.

    Args:
        lr: The learning rate of the hidden matrices.
        adam_lr: The learning rate of everything else.
        iterations: Newton-Schulz iterations an update.
        normalise: Before each update, scale a hidden matrix so that its rows have a mean square norm of 1. It takes
            the place of weight decay where a normalisation layer follows each matrix.
    """

    bf16 = False  # the iterations, also off CUDA. A task sets it in a bf16 run on a CPU that has the instructions

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.02,
        adam_lr: float = 0.003,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        iterations: int = 5,
        normalise: bool = False,
    ) -> None:
        if min(lr, adam_lr, weight_decay) < 0 or not all(0 <= beta < 1 for beta in (momentum, *betas)):
            raise ValueError("Muon needs lr, adam_lr and weight_decay of at least 0, and momentum and betas in [0, 1)")
        self.adam_lr, self.normalise = adam_lr, normalise
        super().__init__(
            params, dict(lr=lr, momentum=momentum, betas=betas, weight_decay=weight_decay, iterations=iterations)
        )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if not is_hidden(param_group):  # `fused` also makes torch load `step` onto the device
            param_group = {"lr": self.adam_lr} | param_group | {"fused": True}
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            update = self._muon if is_hidden(group) else self._adamw
            update([p for p in group["params"] if p.grad is not None], group)
        return loss

    def _muon(self, params: list[Any], group: dict[str, Any]) -> None:
        for p in params:
            if not self.state[p]:
                self.state[p]["momentum"] = torch.zeros_like(p)
        grads, momenta = [p.grad for p in params], [self.state[p]["momentum"] for p in params]
        numbers = {name: float(group[name]) for name in ("lr", "momentum", "weight_decay")}
        self.update_tensors(params, grads, momenta, group["iterations"], **numbers)

    def update_tensors(
        self,
        params: list[Tensor],
        grads: list[Tensor],
        momenta: list[Tensor],
        iterations: int,
        lr: float,
        momentum: float,
        weight_decay: float,
    ) -> None:
        """The arithmetic of the hidden matrices, which `compile` makes one graph of."""
        for p, grad, mean in zip(params, grads, momenta, strict=True):
            nesterov = grad.lerp(mean.lerp_(grad, 1 - momentum), momentum)
            nesterov = (nesterov.full_tensor() if hasattr(nesterov, "full_tensor") else nesterov).flatten(1)  # fsdp
            gain = max(1, nesterov.size(0) / nesterov.size(1)) ** 0.5
            p.mul_(len(p) ** 0.5 / (p.norm() + 1e-7) if self.normalise else 1 - lr * weight_decay)
            p.add_(orthogonalise(nesterov, iterations, self.bf16).reshape(p.shape), alpha=-lr * gain)

    def _adamw(self, params: list[Any], group: dict[str, Any]) -> None:
        for p in params:
            if not self.state[p]:
                step = torch.zeros((), device=p.device)
                self.state[p].update(mean=torch.zeros_like(p), square=torch.zeros_like(p), step=step)
        means, squares, steps = ([self.state[p][key] for p in params] for key in ("mean", "square", "step"))
        beta1, beta2 = group["betas"]
        settings = dict(beta1=beta1, beta2=beta2, lr=group["lr"], weight_decay=group["weight_decay"], eps=1e-8)
        grads = [p.grad for p in params]
        adamw(params, grads, means, squares, [], steps, fused=True, amsgrad=False, maximize=False, **settings)
