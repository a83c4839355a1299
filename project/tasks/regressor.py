"""Real values for each input."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from project.batch import DataInfo
from project.errors import InputError
from project.tasks.base import Task

__all__ = ["Regressor"]


class Regressor(Task):
    """Mean squared error."""

    def __init__(self, info: DataInfo, **kwargs: Any) -> None:
        if info.classes:
            raise InputError("a regressor needs real targets, but the data has class labels; set data.labels to false")
        super().__init__(info, **kwargs)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(output.reshape(y.shape), y)  # (N, 1) against (N,) would broadcast to (N, N)
