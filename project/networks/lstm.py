"""An LSTM language model. Its `initial_state` method is what makes the task carry its state along the tapes."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from project.core.errors import at_least
from project.core.precision import cpu_has_bf16
from project.networks.ngrams import NGrams


class LSTM(nn.Module):
    """`ngrams` gives the rows of a hashed embedding of the last two tokens, of one of the last three, and so on."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int = 256,
        layers: int = 1,
        embedding: int = 64,
        dropout: float = 0.0,
        ngrams: list[int] | None = None,
    ) -> None:
        super().__init__()
        at_least(1, width=width, layers=layers, embedding=embedding)
        self.embedding = nn.Embedding(inputs, embedding)
        self.ngrams = NGrams(ngrams or [], embedding)
        # One module a layer: cuDNN would rebuild its own dropout between layers for every batch's seed, with a sync.
        self.layers = nn.ModuleList(nn.LSTM(width if i else embedding, width, batch_first=True) for i in range(layers))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, outputs)
        self.cpu_has_bf16 = cpu_has_bf16()

    def initial_state(self, rows: int) -> tuple[Tensor, ...]:
        """The hidden and the cell state of each layer in turn, (rows, width) each; and for n-grams, the last tokens."""
        zeros = self.head.weight.new_zeros
        state = tuple(zeros(rows, self.head.in_features) for _ in range(2 * len(self.layers)))
        return (*state, zeros(rows, len(self.ngrams), dtype=torch.int64)) if self.ngrams else state

    def forward(self, tokens: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        before = len(self.ngrams)
        if before:
            tokens, state = torch.cat([state[-1], tokens], dim=1), state[:-1]
        x = self.ngrams.add_to(self.embedding(tokens), tokens)[:, before:]  # (rows, positions, embedding)
        after: list[Tensor] = []
        # Autocast may give cuDNN fp16, which needs a loss scaler, and oneDNN fails in bf16 on some other CPUs.
        mixed = x.is_cpu and self.cpu_has_bf16
        for layer, hidden, cell in zip(self.layers, state[::2], state[1::2], strict=True):
            with nullcontext() if mixed else torch.autocast(x.device.type, enabled=False):
                x, (hidden, cell) = layer(x, (hidden[None], cell[None]))
            x = self.dropout(x)
            after += [hidden[0], cell[0]]
        if before:
            after.append(tokens[:, -before:])
        return self.head(x), tuple(after)
