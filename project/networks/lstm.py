"""An LSTM language model. Its `initial_state` method is what makes the task carry its state along the tapes."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from project.errors import at_least
from project.precision import cpu_has_bf16

__all__ = ["LSTM"]


class LSTM(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, width: int = 256, layers: int = 1, embedding: int = 64, dropout: float = 0.0
    ) -> None:
        super().__init__()
        at_least(1, width=width, layers=layers, embedding=embedding)
        self.embedding = nn.Embedding(inputs, embedding)
        # One module a layer: cuDNN's own dropout between layers keeps a random state that no seed resets.
        self.layers = nn.ModuleList(nn.LSTM(width if i else embedding, width, batch_first=True) for i in range(layers))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, outputs)
        self.cpu_has_bf16 = cpu_has_bf16()

    def initial_state(self, rows: int) -> tuple[Tensor, ...]:
        """The hidden and the cell state of each layer in turn, (rows, width) each."""
        return tuple(self.head.weight.new_zeros(rows, self.head.in_features) for _ in range(2 * len(self.layers)))

    def forward(self, tokens: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        x = self.embedding(tokens)  # (rows, positions, embedding)
        after: list[Tensor] = []
        # Autocast may give cuDNN fp16, which needs a loss scaler, and oneDNN fails in bf16 on some other CPUs.
        mixed = x.is_cpu and self.cpu_has_bf16
        for layer, hidden, cell in zip(self.layers, state[::2], state[1::2], strict=True):
            with nullcontext() if mixed else torch.autocast(x.device.type, enabled=False):
                x, (hidden, cell) = layer(x, (hidden[None], cell[None]))
            x = self.dropout(x)
            after += [hidden[0], cell[0]]
        return self.head(x), tuple(after)
