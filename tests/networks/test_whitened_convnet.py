import pytest
import torch
from lightning import Callback

import project
from project.networks.whitened_convnet import WhitenedConvNet

from tests.helpers import flags, small


@pytest.mark.slow
def test_the_first_layer_whitens_real_images_and_is_never_trained(files, sample):
    settings = small("cifar10_fast", files) | {"trainer.max_steps": 2}
    data = {"data.path": sample("fashion-mnist"), "data.val_fraction": 0.0, "data": "project.data.idx.FashionMNIST"}
    trainer, task, data = project.build("cifar10_fast", settings | data | {"data.measure_patches": True})
    before = task.network.whiten.weight.clone()
    trainer.fit(task, data)
    assert torch.equal(before, task.network.whiten.weight)
    images = data.splits["test"].gather(torch.arange(1000))[0]
    outputs = task.network.whiten(task.normalise(images)).movedim(1, -1).flatten(0, 2)
    signs = torch.tensor([[1.0, -1.0], [-1.0, 1.0]])
    torch.testing.assert_close(outputs.T @ outputs / len(outputs), torch.kron(signs, torch.eye(4)), atol=0.1, rtol=0)


def test_it_says_when_the_patches_are_not_measured(files, refused):
    settings = small("cifar10_fast", files) | {"data.measure_patches": False}
    assert "data.measure_patches" in refused("fit", "--config", "cifar10_fast", *flags(settings))


@pytest.mark.parametrize(("views", "shifts"), [(2, [0]), (6, [-1, 0, 1])])
def test_views_are_the_mean_over_mirrors_and_shifts_in_evaluation_only(views, shifts):
    network, images = WhitenedConvNet(3, 5, width=2, views=views), torch.zeros(2, 3, 16, 16)
    images[..., 2:-2, 2:-2] = torch.randn(2, 3, 12, 12)  # with this border, a shift is a roll
    assert torch.equal(network(images), network.logits(images))
    network.eval()
    shifted = [images.roll((shift, shift), (2, 3)) for shift in shifts]
    expected = sum(network.logits(each) + network.logits(each.flip(3)) for each in shifted) / views
    torch.testing.assert_close(network(images), expected)


def test_alternating_flips_show_each_image_both_ways_in_two_epochs(files):
    seen = [set(), set()]

    class Noting(Callback):
        def on_train_batch_start(self, trainer, task, batch, batch_idx):
            seen[trainer.current_epoch] |= {image.numpy().tobytes() for image in batch.x}

    plan = {"trainer.max_steps": -1, "trainer.max_epochs": 2, "data.padding": 0, "data.drop_last": False}
    trainer, task, data = project.build("cifar10_fast", small("cifar10_fast", files) | plan | {"validate_every": 99})
    trainer.callbacks.append(Noting())
    trainer.fit(task, data)
    images = data.splits["train"].gather(torch.arange(data.info.sizes["train"]))[0]
    plain, mirrored = ({image.numpy().tobytes() for image in each} for each in (images, images.flip(3)))
    assert seen[0] | seen[1] == plain | mirrored and seen[0] & plain and seen[0] & mirrored
