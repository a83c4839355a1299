"""Real values for each input."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric

from project.core.batch import DataInfo
from project.core.errors import InputError
from project.tasks.base import Task
from project.tasks.metrics import R2, MeanError, defined, widened

FAR = 100  # deviations from 0, beyond which float32 would round a target, such as a time near 1.7e9 to steps of 128


class Regressor(Task):
    """Mean squared error. In training, an ensemble may give (members, rows, outputs), and each member learns on its own.

    Data that standardises its targets puts their `mean` and `std` in `info.preprocessing["target"]`. Only the loss is
    then on that scale: outputs, predictions and the other metrics are in the target's own unit.
    """

    compiles_loss = True

    def __init__(self, info: DataInfo, **kwargs: Any) -> None:
        if info.classes:
            raise InputError("a regressor needs real targets, but the data has class labels; set data.labels to false")
        super().__init__(info, **kwargs)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        if output.ndim == 3 and output[0].numel() == y.numel():
            y = y.expand(len(output), *y.shape)
        return F.mse_loss(output.reshape(y.shape), y)  # (N, 1) against (N,) would broadcast to (N, N)

    def in_own_unit(self, values: Tensor) -> Tensor:
        scale = self.info.preprocessing.get("target", {})
        if "std" not in scale:
            return values
        if abs(scale["mean"]) > FAR * scale["std"]:
            values = (values.cpu() if values.is_mps else values).double()  # MPS has no float64
        return widened(values) * scale["std"] + scale["mean"]

    def prediction(self, output: Tensor) -> Tensor:
        return self.in_own_unit(output)

    def forward(self, x: Any) -> Any:
        return self.in_own_unit(super().forward(x))

    def pair(self, output: Any, y: Any) -> tuple[Tensor, Tensor]:
        """What the metrics compare. A subclass that predicts something else, such as a mean and a variance, has none."""
        predicted, outputs = self.prediction(output), self.info.outputs
        if (
            isinstance(predicted, Tensor)
            and isinstance(y, Tensor)
            and predicted.numel() == y.numel() == len(y) * outputs
        ):
            predicted, true = predicted.reshape(-1, outputs), self.in_own_unit(y).reshape(-1, outputs)
            if true.device != y.device:  # back to MPS, without the offset, on which the errors do not depend
                offset = self.info.preprocessing["target"]["mean"]
                return (predicted - offset).to(y), (true - offset).to(y)
            return predicted, true
        return torch.empty(2, 0, outputs, device=self.device).unbind()  # type: ignore[return-value]

    def metrics(self) -> dict[str, Metric]:
        shared = self.info.outputs, self.pair, self.device
        return {"rmse": MeanError(2, *shared), "mae": MeanError(1, *shared), "r2": R2(*shared)}

    def results(self, values: dict[str, Tensor]) -> dict[str, Any]:
        return defined(values, "rmse", "mae", "r2")
