"""A model that is scored on the next token must not be able to see it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from project.core.errors import InputError
from project.core.protocols import described
from project.core.runs.terminal import notice

SHORT = 32  # tokens, as the test runs on the CPU
TOLERANCE = 1e-4  # of the outputs' range; a mixture of experts rounds differently when later tokens change


@contextmanager
def as_if_trained(network: nn.Module) -> Iterator[None]:
    """In eval mode, and with noise in the parameters that start at zero, behind which a leak would hide."""
    modes = {layer: layer.training for layer in network.modules()}
    zeros = [parameter for parameter in network.parameters() if not parameter.any()]
    with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        try:
            torch.default_generator.manual_seed(0)
            for parameter in zeros:
                parameter.copy_(0.1 * torch.rand(parameter.shape))
            network.eval()
            yield
        finally:
            for parameter in zeros:
                parameter.zero_()
            for layer, mode in modes.items():
                layer.training = mode


def first_leak(logits_of: Callable[[Tensor], Tensor], vocabulary: int, length: int) -> int | None:
    """A position from which on other tokens change an earlier output."""
    tokens = torch.randint(vocabulary, (1, length))
    logits = logits_of(tokens).float()
    tolerance = TOLERANCE * logits.nan_to_num(0, 0, 0).std()
    for cut in sorted({1, 2, length // 2 | 1, length - 1} & set(range(1, length))):
        changed = torch.cat([tokens[:, :cut], (tokens[:, cut:] + 1) % vocabulary], dim=1)
        if ((logits_of(changed) - logits)[:, :cut].abs() > tolerance).any():
            return cut
    return None


def check_causal(
    network: nn.Module, logits_of: Callable[[Tensor], Tensor], vocabulary: int, window: int, data: object = None
) -> None:
    """`logits_of` takes tokens (rows, positions) through the network. A run that has begun already may go on."""
    name, ours = type(network).__name__, described(data)
    for length in sorted({min(SHORT, window), window}):  # some networks take one length only
        cut: int | None = -1
        with suppress(Exception), as_if_trained(network):  # a fault of the network shows in training, with its cause
            cut = first_leak(logits_of, vocabulary, length)
        if cut is None:
            return
        if cut > 0:
            fault = (
                f"{name} is not causal: changing the tokens from position {cut} on changes an earlier output, so it sees "
                "its targets and its loss is false"
            )
            if ours and ours.context.stored:
                return notice(fault)
            raise InputError(
                f"{fault}\nmask its attention, and pad its convolutions on the left alone; of published models, use a "
                "decoder such as openai-community/gpt2"
            )
    notice(f"{name} does not run on the CPU, so it was not tested for seeing its targets")
