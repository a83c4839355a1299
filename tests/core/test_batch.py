import lightning as L
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import project
from project.core.batch import samples_in

IMAGES = [torch.zeros(3, 4 + number, 6) for number in range(7)]
BOXES = [{"boxes": torch.zeros(3, 4)}] * 7
COLLATES = {
    "detector": lambda samples: tuple(zip(*samples, strict=True)),
    "pairs": list,
    "images alone": lambda samples: [image for image, _ in samples],
    "grey": lambda samples: {"images": [image[0] for image, _ in samples]},
    "dicts": lambda samples: [{"image": image, **target} for image, target in samples],
    "concatenated": lambda samples: (torch.cat([x.flatten() for x, _ in samples]), torch.zeros(len(samples))),
}


class Detector(L.LightningModule):
    def __init__(self, **loading):
        super().__init__()
        self.weight, self.loading = torch.nn.Parameter(torch.ones(())), loading

    def train_dataloader(self):
        return DataLoader(list(zip(IMAGES, BOXES, strict=True)), **self.loading)

    def training_step(self, batch):
        return self.weight.square()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.parametrize("name", COLLATES)
def test_the_loaders_count_settles_what_a_list_is(name):
    for count in range(1, 6):
        assert samples_in(COLLATES[name](list(zip(IMAGES, BOXES, strict=True))[:count]), drawn=count) == count


@pytest.mark.parametrize(
    "batch",
    [
        *(
            COLLATES[name](list(zip(IMAGES, BOXES, strict=True))[:4])
            for name in ("detector", "pairs", "images alone", "dicts")
        ),
        [torch.zeros(4, 9, 2), torch.zeros(4, 3, 2)],
        ([torch.zeros(4, 3, 8, 8)] * 2, torch.zeros(4)),  # two views
        {"one": [torch.zeros(4, 2), torch.zeros(4)], "other": [torch.zeros(9, 2), torch.zeros(9)]},
        [("a", "b", "c", "d"), ("e", "f", "g", "h")],
        (np.zeros((4, 2)), np.zeros(4)),
    ],
)
def test_without_a_count_the_batch_tells(batch):
    assert samples_in(batch) == 4


def test_a_data_set_of_whole_batches_counts_their_rows():
    assert samples_in([torch.zeros(32, 1, 8, 8), torch.zeros(32)], drawn=1) == 32


@pytest.mark.parametrize("loading", [{"batch_size": 2}, {"batch_sampler": [[0], [1, 2], [3, 4, 5, 6]]}])
def test_a_run_counts_images_not_channels(loading):
    model = Detector(collate_fn=COLLATES["images alone"], **loading)
    assert project.fit(model=model, overrides={"trainer.max_epochs": 2}).summary["metrics"]["train/examples"] == 14
