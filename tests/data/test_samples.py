import numpy as np
import torch

from project.core.data.folds import hold_out
from project.core.data.loader import Loader, MicroBatches
from project.data.samples import Arrays, Samples

TABLE = Arrays(torch.arange(23), torch.arange(23))


def epoch(source, number, world=1, accumulation=1):
    ranks = [Loader(MicroBatches(source, rank, world, accumulation), lambda: (number, 0)) for rank in range(world)]
    return [
        index for batches in zip(*ranks, strict=True) for batch in batches if batch.real for index in batch.x.tolist()
    ]


def test_an_epoch_has_each_sample_once_in_an_order_that_no_split_changes():
    source = Samples(TABLE, rows=10, seed=0)
    assert sorted(epoch(source, 1)) == list(range(23))
    assert (
        epoch(source, 0) != epoch(source, 1) == epoch(source, 1, world=2) == epoch(source, 1, world=2, accumulation=5)
    )


def test_replacement_fills_every_batch_and_drop_last_leaves_the_short_one():
    drawn = epoch(Samples(TABLE, 10, seed=0, replacement=True), 0)
    assert len(drawn) == 30 and len(set(drawn[:23])) < 23
    assert len(set(epoch(Samples(TABLE, 10, seed=0, drop_last=True), 0))) == 20


def test_only_the_subset_moves_to_a_device_and_numpys_types_become_torchs():
    moved = Arrays(np.arange(9.0), np.arange(9, dtype=np.int32), [7, 2]).to(torch.device("cpu"))
    torch.testing.assert_close((moved.x, moved.y), (torch.tensor([7.0, 2.0]), torch.tensor([7, 2])))


def test_a_held_out_split_is_stratified_and_leaves_every_class_in_training():
    labels = np.repeat([0, 1, 2, 3], [100, 20, 2, 1])
    parts = hold_out(labels, {"val": 0.1, "test": 0.2}, seed=0)
    counts = {name: np.bincount(labels[part], minlength=4).tolist() for name, part in parts.items()}
    assert counts == {"train": [70, 14, 1, 1], "val": [10, 2, 1, 0], "test": [20, 4, 0, 0]}
    assert sorted(np.concatenate(list(parts.values()))) == list(range(123))
