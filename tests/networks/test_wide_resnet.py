from project.networks.wide_resnet import WideResNet


def test_wrn_28_2_has_the_published_size():
    assert round(sum(p.numel() for p in WideResNet(3, 10).parameters()) / 1e6, 2) == 1.47
