"""What the core uses of a task. It only declares: `Task` in `tasks/base.py` defines all of it."""

from collections.abc import Callable
from typing import Any, Protocol

from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torchmetrics import Metric

from ..batch import Batch, DataInfo
from ..protocols import Rows


class Average(Protocol):
    def update(self, averaged: nn.Module, network: nn.Module, update: int) -> None: ...


class TaskInterface(LightningModule):
    main_metric: str
    higher_is_better: bool
    unit: str
    compiles_loss: bool

    info: DataInfo
    network: nn.Module
    averaged: nn.Module | None
    average: Average | None
    make_optimizer: Callable[..., Optimizer]
    schedule: Callable[..., float] | None
    decay_all: bool
    decay_factor: float
    rates: dict[str, float]
    tuned_lr: float | None
    frozen_norms: list[str]
    updates: int
    tables: dict[str, Rows]

    @property
    def evaluated(self) -> nn.Module:
        raise NotImplementedError

    def run(self, network: nn.Module, batch: Batch) -> Any:
        raise NotImplementedError

    def count(self, batch: Batch) -> int | Tensor:
        raise NotImplementedError

    def metrics(self) -> dict[str, Metric]:
        raise NotImplementedError

    def results(self, values: dict[str, Tensor]) -> dict[str, Any]:
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def notes(self) -> list[str]:
        raise NotImplementedError

    def check_data(self, data: object) -> None:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        """Does what `nn.Module` does, sooner. Lightning notes the current hook's name some 50 times a step."""
        if (value is None or type(value) is str) and name in self.__dict__:
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)
