"""What every task shares: the optimizer, the weight average, exact gradient weighting and exact evaluation."""

import copy
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torchmetrics import Metric

from project.batch import Batch, DataInfo
from project.errors import InputError
from project.optim import EMA, Schedule, parameter_groups
from project.tasks.scores import Scores

__all__ = ["Task"]


class Task(LightningModule):
    """Subclass it and write `loss`. The other methods of the first part have defaults.

    Args:
        network: Called with the data's input and output sizes.
        optimizer: Called with the parameter groups; without one, AdamW as torch sets it.
        schedule: A factor on the learning rate; without one, the rate is constant.
        average: Keeps a second, averaged set of weights, which evaluation and prediction then use.
        decay_all: Apply weight decay to biases and normalisation layers too.
    """

    main_metric = "val/loss"  # picks best.ckpt
    higher_is_better = False
    unit = "samples"  # what `count` counts, for the speed figures
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        info: DataInfo,
        network: Callable[[int, int], nn.Module] | None = None,
        optimizer: OptimizerCallable | None = None,
        schedule: Schedule | None = None,
        average: EMA | None = None,
        decay_all: bool = False,
    ) -> None:
        super().__init__()
        if network is None:
            raise InputError("no network; set model.network, or, if it was given in Python, pass `network=` again")
        # Not the argument's default, whose weight decay jsonargparse would hand on to any other optimizer.
        self.make_optimizer = optimizer or torch.optim.AdamW
        self.info, self.decay_all = info, decay_all
        self.schedule, self.average = schedule, average
        self.network = network(info.inputs, info.outputs)
        if hasattr(self.network, "adapt"):
            self.network.adapt(info)  # type: ignore[operator]
        self.averaged = copy.deepcopy(self.network).requires_grad_(False) if average else None
        for name, values in (("mean", info.mean or [0.0]), ("std", info.std or [1.0])):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.updates = 0  # optimizer steps that the fp16 scaler did not skip
        self.tables: dict[str, list[list[Any]]] = {}  # of the latest evaluation
        self._targets: Any = 0  # in this device's part of the current accumulation window

    # What a task defines

    def loss(self, output: Any, y: Any) -> Tensor:
        """The mean loss over the batch's targets."""
        raise NotImplementedError

    def count(self, batch: Batch) -> int | Tensor:
        """How many targets that mean is over."""
        return len(batch)

    def metrics(self) -> dict[str, Metric]:
        """New torchmetrics, each of which is updated with (output, y) in evaluation."""
        return {}

    def results(self, values: dict[str, Tensor]) -> dict[str, Any]:
        """What to report, given the loss and the metrics: numbers, and tables as lists of rows, header first."""
        return values

    def prediction(self, output: Any) -> Tensor:
        return output

    def run(self, network: nn.Module, batch: Batch) -> Any:
        return network(self.normalise(batch.x))

    # Using the model

    @property
    def evaluated(self) -> nn.Module:
        """The network that results stand for: the averaged one, if there is one."""
        return self.network if self.averaged is None else self.averaged

    @property
    def active(self) -> Any:
        return self.network if self.training else self.evaluated

    def normalise(self, x: Any) -> Any:
        """Scale uint8 images by the training set's mean and deviation. Anything else is taken as it is."""
        return (x - self.mean) / self.std if self.info.mean and x.dtype == torch.uint8 else x

    def forward(self, x: Any) -> Any:
        return self.active(self.normalise(x))

    def predict_step(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # bf16 would round a value to three digits
            return self.prediction(self.run(self.evaluated, batch))

    # Training

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(parameter_groups(self.network, self.decay_all))
        # A checkpoint gives the optimizer its state and the config its settings, so that a new rate takes effect.
        optimizer.register_load_state_dict_pre_hook(
            lambda fresh, saved: saved | {"param_groups": fresh.state_dict()["param_groups"]}
        )
        total: Any = self.trainer.estimated_stepping_batches
        scheduler = LambdaLR(optimizer, lambda _: self.schedule(self.updates, total) if self.schedule else 1.0)
        scheduler.last_epoch = self.updates
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def training_step(self, batch: Batch) -> dict[str, Any]:
        mean = self.loss(self.run(self.network, batch), batch.y)
        count = self.count(batch) if batch.real else 0
        loss = mean
        if self._shares > 1:
            # The mean over the global batch needs a count that is known only at its end. Until then a fixed number
            # stands in, which keeps the gradients in fp16's range.
            loss = mean * (count / self._usual_count)
            self._targets = self._targets + count
        return {"loss": loss, "mean": mean.detach().clone(), "count": count}  # a CUDA graph would overwrite it

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning notes the name of the running hook some 50 times a step, and nn.Module checks each at length."""
        (object.__setattr__ if name == "_current_fx_name" else nn.Module.__setattr__)(self, name, value)

    def on_train_start(self) -> None:
        self._shares = self.trainer.accumulate_grad_batches * self.trainer.world_size
        self._scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        rows = getattr(getattr(self.trainer, "datamodule", None), "batch_size", 1)
        self._usual_count = rows * (self.info.shape[0] if self.unit == "tokens" else 1)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Lightning and DDP average over micro-batches. Make that the average over targets."""
        if self._shares == 1:
            return
        targets, self._targets = self._targets, 0
        if self.trainer.world_size > 1:
            targets = torch.zeros((), device=self.device) + targets
            torch.distributed.all_reduce(targets)  # `strategy.reduce` would add a barrier
        factor = self._shares * self._usual_count / (targets + (targets == 0))
        if isinstance(factor, Tensor) or factor != 1:
            torch._foreach_mul_([p.grad for p in self.parameters() if p.grad is not None], factor)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning refuses to clip for a fused optimizer under mixed precision, as it has not unscaled for it."""
        if gradient_clip_val:
            plugin = self.trainer.precision_plugin
            if self._scaler and getattr(optimizer, "_step_supports_amp_scaling", False):
                self._scaler.unscale_(optimizer)
            clip = plugin.clip_grad_by_value if gradient_clip_algorithm == "value" else plugin.clip_grad_by_norm
            clip(optimizer, gradient_clip_val)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        scale = self._scaler.get_scale() if self._scaler else None
        super().optimizer_step(*args, **kwargs)
        if self._scaler and self._scaler.get_scale() < scale:
            return  # fp16 overflowed and the update was skipped, so the schedule and the average stand still
        self.updates += 1
        if self.average and self.averaged is not None:
            self.average.update(self.averaged, self.network, self.updates)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if scheduler.last_epoch < self.updates:
            scheduler.step()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(updates=self.updates, data=asdict(self.info))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.updates = checkpoint["updates"]
        checkpoint["lr_schedulers"] = []  # the schedule is a pure function of `updates`

    # Evaluation

    def on_validation_epoch_start(self) -> None:
        networks = {"": self.evaluated} | ({} if self.averaged is None else {"raw_": self.network})
        self._scores = {name: (network, Scores(self.metrics(), self.device)) for name, network in networks.items()}

    def validation_step(self, batch: Batch) -> None:
        for network, scores in self._scores.values():
            output = self.run(network, batch)
            if batch.real:
                scores.update(self.loss(output, batch.y), self.count(batch), output, batch.y)

    def on_validation_epoch_end(self) -> None:
        stage = "test" if self.trainer.testing else "val"
        self.tables = {}
        for weights, (_, scores) in self._scores.items():
            for name, value in self.results(scores.compute()).items():
                if not isinstance(value, list):
                    # Every rank holds the same figure already; `sync_dist` only keeps Lightning from warning.
                    self.log(f"{stage}/{weights}{name}", value.float(), sync_dist=True, reduce_fx="max")
                elif not weights:
                    self.tables[f"{stage}/{name}"] = value

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end
