import pytest
import torch

from project.networks.gpt import GPT, rotate


def made(**options):
    torch.manual_seed(0)
    network = GPT(11, 11, width=16, **options)
    for table in network.ngrams.parameters():
        torch.nn.init.normal_(table)
    return network


@pytest.mark.parametrize("options", [{}, {"shift": True, "ngrams": [50, 70, 90], "expansion": 2}])
def test_a_cache_gives_the_logits_of_the_whole_sequence(options):
    network, tokens = made(**options), torch.randint(11, (2, 9))
    cache = network.new_cache()
    pieces = [network(piece, cache) for piece in tokens.split([1, 3, 1, 3, 1], dim=1)]
    torch.testing.assert_close(torch.cat(pieces, dim=1), network(tokens))


def test_an_ngram_embedding_depends_on_the_last_n_tokens_and_no_others():
    network, tokens = made(ngrams=[1024, 1024]), torch.randint(10, (1, 9))
    changed = tokens.index_fill(1, torch.tensor(4), 10)
    differs = (network.embed(tokens) != network.embed(changed)).any(-1)
    assert differs[0].nonzero().flatten().tolist() == [4, 5, 6]


def test_the_hash_spreads_trigrams_as_chance_would():
    network = GPT(16, 16, width=16, ngrams=[1, 4096])
    network.embedding.weight.data.zero_()
    network.ngrams[1].weight.data[:, 0] = torch.arange(4096)
    rows = network.embed(torch.cartesian_prod(*[torch.arange(16)] * 3))[:, -1, 0]
    assert len(rows.unique()) > 0.6 * 4096  # by chance, 1 - 1 / e


def test_rotation_is_multiplication_by_a_complex_phase():
    x, angles = torch.randn(5, 8), torch.randn(5, 4)
    turned = torch.complex(x[:, :4], x[:, 4:]) * torch.exp(1j * angles)
    torch.testing.assert_close(rotate(x, angles.cos(), angles.sin()), torch.cat([turned.real, turned.imag], dim=1))
