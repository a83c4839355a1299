"""An MLP for the rows of a table, with three additions for what trees do well and a plain MLP does not.

Each number also goes through learned piecewise-linear curves, so that a threshold or a single value can matter. Each
input has a gate that learns quickly, so that useless columns fade before the network has learned their noise, like the
scaling layer of RealMLP (Holzmüller et al., 2024). And a few members share the blocks but have a scale, an offset and a
head of their own, as in TabM (Gorishniy et al., 2025).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from project.core.batch import DataInfo
from project.core.errors import at_least

# Adam moves every weight by about the same step, so a factor on a weight is a factor on its learning rate.
GATE_SPEED = 15
CURVE_SPEED = 1 / 3


class Curves(nn.Module):
    """(rows, numbers) to (rows, numbers, size). A curve is a line, plus a step and a spike at each of its knots."""

    low: Tensor
    span: Tensor
    detail: Tensor

    def __init__(self, ranges: Tensor, bins: int, size: int, detail: float, decay: float | None) -> None:
        super().__init__()
        self.numbers, self.bins, self.size = len(ranges), bins, size
        self.slopes = nn.Parameter(torch.randn(self.numbers * size) * size**-0.5)
        self.steps, self.spikes = (
            nn.Embedding.from_pretrained(torch.zeros(self.numbers * (bins + 1), size), freeze=False) for _ in range(2)
        )
        for table in (self.steps, self.spikes):
            table.own_weight_decay = decay  # type: ignore[assignment]
        self.register_buffer("low", ranges[:, 0].clone())
        self.register_buffer("span", ranges[:, 1] - ranges[:, 0])
        self.register_buffer("detail", torch.tensor(detail))

    def forward(self, x: Tensor) -> Tensor:
        levels = self.steps.weight.view(self.numbers, self.bins + 1, self.size).cumsum(dim=1)
        levels = (levels - levels.mean(dim=1, keepdim=True)).flatten(0, 1)
        knots = CURVE_SPEED * (levels + self.detail * self.spikes.weight)
        place = ((x - self.low) / self.span).clamp(0, 1) * self.bins
        below = place.long().clamp(0, self.bins - 1)
        index = (below + torch.arange(self.numbers, device=x.device) * (self.bins + 1)).flatten()
        left, right = (knots.index_select(0, at).view(*x.shape, self.size) for at in (index, index + 1))
        return left + (right - left) * (place - below)[..., None] + x[..., None] * self.slopes.view(-1, self.size)


class Activation(nn.Dropout):
    """SiLU and dropout. The members share one mask, as on a CPU drawing it costs more than their matmuls."""

    def forward(self, input: Tensor) -> Tensor:
        hidden = F.silu(input)
        return hidden * super().forward(torch.ones_like(hidden[0])) if self.training and self.p else hidden


class TableMLP(nn.Module):
    """In training it gives (members, rows, outputs), and otherwise the mean of the members.

    Args:
        bins: The pieces of a number's curve.
        curves: The curves of each number.
        curve_decay: The curves' own weight decay. A strong one leaves only the bends that many rows agree on.
        residual: A block is two layers and a skip connection. Otherwise it is one layer.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int = 128,
        blocks: int = 2,
        members: int = 4,
        bins: int = 128,
        curves: int = 4,
        curve_decay: float | None = None,
        dropout: float = 0.0,
        residual: bool = True,
    ) -> None:
        super().__init__()
        at_least(1, width=width, blocks=blocks, members=members, bins=bins, curves=curves)
        at_least(0, curve_decay=curve_decay)
        self.width, self.members, self.bins, self.size = width, members, bins, curves
        self.curve_decay, self.residual = curve_decay, residual
        self.gates = nn.Parameter(torch.zeros(inputs))
        self.scales = nn.Parameter(torch.randn(members * width))
        self.offsets = nn.Parameter(torch.zeros(members * width))
        self.curves: Curves | None = None
        self.spread: float | None = None  # of the targets about the data's trend, if its last input is one
        self.stem = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList()
        for _ in range(blocks):
            first = [nn.Linear(width, width)] if residual else []
            self.blocks.append(nn.Sequential(*first, Activation(dropout), nn.Linear(width, width)))
        self.activation = Activation(dropout)
        self.head = nn.Linear(width, members * outputs)
        for part in self.head.parameters():
            nn.init.uniform_(part, -0.01, 0.01)

    def adapt(self, info: DataInfo) -> None:
        """Give curves to the inputs that the data says are numbers: the first ones, each with its range."""
        self.spread = (info.preprocessing.get("trend") or {}).get("spread")
        ranges = info.preprocessing.get("ranges")
        if ranges:
            detail = min(info.sizes["train"] ** 0.5 / 40, 8)  # a spike needs many rows to be more than noise
            self.curves = Curves(torch.tensor(ranges), self.bins, self.size, detail, self.curve_decay)
            self.stem = nn.Linear(len(self.gates) + len(ranges) * self.size, self.width)

    def forward(self, x: Tensor) -> Tensor:
        if self.spread:  # the layers never see the trend, which has no bounds
            trend, x = x[:, -1:], F.pad(x[:, :-1], (0, 1))
        gates = 1 + GATE_SPEED * self.gates  # linear, as a softmax shuts weak inputs out before they are learned
        gates = gates / gates.square().mean().sqrt()
        features = [x * gates]
        if self.curves is not None:
            numbers = self.curves.numbers
            features.append((self.curves(x[:, :numbers]) * gates[:numbers, None]).flatten(1))
        by_member = (self.members, 1, -1)
        hidden = self.stem(torch.cat(features, dim=1)) * self.scales.view(by_member) + self.offsets.view(by_member)
        for block in self.blocks:
            hidden = hidden + block(hidden) if self.residual else block(hidden)
        heads = self.head.weight.view(self.members, -1, self.width).transpose(1, 2)
        output = torch.baddbmm(self.head.bias.view(by_member), self.activation(hidden), heads)
        if self.spread:
            output = trend + self.spread * output
        return output if self.training else output.mean(dim=0)
