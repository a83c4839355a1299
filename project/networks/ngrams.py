"""Embeddings of the last few tokens together, which the GPT and the LSTM can add to that of the last one."""

import torch.nn.functional as F
from torch import Tensor, nn

from project.core.errors import at_least

PRIME = 2**31 - 1  # its square fits into int64


class NGrams(nn.ModuleList):
    """A hashed embedding of the last two tokens, one of the last three, and so on, with so many `rows` each."""

    def __init__(self, rows: list[int], width: int) -> None:
        at_least(1, ngrams=min(rows, default=1))
        super().__init__(nn.Embedding(count, width) for count in rows)
        for table in self.parameters():
            nn.init.zeros_(table)  # so that an n-gram which training never saw adds nothing

    def add_to(self, x: Tensor, tokens: Tensor, factor: float = 1.0) -> Tensor:
        hashes = tokens
        for table in self:  # a hash of n tokens is made from that of the n - 1 before, and the latest
            hashes = ((F.pad(hashes + 1, (1, -1)) * 1_000_003 + tokens) % PRIME).square() % PRIME
            x = x.add(table(hashes % table.num_embeddings), alpha=factor)  # type: ignore[operator]
        return x
