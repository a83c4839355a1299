import copy

import pytest
import torch
from torch import nn

import project
from project.optim import EMA, Muon, Schedule, parameter_groups

from tests.helpers import assert_same_run, interrupted_in
from tests.toy import TOY


def test_no_bias_or_normalisation_layer_is_decayed():
    norms = [
        nn.BatchNorm2d(2),
        nn.GroupNorm(1, 2),
        nn.LayerNorm((2, 3)),
        nn.RMSNorm((2, 3)),
        nn.InstanceNorm1d(2, affine=True),
    ]
    network = nn.Sequential(nn.Embedding(5, 2), nn.Conv2d(2, 2, 1), *norms, nn.Linear(2, 2))
    names = {parameter: name for name, parameter in network.named_parameters()}
    groups = torch.optim.SGD(parameter_groups(network), weight_decay=0.1).param_groups
    assert {names[p] for group in groups for p in group["params"] if group["weight_decay"]} == {
        "0.weight",
        "1.weight",
        "7.weight",
    }
    assert sum(len(group["params"]) for group in groups) == len(names)
    assert [names[p] for p in groups[0]["params"]] == ["1.weight"]


def test_a_layer_may_have_a_weight_decay_of_its_own():
    network = nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    network[0].own_weight_decay = 2.0
    optimizer = Muon(parameter_groups(network), lr=0.1, adam_lr=0.1, weight_decay=0.5)
    before = [parameter.detach().clone() for parameter in network.parameters()]
    for parameter in network.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    for parameter, old, kept in zip(network.parameters(), before, [0.8, 0.95, 0.95], strict=True):
        torch.testing.assert_close(parameter.detach(), old * kept)


def test_the_schedule_rises_holds_and_falls():
    schedule = Schedule("linear", warmup=0.2, hold=0.3, floor=0.5)
    assert [schedule(step, 10) for step in range(10)] == pytest.approx([0.5, 1, 1, 1, 1, 1, 0.9, 0.8, 0.7, 0.6])


def test_the_average_has_its_closed_form_and_copies_buffers():
    network = nn.BatchNorm1d(1)
    averaged, ema, decay = copy.deepcopy(network), EMA(0.9, warmup=0), 0.9
    for step in range(1, 21):
        network.bias.data.fill_(step)
        network(torch.randn(4, 1))
        ema.update(averaged, network, step)
    assert averaged.bias.item() == pytest.approx(20 - decay * (1 - decay**20) / (1 - decay))
    assert averaged.num_batches_tracked == 20 and averaged.running_mean == network.running_mean


def test_muon_equals_torchs_muon_and_adamw():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(8, 24), nn.Linear(24, 16), nn.Linear(16, 3))
    theirs, before = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizers = [
        Muon(parameter_groups(ours, decay_all=True), lr=0.02, adam_lr=0.01, weight_decay=0.1),
        torch.optim.Muon([theirs[0].weight, theirs[1].weight], lr=0.02, weight_decay=0.1),
        torch.optim.AdamW([theirs[2].weight, *(layer.bias for layer in theirs)], 0.01, (0.9, 0.99), weight_decay=0.1),
    ]
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[2].state_dict(), theirs[2].state_dict())
    for i in (0, 1):  # torch's works in bf16
        assert (ours[i].weight - theirs[i].weight).norm() < 0.05 * (theirs[i].weight - before[i].weight).norm()


def test_with_normalise_the_scale_of_a_hidden_matrix_is_forgotten():
    weights = [nn.Parameter(scale * torch.eye(4, 6)) for scale in (1.0, 50.0)]
    weights[0].grad = weights[1].grad = torch.randn(4, 6)
    Muon([{"name": "hidden", "params": weights[:1]}]).step()
    Muon([{"name": "hidden", "params": weights[1:]}], normalise=True).step()
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize("decay_samples, factor", [(10, 0.2), (25, 0.5), (50, 1), (2000, 1)])
def test_the_weight_decay_falls_with_the_samples_also_after_a_resume(decay_samples, factor):
    settings = TOY | {"model.optimizer.weight_decay": 0.5, "model.decay_samples": decay_samples}  # of 50
    with interrupted_in(3):
        project.fit([], settings | {"run_dir": "stopped"})
    by_hand = project.fit([], TOY | {"model.optimizer.weight_decay": 0.5 * factor})
    assert_same_run(project.resume("stopped"), by_hand)
