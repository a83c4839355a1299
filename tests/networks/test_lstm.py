import pytest
import torch

from project.networks.lstm import LSTM


@pytest.mark.parametrize("ngrams", [None, [7], [7, 11]])
@pytest.mark.parametrize("window", [1, 4])
def test_windows_with_carried_state_give_the_logits_of_the_whole_text(ngrams, window):
    torch.manual_seed(0)
    network, tokens = LSTM(9, 9, width=6, layers=2, embedding=4, ngrams=ngrams), torch.randint(9, (3, 12))
    without = network(tokens, network.initial_state(3))[0]
    for table in network.ngrams.parameters():
        torch.nn.init.normal_(table)
    whole = network(tokens, network.initial_state(3))[0]
    assert whole.equal(without) == (ngrams is None)

    state, parts = network.initial_state(3), []
    for part in tokens.split(window, dim=1):
        logits, state = network(part, state)
        parts.append(logits)
    torch.testing.assert_close(torch.cat(parts, dim=1), whole)
