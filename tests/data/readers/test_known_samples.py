"""Whatever has become of the file or the settings, an evaluation has every new sample and no trained one."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from project.core.errors import InputError
from project.core.protocols import DataContext
from project.data.image_folder import ImageFolder
from project.data.npz import Npz
from project.data.samples import Arrays, SampleData, describe


def arrays(name, numbers):
    np.savez(f"{name}.npz", x=np.array([[number, 7.0] for number in numbers]), y=np.array(numbers) % 2)
    return lambda **settings: Npz(f"{name}.npz", **settings)


def pictures(name, numbers):
    for place, number in enumerate(numbers):
        Path(name, "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (number, 0, 0)).save(Path(name, "ab"[number % 2], f"{place}.png"))
    return lambda **settings: ImageFolder(path=name, size=4, **settings)


def numbers_in(data, split):
    part = data.splits[split]
    return sorted(part.gather(torch.arange(len(part)))[0].flatten(1)[:, 0].int().tolist())


def trained(data):
    Path("run").mkdir()
    info = data.info
    data.store(Path("run"))
    return DataContext(stored=info, weights_from=Path("run"), evaluating=True)


def joined(data, context):
    data.join_run(context)
    return data


@pytest.mark.parametrize("write", [arrays, pictures])
def test_other_data_is_scored_whole_but_for_the_trained_samples(write):
    own = write("own", list(range(60)))
    context = trained(data := own())
    train, val = numbers_in(data, "train"), numbers_in(data, "val")
    assert joined(own(), context).info.fingerprint == data.info.fingerprint
    assert numbers_in(joined(own(split_seed=1, val_fraction=0.5), context), "val") == val
    grown = joined(write("grown", list(range(99, -1, -1)))(), context)
    assert numbers_in(grown, "val") == val + list(range(60, 100))
    assert set(range(60, 100)) <= set(numbers_in(grown, "test")) - set(train) == set(numbers_in(grown, "test"))
    assert numbers_in(joined(write("new", list(range(100, 130)))(), context), "test") == list(range(100, 130))
    with pytest.raises(InputError, match="trained on every sample"):
        numbers_in(joined(write("same", train)(), context), "test")
    child = joined(own(split_seed=1), DataContext(parent=data.info, weights_from=Path("run")))
    assert numbers_in(child, "val") == val


@pytest.mark.parametrize("write", [arrays, pictures])
def test_copies_stay_in_one_split(write):
    twice = write("twice", list(range(60)) * 2)
    context = trained(data := twice())
    assert not set(numbers_in(data, "train")) & set(numbers_in(data, "val"))
    assert numbers_in(joined(twice(), context), "val") == numbers_in(data, "val")


class Own(SampleData):
    def __init__(self, rows):
        super().__init__()
        self.x = np.arange(float(rows))[:, None]

    def load(self):
        parts = self.divide(self.x, {"val": 0.5}, seed=0)
        return describe({name: Arrays(self.x, self.x, indices) for name, indices in parts.items()})


def test_a_data_module_of_ones_own_that_splits_anew_loses_the_trained_samples():
    context = trained(data := Own(40))
    expected = set(numbers_in(Own(60), "val")) - set(numbers_in(data, "train"))
    assert set(numbers_in(joined(Own(60), context), "val")) == expected and len(expected) < 30


def test_a_given_test_split_loses_its_training_samples():
    x = np.arange(40.0)[:, None]
    np.savez(
        "a.npz",
        x=x[:30],
        y=np.arange(30) % 2,
        x_val=x[:30],
        y_val=np.arange(30) % 2,
        x_test=x[20:],
        y_test=np.arange(20) % 2,
    )
    context = trained(data := Npz("a.npz"))
    again = joined(Npz("a.npz"), context)
    assert numbers_in(again, "test") == list(range(30, 40)) and again.sample_ids("test")["row"][0] == 10
    assert again.info.fingerprint == data.info.fingerprint and again.info.sizes["val"] == 30
