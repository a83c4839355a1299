import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from project.networks.convnet import ConvNet
from project.networks.layers import allow_single_rows
from project.networks.wide_resnet import WideResNet


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", [ConvNet, WideResNet])
def test_on_mps_batch_norm_never_sees_channels_last(kind, channels, monkeypatch):
    network, images, plain = kind(channels, 4).double(), torch.randn(2, channels, 16, 16).double(), []
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.register_forward_pre_hook(lambda _, inputs: plain.append(inputs[0].is_contiguous()))

    def gradients():
        plain.clear()
        return torch.autograd.grad(network(images).square().sum(), list(network.parameters()))

    expected = gradients()
    assert not any(plain)
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    torch.testing.assert_close(gradients(), expected)
    assert all(plain)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        lambda network: network,
        lambda network: lambda x: checkpoint(network, x, use_reentrant=False),
        lambda network: torch.compile(network, backend="aot_eager", fullgraph=True),
    ],
    ids=["plain", "recomputed", "compiled"],
)
def test_a_single_row_is_normalised_by_the_running_statistics(wrap):
    network = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    reference = copy.deepcopy(network)
    allow_single_rows(network)
    run = wrap(network)
    for rows in (5, 1, 5, 1):
        x = torch.randn(rows, 3)
        network.load_state_dict(reference.state_dict())
        results = [
            torch.autograd.grad(forward(x).pow(3).sum(), list(module.parameters()))
            for forward, module in ((run, network), (reference.train(rows > 1), reference))
        ]
        torch.testing.assert_close(*results)
        assert network[1].training
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_one_image_of_many_pixels_and_a_frozen_layer_stay_as_they_were():
    allow_single_rows(norm := nn.BatchNorm2d(2))
    norm(torch.randn(1, 2, 3, 3))
    norm.eval()(torch.randn(1, 2, 1, 1))
    assert norm.num_batches_tracked == 1 and not norm.training
