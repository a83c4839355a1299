"""Torch data sets under the shipped tasks."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import project

from tests.plain import Ragged, padded

SGD = {"model.optimizer": "torch.optim.SGD", "model.optimizer.lr": 0.5, "model.schedule": None, "model.average": None}


def test_masks_with_ignored_pixels_train_as_in_a_plain_loop():
    torch.manual_seed(0)
    x, masks = torch.randn(8, 2, 5, 5), torch.randint(3, (8, 5, 5))
    masks[torch.arange(5) > torch.arange(8)[:, None]] = -100
    twin, samples = copy.deepcopy(network := nn.Conv2d(2, 3, 1)), list(zip(x, masks, strict=True))
    layout = {"data.batch_size": 2, "trainer.accumulate_grad_batches": 4, "data.replacement": False}
    run = project.fit(
        [], SGD | layout | {"trainer.max_steps": 3}, network=network, dataset=samples, val_dataset=samples
    )
    optimizer = torch.optim.SGD(twin.parameters(), 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(twin(x), masks).backward()
        optimizer.step()
    torch.testing.assert_close(network.state_dict(), twin.state_dict())
    right = (twin(x).argmax(1) == masks)[masks >= 0].float().mean()
    assert run.data["outputs"] == 3 and run.summary["final"]["val/accuracy"] == pytest.approx(right.item())


def test_the_labels_of_a_dict_give_the_outputs():
    class Own(nn.Linear):
        def forward(self, x, labels):
            return type("Output", (), {"loss": F.cross_entropy(super().forward(x), labels)})

    samples = [{"x": torch.ones(2), "labels": torch.tensor(n % 5)} for n in range(10)]
    run = project.fit("bert_throughput", {"trainer.max_steps": 1}, network=Own(2, 5), dataset=samples)
    assert run.data["outputs"] == 5


def test_a_collate_fn_pads_samples_of_any_length():
    class Summing(nn.Linear):
        def forward(self, x):
            return super().forward(x.sum(1))

    settings = {"trainer.max_steps": 2, "data.batch_size": 4}
    with pytest.raises(project.InputError, match="collate_fn"):
        project.fit([], settings, network=Summing(6, 3), dataset=Ragged())
    settings["data.collate_fn"] = f"{padded.__module__}.padded"
    assert project.fit([], settings, network=Summing(6, 3), dataset=Ragged()).summary["step"] == 2


class Found(list):
    """Numbers the classes that it has, as torchvision's `ImageFolder` does. An input is its class's place in `abc`."""

    def __init__(self, classes):
        super().__init__((torch.eye(4)["abcd".index(name), :3], label) for label, name in enumerate(classes))
        self.classes = list(classes)


def perfect():
    network = nn.Linear(3, 3, bias=False)
    nn.init.eye_(network.weight)
    return network


STILL = SGD | {"model.optimizer.lr": 0.0, "trainer.max_steps": 1}


@pytest.mark.parametrize("classes", ["ac", "c", "cba"])
def test_the_classes_of_a_validation_set_are_matched_by_name(classes):
    run = project.fit([], STILL, network=perfect(), dataset=Found("abc"), val_dataset=Found(classes))
    assert run.summary["final"]["val/accuracy"] == 1


def test_a_class_that_only_the_validation_set_has_is_named():
    with pytest.raises(project.InputError, match="class d is in the val data set"):
        project.fit([], STILL, network=perfect(), dataset=Found("abc"), val_dataset=Found("ad"))
