import torch

from project.networks.gpt import GPT, rotate


def test_a_cache_gives_the_logits_of_the_whole_sequence():
    torch.manual_seed(0)
    network, tokens = GPT(11, 11, width=16), torch.randint(11, (2, 9))
    cache = network.new_cache()
    pieces = [network(piece, cache) for piece in tokens.split([4, 1, 3, 1], dim=1)]
    torch.testing.assert_close(torch.cat(pieces, dim=1), network(tokens))


def test_rotation_is_multiplication_by_a_complex_phase():
    x, angles = torch.randn(5, 8), torch.randn(5, 4)
    turned = torch.complex(x[:, :4], x[:, 4:]) * torch.exp(1j * angles)
    torch.testing.assert_close(rotate(x, angles.cos(), angles.sin()), torch.cat([turned.real, turned.imag], dim=1))
