import pytest
import torch

import project
from project.networks.convnet import ConvNet

from tests.helpers import small


def test_two_views_make_evaluation_blind_to_mirroring_and_leave_training_alone():
    torch.manual_seed(0)
    one, two, images = ConvNet(1, 3, 4), ConvNet(1, 3, 4, views=2), torch.randn(5, 1, 12, 12)
    two.load_state_dict(one.state_dict())
    assert one(images).equal(two(images))
    one.eval(), two.eval()
    assert two(images).equal(two(images.flip(3))) and not one(images).equal(one(images.flip(3)))


def test_with_dirac_a_hidden_convolution_passes_its_input_on():
    convolution, x = ConvNet(1, 3, 4, dirac=True).stages[1][0], torch.randn(2, 4, 6, 6)
    torch.testing.assert_close(convolution(x)[:, :4], x)


@pytest.mark.parametrize(("round_up", "stages", "side"), [(True, 3, 4), (False, 3, 3), (False, 6, 1)])
def test_halving_rounds_as_asked_and_never_leaves_nothing(round_up, stages, side):
    network = ConvNet(1, 3, 2, stages, widen_last=1.5, round_up=round_up)
    assert network.stages(torch.randn(2, 1, 28, 28)).shape == (2, 3 * 2 ** (stages - 1), side, side)


@pytest.mark.parametrize("measured", [True, False])
def test_the_first_layer_whitens_the_training_images_or_the_header_says_why_not(measured, files):
    _, task, data = project.build("fashion_mnist", small("fashion_mnist", files) | {"data.measure_patches": measured})
    images = task.normalise(torch.cat([batch.x for batch in data.loader("train")]))
    outputs = task.network.whiten(images)[:, :4, 1:-1, 1:-1].transpose(0, 1).flatten(1)
    assert torch.allclose(outputs.cov(), torch.eye(4), atol=0.05) == measured
    assert hasattr(task.network, "notes") != measured
