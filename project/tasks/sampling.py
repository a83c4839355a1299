"""Drawing tokens from a language model, one at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from project.tasks.recurrent import Recurrent


def next_logits(network: Any, tokens: list[int], window: int) -> Iterator[Tensor]:
    """Yield the logits that follow `tokens`, a list to which the caller adds one token after each."""
    device = next(network.parameters()).device

    def last(count: int) -> Tensor:
        return torch.tensor([tokens[-count:]], device=device)

    if isinstance(network, Recurrent):
        state, new = network.initial_state(1), len(tokens)
        while True:
            logits, state = network.forward(last(new), state)
            yield logits[0, -1]
            new = 1
    context = min(len(tokens), window)
    while hasattr(network, "new_cache"):
        # The network never trained on more than a window, so a full cache starts again from its newer half.
        cache = network.new_cache()
        for new in [context] + [1] * (window - context):
            yield network(last(new), cache)[0, -1]
        context = (window + 1) // 2
    while True:
        yield network(last(window))[0, -1]


@torch.no_grad()
def sample(
    network: Any, prompt: list[int], window: int, temperature: float, top_k: int | None, generator: torch.Generator
) -> Iterator[int]:
    """Yield tokens without end. Temperature 0 takes the likeliest."""
    tokens = list(prompt)
    for logits in next_logits(network, tokens, window):
        best, candidates = logits.cpu().double().topk(min(top_k or len(logits), len(logits)))
        choice = 0
        if temperature:
            probabilities = ((best - best[0]) / temperature).softmax(0)
            choice = int(probabilities.multinomial(1, generator=generator))
        tokens.append(int(candidates[choice]))
        yield tokens[-1]
