import pytest
import torch
import torch.nn.functional as F
from torch import nn

import project
from project.core.errors import InputError
from project.tasks.causality import check_causal

from tests.helpers import small


class Mixing(nn.Module):
    """`mix` takes (rows, positions, width). Its branch starts at zero, as in many networks."""

    def __init__(self, inputs, outputs, mix):
        super().__init__()
        self.embedding, self.gate, self.mix = nn.Embedding(inputs, outputs), nn.Parameter(torch.zeros(())), mix
        self.dropout = nn.Dropout(0.5)

    def forward(self, tokens):
        x = self.embedding(tokens)
        return self.dropout(x + self.gate * self.mix(x))


def attention(causal):
    return lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=causal)


LEAKS = {
    "attention without a mask": attention(False),
    "a centred convolution": lambda x: F.avg_pool1d(x.mT, 3, 1, 1).mT,
    "a norm over the positions": lambda x: x - x.mean(1, keepdim=True),
    "blocks of four": lambda x: F.avg_pool1d(x.mT, 4).repeat_interleave(4, -1).mT,
    "a matrix for one length": lambda x: torch.ones(40, 40) @ x,
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_network_that_looks_ahead_is_refused(leak):
    network = Mixing(5, 5, LEAKS[leak])
    with pytest.raises(InputError, match="Mixing is not causal"):
        check_causal(network, network, 5, 40)


@pytest.mark.parametrize("mix", [attention(True), lambda x: x.cumsum(1), lambda x: torch.ones(40, 40).tril() @ x])
def test_a_causal_network_passes_and_is_left_as_it_was(mix, capsys):
    network = Mixing(5, 5, mix)
    state = torch.get_rng_state()
    check_causal(network, network, 5, 40)
    assert network.gate == 0 and network.dropout.training and torch.equal(torch.get_rng_state(), state)
    assert not capsys.readouterr().err


def test_a_fit_tests_a_network_of_the_users(files):
    settings = {key: value for key, value in small("text", files).items() if not key.startswith("model.network")}
    with pytest.raises(InputError, match="sees its targets"):
        project.fit("text", settings, network=Mixing(256, 256, LEAKS["a centred convolution"]))
