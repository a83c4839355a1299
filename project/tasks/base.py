"""What a task defines. Exact weighting, the average and exact evaluation are callbacks that it brings along."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.cli import OptimizerCallable
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor, nn
from torch.optim import Optimizer
from torchmetrics import Metric

from project.core.batch import Batch, DataInfo
from project.core.errors import InputError, at_least
from project.core.precision import cpu_has_bf16
from project.core.task.base import TaskInterface
from project.core.task.late_tensors import size_lazy_layers, take_stored_shapes
from project.core.task.optimizers import Scheduler, freeze_parameters, grouped_optimizer
from project.core.task.scores import Scoring
from project.core.task.training import Updates, Weighting
from project.core.task.traits import TaskTraits, why_fixed
from project.core.weights import copy_for_average, head_of
from project.networks.layers import allow_single_rows
from project.optim import EMA, Muon, Schedule, parameter_groups


class Task(TaskInterface, LightningModule):
    """Subclass it and write `loss`. Any of Lightning's hooks may be overridden, with or without `super()`.

    Args:
        network: Called with the data's input and output sizes.
        optimizer: Called with the parameter groups; without one, AdamW as torch sets it.
        schedule: A factor on the learning rate; without one, the rate is constant.
        average: Keeps a second, averaged set of weights, which evaluation and prediction then use.
        decay_all: Apply weight decay to biases and normalisation layers too.
        freeze: Patterns, such as `blocks.0.*`, of the parameters that are not trained; or a share of the first layers.
        rates: A factor on the learning rate for each such pattern. The first that matches counts.
        decay_samples: With more training samples than this, every weight decay is lowered in proportion.
    """

    main_metric = "val/loss"  # picks best.ckpt
    higher_is_better = False
    unit = "samples"  # what `count` counts, for the speed figures
    compiles_loss = False  # true promises that `loss` and `run` read nothing that changes, such as the step
    run_traits = TaskTraits  # answers what the core asks of a module
    attached = False  # to a Trainer
    tuned_lr: float | None = None
    _lr: Any = None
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
        freeze: list[str] | float | None = None,
        rates: dict[str, float] | None = None,
        decay_samples: int | None = None,
    ) -> None:
        super().__init__()
        if network is None:
            raise InputError("no network; set model.network, or, if it was given in Python, pass `network=` again")
        # Not the argument's default, whose weight decay jsonargparse would hand on to any other optimizer.
        self.make_optimizer = optimizer or torch.optim.AdamW
        self.info, self.decay_all, self.rates = info, decay_all, rates or {}
        self.schedule, self.average = schedule, average
        at_least(1, decay_samples=decay_samples)
        self.decay_factor = decay_samples / max(info.sizes.get("train", 0), decay_samples) if decay_samples else 1.0
        self.network = network(info.inputs, info.outputs)
        if hasattr(self.network, "adapt"):
            self.network.adapt(info)  # type: ignore[operator]
        if not self.network.training:  # as published models arrive
            self.network.train()
        size_lazy_layers(self.network, info)
        self.network.register_load_state_dict_pre_hook(take_stored_shapes)
        allow_single_rows(self.network)
        self.frozen_norms = freeze_parameters(self.network, freeze or [])
        self.averaged = copy_for_average(self.network) if average else None
        for name, values in (("mean", info.mean or [0.0]), ("std", info.std or [1.0])):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.updates = 0  # optimizer steps that the fp16 scaler did not skip
        self.tables: dict[str, list[list[Any]]] = {}  # of the latest evaluation
        self.scoring = Scoring()
        self.own_callbacks: list[Callback] = [Weighting(), Updates(), self.scoring]
        self.save_hyperparameters(logger=False)
        if "_class_path" in self.hparams:  # built from a config, whose values serve `load_from_checkpoint`
            self.hparams["info"] = asdict(info)
        else:
            self.hparams.clear()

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

    def mean_loss(self, batch: Batch) -> Tensor:
        """Of a training batch. `compile` makes one graph of it, if the task's own class sets `compiles_loss`."""
        return self.loss(self.run(self.network, batch), batch.y)

    def check_data(self, data: object) -> None:
        """Raise an InputError for data that this task cannot train on."""

    # Lightning's hooks

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Any:
        """An override may return the mean loss alone."""
        loss = self.mean_loss(batch)
        return {"loss": loss, "mean": loss.detach(), "count": self.count(batch) if batch.real else 0}

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> Any:
        for network, scores in self.scoring.each_network():
            output = self.run(network, batch)
            if batch.real:
                scores.update(self.loss(output, batch.y), self.count(batch), output, batch.y)

    def test_step(self, batch: Batch, batch_idx: int = 0) -> Any:
        takes_index = is_param_in_hook_signature(self.validation_step, "batch_idx", min_args=2)
        return self.validation_step(batch, batch_idx) if takes_index else self.validation_step(batch)

    def predict_step(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # bf16 would round a value to three digits
            return self.prediction(self.run(self.evaluated, batch))

    def configure_optimizers(self) -> Any:
        optimizer = grouped_optimizer(self)
        if isinstance(optimizer, Muon):
            optimizer.bf16 = self.trainer.precision.startswith("bf16") and self.device.type == "cpu" and cpu_has_bf16()
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": Scheduler(optimizer, self), "interval": "step"}}

    def parameter_groups(self) -> list[dict[str, Any]]:
        return parameter_groups(self.network, self.decay_all)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning refuses to clip for a fused optimizer under mixed precision. `Weighting` has unscaled for it."""
        if gradient_clip_val:
            plugin = self.trainer.precision_plugin
            clip = plugin.clip_grad_by_value if gradient_clip_algorithm == "value" else plugin.clip_grad_by_norm
            clip(optimizer, gradient_clip_val)

    def train(self, mode: bool = True) -> Self:
        """Frozen batch norms keep their statistics."""
        super().train(mode)
        for name in self.frozen_norms:
            self.network.get_submodule(name).eval()
        return self

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        """`val/x` becomes `test/x` in a test, and `val/raw_x` while the raw weights are evaluated beside an average."""
        super().log(self.scoring.name_for(name), *args, **kwargs)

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
        if not (self.info.mean and x.dtype == torch.uint8):
            return x
        x, order = (x - self.mean) / self.std, self.info.architecture.get("channel_order")  # a model may want BGR
        return torch.stack([x[:, channel] for channel in order], dim=1) if order else x

    def forward(self, x: Any) -> Any:
        return self.active(self.normalise(x))

    # What the Trainer, Lightning's stock parts and the core look for

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        """Gives any Trainer `own_callbacks`, ahead of the others. `configure_callbacks` stays yours to override."""
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        self.attached = trainer is not None
        if trainer is not None:
            kinds = tuple(map(type, self.own_callbacks))
            others = [each for each in trainer.callbacks if not isinstance(each, kinds)]  # type: ignore[attr-defined]
            trainer.callbacks = [*self.own_callbacks, *others]  # type: ignore[attr-defined]

    @property
    def lr(self) -> Any:
        """Where Lightning's `Tuner` puts the rate that it finds, which then replaces the optimizer's."""
        return self._lr

    @lr.setter
    def lr(self, value: Any) -> None:
        self._lr = value
        if self.attached:  # before that, it is a subclass's own attribute
            self.tuned_lr = value

    @cached_property
    def backbone(self) -> nn.Module:
        """What `BackboneFinetuning` freezes: the task's or the network's own, or else every layer but the head."""
        own = self._modules.get("backbone", getattr(self.network, "backbone", None))
        if isinstance(own, nn.Module):
            return own
        head = {name.rpartition(".")[0] for name in head_of(self.network, self.info.outputs)}
        layers = (layer for name, layer in self.network.named_modules() if name not in head)
        return nn.ModuleList(layer for layer in layers if not list(layer.children()))

    def notes(self) -> list[str]:
        """Lines for the header of a fit."""
        frozen = sum(parameter.numel() for parameter in self.network.parameters() if not parameter.requires_grad)
        return [*getattr(self.network, "notes", []), *([f"{frozen:,} of the parameters are frozen"] if frozen else [])]

    def why_fixed(self, key: str) -> str | None:
        """Why a setting cannot change on resume, or None if it can."""
        return why_fixed(key, own_optimizer=type(self).configure_optimizers is not Task.configure_optimizers)
