"""Each kind of layer against a count by hand. A backward pass costs two forward passes where both gradients are needed."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from project.core.engine.operations import FORMULAS, Counter


def counted(function, *shapes, gradient=True):
    inputs = [torch.randn(shape, requires_grad=gradient) for shape in shapes]
    with Counter() as counter:
        result = function(*inputs)
        (result[0] if isinstance(result, tuple) else result).sum().backward()
    return counter.total


LAYERS = {  # the layer, its input's shape, and the multiplications of a forward pass
    "linear": (nn.Linear(4, 5), (2, 3, 4), 2 * 3 * 4 * 5),
    "convolution": (nn.Conv2d(3, 4, 3), (2, 3, 7, 7), 2 * 25 * 4 * 3 * 9),
    "strided": (nn.Conv2d(3, 4, 3, stride=2, padding=1), (2, 3, 8, 8), 2 * 16 * 4 * 3 * 9),
    "depthwise": (nn.Conv2d(32, 32, 3, padding=1, groups=32), (2, 32, 5, 5), 2 * 25 * 32 * 9),
    "grouped": (nn.Conv1d(8, 6, 3, groups=2, dilation=2), (2, 8, 9), 2 * 5 * 6 * 4 * 3),
    "transposed": (nn.ConvTranspose2d(4, 6, 4, stride=2, padding=1), (2, 4, 5, 5), 2 * 25 * 4 * 6 * 16),
    "grouped and transposed": (nn.ConvTranspose3d(4, 6, 2, groups=2), (2, 4, 3, 3, 3), 2 * 27 * 4 * 3 * 8),
    "lstm": (nn.LSTM(6, 8, 2, bidirectional=True), (5, 3, 6), 15 * 2 * 4 * 8 * ((6 + 8) + (16 + 8))),
    "batch norm": (nn.BatchNorm2d(3), (2, 3, 4, 4), 0),
    "other norms": (nn.Sequential(nn.LayerNorm(4), nn.RMSNorm(4), nn.GroupNorm(1, 3)), (2, 3, 4), 0),
    "pooling": (nn.Sequential(nn.MaxPool2d(2), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Dropout()), (2, 3, 4, 4), 0),
    "embedding": (lambda table: F.embedding(torch.arange(3), table), (3, 4), 0),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name):
    layer, shape, multiplications = LAYERS[name]
    assert counted(layer, shape) == 3 * 2 * multiplications


@pytest.mark.parametrize("name", ["linear", "depthwise", "grouped and transposed"])
def test_a_gradient_that_is_not_needed_is_not_counted(name):
    layer, shape, multiplications = LAYERS[name]
    assert counted(layer, shape, gradient=False) == 2 * 2 * multiplications


def test_matmuls_of_other_shapes():
    assert counted(torch.baddbmm, (2, 1, 5), (2, 3, 4), (2, 4, 5)) == 3 * 2 * 2 * 3 * 4 * 5
    assert counted(torch.matmul, (3, 4), (4,)) == 2 * 2 * 3 * 4  # the matrix's gradient adds nothing up
    x, weight = torch.empty(2, 3, 4), torch.empty(5, 4)  # as MPS has a linear layer
    assert FORMULAS[torch.ops.aten.linear](x, weight) == 2 * 2 * 3 * 4 * 5
    assert FORMULAS[torch.ops.aten.linear_backward](x, None, weight, [True] * 3) == 2 * 2 * 2 * 3 * 4 * 5


def test_attention():
    matmul, shapes = 2 * 2 * 3 * 7 * 7 * 8, [(2, 3, 7, 8)] * 3
    assert counted(lambda q, k, v: (q @ k.mT).softmax(-1) @ v, *shapes) == 6 * matmul
    assert counted(F.scaled_dot_product_attention, *shapes) == 7 * matmul  # its backward pass scores again


def test_checkpointing_runs_the_forward_pass_again():
    layer, shape, multiplications = LAYERS["linear"]
    again = counted(
        lambda x: torch.utils.checkpoint.checkpoint(lambda x: layer(x).sin(), x, use_reentrant=False), shape
    )
    assert again == 4 * 2 * multiplications


@pytest.mark.filterwarnings("ignore:.*(prototype|Sparse)")
def test_work_of_unknown_cost_runs_and_is_not_taken_for_none():
    linear = nn.Linear(4, 4)
    nested = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=torch.jagged)
    assert math.isnan(counted(lambda: linear(nested).values())) and linear.bias.grad.tolist() == [5] * 4
    assert math.isnan(counted(lambda: torch.mm(torch.eye(4).to_sparse(), linear.weight)))
    assert math.isnan(counted(nn.Bilinear(2, 3, 4), (5, 2), (5, 3)))

    @torch.library.custom_op("lab::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    assert math.isnan(counted(lambda x: x * square(x.detach()), (4, 4)))
