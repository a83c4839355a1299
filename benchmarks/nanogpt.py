"""A baseline: nanoGPT's CPU recipe for Tiny Shakespeare, as a plain script. Arguments: the text's path, and a seed."""

import json
import math
import sys
from time import perf_counter

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

LAYERS, HEADS, WIDTH, WINDOW, ROWS, STEPS, WARMUP = 4, 4, 128, 64, 12, 2000, 100


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH, bias=False) for _ in range(2))
        sizes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
        self.qkv, self.mix, self.up, self.down = (nn.Linear(*size, bias=False) for size in sizes)
        for linear in (self.qkv, self.mix, self.up, self.down):
            nn.init.normal_(linear.weight, std=0.02 / (math.sqrt(2 * LAYERS) if linear in (self.mix, self.down) else 1))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in self.qkv(self.norms[0](x)).chunk(3, -1))
        x = x + self.mix(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norms[1](x))))


class Model(nn.Module):
    """Learnt positions, and an output layer that is tied to the embedding."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = (nn.Parameter(0.02 * torch.randn(size, WIDTH)) for size in (vocabulary, WINDOW))
        self.body = nn.Sequential(*(Layer() for _ in range(LAYERS)), nn.LayerNorm(WIDTH, bias=False))

    def forward(self, windows: Tensor) -> Tensor:
        """The mean loss of windows of WINDOW + 1 tokens."""
        logits = self.body(F.embedding(windows[:, :-1], self.tokens) + self.positions) @ self.tokens.T
        return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def main(path: str, seed: str) -> None:
    torch.manual_seed(int(seed))
    vocabulary, ids = np.unique(np.fromfile(path, np.uint8), return_inverse=True)
    train, val = torch.from_numpy(ids).tensor_split([len(ids) * 9 // 10])
    windows, model = train.unfold(0, WINDOW + 1, 1), Model(len(vocabulary))
    matrices, vectors = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    began = perf_counter()
    for step in range(STEPS):
        cosine = 1e-4 + 9e-4 * (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2
        for group in optimizer.param_groups:
            group["lr"] = 1e-3 * (step + 1) / (WARMUP + 1) if step < WARMUP else cosine
        model(windows[torch.randint(len(windows), (ROWS,))]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    seconds = perf_counter() - began
    with torch.no_grad():
        held_out = val.unfold(0, WINDOW + 1, WINDOW)
        loss = sum(model(part).item() * len(part) for part in held_out.split(32)) / len(held_out)
    print(json.dumps({"train_seconds": seconds, "loss": loss}))


if __name__ == "__main__":
    main(*sys.argv[1:])
