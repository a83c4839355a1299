"""A decoder-only transformer: rotary positions, RMSNorm, fused attention, no biases.

Shapes: B rows, T positions, H heads of D channels, width = H * D.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from project.core.errors import InputError, at_least
from project.networks.ngrams import NGrams

NGRAM_SPEED = 4.0  # Adam moves every weight by about the same step, so this factor is one on their learning rate
Past = dict[str, Tensor]  # what one part has seen of the earlier positions, which are in dimension 1


def with_past(past: Past, name: str, new: Tensor) -> Tensor:
    """All the positions so far, which `past` then keeps."""
    past[name] = torch.cat([past[name], new], dim=1) if name in past else new
    return past[name]


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each pair of channels by an angle that grows with the position."""
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1).type_as(x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, expansion: int, shift: bool) -> None:
        super().__init__()
        self.heads = heads
        self.shift = nn.Parameter(torch.full((width,), 0.5)) if shift else None
        self.attention_norm = nn.RMSNorm(width, eps=1e-6)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, eps=1e-6)
        self.up = nn.Linear(width, expansion * width, bias=False)
        self.down = nn.Linear(expansion * width, width, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, past: Past) -> Tensor:
        new = x.size(1)
        if self.shift is not None:
            before = F.pad(with_past(past, "inputs", x), (0, 0, 1, -1))[:, -new:]
            x = x.addcmul(before, self.shift)
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).unbind(2)  # (B, T, H, D)
        q, k, v = rotate(q, cos, sin), with_past(past, "keys", rotate(k, cos, sin)), with_past(past, "values", v)
        seen = k.size(1) - new
        mask = q.new_ones(new, seen + new, dtype=torch.bool).tril(seen) if seen else None
        q, k, v = (part.transpose(1, 2) for part in (q, k, v))
        attended = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        x = x + self.dropout(self.mix(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.down(F.gelu(self.up(self.mlp_norm(x)))))


class GPT(nn.Module):
    """`shift` and `ngrams` hand the network the nearest tokens, which attention would take many steps to find.

    Args:
        expansion: An MLP's hidden layer is this many times the width.
        shift: Each block adds a learnt share of the position before to its input.
        ngrams: The rows of a hashed embedding of the last two tokens, of one of the last three, and so on.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int = 128,
        layers: int = 2,
        heads: int = 4,
        dropout: float = 0.0,
        expansion: int = 4,
        shift: bool = False,
        ngrams: list[int] | None = None,
    ) -> None:
        super().__init__()
        at_least(1, width=width, layers=layers, heads=heads, expansion=expansion)
        if width % (2 * heads):
            raise InputError(f"width must be a multiple of 2 x heads = {2 * heads}, not {width}")
        self.pairs = width // heads // 2
        self.embedding = nn.Embedding(inputs, width)
        self.ngrams = NGrams(ngrams or [], width)
        self.blocks = nn.ModuleList(Block(width, heads, dropout, expansion, shift) for _ in range(layers))
        self.norm = nn.RMSNorm(width, eps=1e-6)
        self.head = nn.Linear(width, outputs, bias=False)

    def new_cache(self) -> list[Past]:
        """One for each block, and the last for the tokens."""
        return [{} for _ in range(len(self.blocks) + 1)]

    def embed(self, tokens: Tensor) -> Tensor:
        return self.ngrams.add_to(self.embedding(tokens), tokens, NGRAM_SPEED)

    def forward(self, tokens: Tensor, cache: list[Past] | None = None) -> Tensor:
        """Tokens (B, T) to logits (B, T, outputs). With a cache, the tokens follow those that it has seen."""
        new = tokens.size(1)
        tokens = with_past(cache[-1], "tokens", tokens) if cache else tokens
        positions = torch.arange(tokens.size(1) - new, tokens.size(1), device=tokens.device)
        angles = positions[:, None, None] * 10_000 ** (-torch.arange(self.pairs, device=tokens.device) / self.pairs)
        cos, sin = angles.cos(), angles.sin()  # (T, 1, D / 2)
        x = self.embed(tokens[:, -new - len(self.ngrams) :])[:, -new:]
        for i, block in enumerate(self.blocks):
            x = block(x, cos, sin, cache[i] if cache else {})
        return self.head(self.norm(x))
