import pytest
import torch

from project.networks.convnet import ConvNet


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
