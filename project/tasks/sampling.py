"""Drawing tokens from a language model, one at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from project.tasks.recurrent import Recurrent


def next_logits(network: Any, tokens: list[int], start: list[int], window: int) -> Iterator[Tensor]:
    """Yield the logits that follow `tokens`, a list to which the caller adds one token after each.

    It begins with `start`, and so does every window that the network gets.
    """
    device = next(network.parameters()).device

    def last(count: int) -> Tensor:
        return torch.tensor([tokens[-count:]], device=device)

    def window_of(count: int) -> Tensor:
        return torch.tensor([start + tokens[-count:][len(start) :]], device=device)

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
        yield network(window_of(context), cache)[0, -1]
        for _ in range(window - context):
            yield network(last(1), cache)[0, -1]
        context = max((window + 1) // 2, len(start) + 1)
    while True:
        yield network(window_of(window))[0, -1]


@torch.no_grad()
def sample(
    network: Any,
    prompt: list[int],
    window: int,
    temperature: float,
    top_k: int | None,
    generator: torch.Generator,
    start: Sequence[int] = (),
) -> Iterator[int]:
    """Yield tokens without end. Temperature 0 takes the likeliest."""
    tokens = [*start, *prompt]
    for logits in next_logits(network, tokens, list(start), window):
        best, candidates = logits.cpu().double().topk(min(top_k or len(logits), len(logits)))
        choice = 0
        if temperature:
            probabilities = ((best - best[0]) / temperature).softmax(0)
            choice = int(probabilities.multinomial(1, generator=generator))
        tokens.append(int(candidates[choice]))
        yield tokens[-1]
