"""The norm of the gradients, before clipping. It is taken only at the steps that `log_every_n_steps` names."""

import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.optim import Optimizer

from ...callback import CoreCallback
from ...protocols import traits


class GradientNorm(CoreCallback):
    def __init__(self) -> None:
        self.norms: dict[int, Tensor] = {}  # by optimizer
        self.wanted = False  # in the current step

    def on_before_optimizer_step(self, trainer: Trainer, module: LightningModule, optimizer: Optimizer) -> None:
        if not self.wanted:
            return
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        dense = [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in gradients]
        norm = torch.nn.utils.get_total_norm(dense).float().to(module.device)
        self.norms[id(optimizer)] = norm / still_scaled_by(trainer, module, optimizer)

    def report(self) -> dict[str, float]:
        norms, self.norms = list(self.norms.values()), {}
        return {"train/grad_norm": float(torch.stack(norms).norm())} if norms else {}


def still_scaled_by(trainer: Trainer, module: LightningModule, optimizer: Optimizer) -> float:
    """Under fp16, Lightning leaves it to a fused optimizer to unscale its gradients, unless the module has."""
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    fused = getattr(optimizer, "_step_supports_amp_scaling", False)
    return scaler.get_scale() if scaler and fused and not traits(module).unscales else 1.0
