"""A decoder-only transformer: rotary positions, RMSNorm, fused attention, no biases.

Shapes: B rows, T positions, H heads of D channels, width = H * D.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from project.errors import InputError, at_least

__all__ = ["GPT"]

Cache = list[list[Tensor]]  # for each block: empty, or the keys and values so far, (B, H, T, D) each


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each pair of channels by an angle that grows with the position."""
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1).type_as(x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.RMSNorm(width, eps=1e-6)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, eps=1e-6)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, past: list[Tensor] | None) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)  # (B, H, T, D)
        mask = None
        if past:
            k, v = torch.cat([past[0], k], dim=2), torch.cat([past[1], v], dim=2)
            mask = q.new_ones(q.size(2), k.size(2), dtype=torch.bool).tril(past[0].size(2))
        if past is not None:
            past[:] = k, v
        attended = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        x = x + self.dropout(self.mix(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.down(F.gelu(self.up(self.mlp_norm(x)))))


class GPT(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, width: int = 128, layers: int = 2, heads: int = 4, dropout: float = 0.0
    ) -> None:
        super().__init__()
        at_least(1, width=width, layers=layers, heads=heads)
        if width % (2 * heads):
            raise InputError(f"width must be a multiple of 2 x heads = {2 * heads}, not {width}")
        self.pairs = width // heads // 2
        self.embedding = nn.Embedding(inputs, width)
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(layers))
        self.norm = nn.RMSNorm(width, eps=1e-6)
        self.head = nn.Linear(width, outputs, bias=False)

    def new_cache(self) -> Cache:
        return [[] for _ in self.blocks]

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """Tokens (B, T) to logits (B, T, outputs). With a cache, the tokens follow those that it has seen."""
        seen = cache[0][0].size(2) if cache and cache[0] else 0
        positions = torch.arange(seen, seen + tokens.size(1), device=tokens.device)
        angles = positions[:, None] * 10_000 ** (-torch.arange(self.pairs, device=tokens.device) / self.pairs)
        cos, sin = angles.cos(), angles.sin()  # (T, D / 2)
        x = self.embedding(tokens)
        for i, block in enumerate(self.blocks):
            x = block(x, cos, sin, cache[i] if cache else None)
        return self.head(self.norm(x))
