import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import StratifiedKFold
from torch.utils.data import TensorDataset

from project.core.data.folds import deal
from project.core.errors import InputError
from project.data.cifar import CIFAR10
from project.data.datasets import Datasets
from project.data.idx import IDX
from project.data.image_folder import ImageFolder
from project.data.npz import Npz
from project.data.synthetic import Cosine
from project.data.table import Table


def test_folds_hold_as_many_of_each_class_as_those_of_scikit_learn():
    y = np.random.default_rng(0).choice(3, 203, p=[0.8, 0.15, 0.05])
    ours = deal(y, np.arange(len(y)), 5, seed=0)
    theirs = [np.bincount(y[val]).tolist() for _, val in StratifiedKFold(5).split(y, y)]
    assert sorted(np.bincount(y[ours == fold]).tolist() for fold in range(5)) == sorted(theirs)
    assert (ours != deal(y, np.arange(len(y)), 5, seed=1)).any()


@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        (Npz, "labels.npz", {}),
        (Npz, "values.npz", {"labels": False}),
        (ImageFolder, "images", {"size": 8}),
        (IDX, "idx", {}),
        (CIFAR10, "cifar.tar.gz", {}),
    ],
)
def test_every_sample_outside_the_test_split_is_validated_once(kind, name, options, files):
    def members(**fold):
        data = kind(path=str(files / name), **options, **fold)
        return {split: arrays.subset.tolist() for split, arrays in data.splits.items()}, data.info

    plain, _ = members()
    folds, infos = zip(*(members(folds=3, fold=fold) for fold in range(3)), strict=True)
    pool = sorted(plain["train"] + plain["val"])
    assert sorted(index for fold in folds for index in fold["val"]) == pool
    assert all(sorted(fold["train"] + fold["val"]) == pool and fold.get("test") == plain.get("test") for fold in folds)
    assert len({info.fingerprint for info in infos}) == 3
    assert kind is Npz or infos[0].mean != infos[1].mean


def test_any_dataset_has_stratified_folds():
    whole, seen = TensorDataset(torch.arange(30.0)[:, None], (torch.arange(30) < 6).long()), []
    for fold in range(3):
        data = Datasets(train=whole, folds=3, fold=fold)
        (trained, _), (x, y) = (
            data.splits[name].gather(torch.arange(size), (0, 0, 0)) for name, size in (("train", 20), ("val", 10))
        )
        assert sorted(torch.cat([trained, x]).flatten().tolist()) == list(range(30)) and y.sum() == 2
        assert data.sample_ids("val")["row"] == x.flatten().tolist()
        seen += x.flatten().tolist()
    assert sorted(seen) == list(range(30))


def test_a_fold_of_images_is_named_by_its_files(files):
    data = ImageFolder(path=str(files / "images"), size=8, folds=3, fold=1)
    classes = [data.info.classes[label] for label in data.splits["val"].targets()]
    names = data.sample_ids("val")["file"]
    assert [name.split("/")[0] for name in names] == classes and all((files / "images" / n).exists() for n in names)


def test_a_group_stays_in_one_split_and_a_fold_fits_its_own_scales():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"patient": rng.integers(40, size=400), "x": rng.normal(size=400)})
    frame.assign(y=frame["patient"] % 4 == 0).to_csv("t.csv", index=False)
    seen = []
    for fold in range(4):
        data = Table(path="t.csv", target="y", group="Patient", folds=4, fold=fold)
        (column,) = data.info.preprocessing["columns"]
        parts = {split: frame.iloc[rows] for split, rows in data.divided.items()}
        assert sum(part["patient"].nunique() for part in parts.values()) == 40
        assert {0, 1} == set(data.splits["val"].targets())
        knots = column["scales"]["value"][0]
        assert [knots[0], knots[-1]] == pytest.approx([parts["train"]["x"].min(), parts["train"]["x"].max()])
        seen += list(parts["val"].index)
    assert sorted(seen + list(parts["test"].index)) == list(range(400))


def test_a_fold_takes_the_place_of_a_given_validation_split():
    x = np.arange(24.0).reshape(12, 2)
    np.savez("own.npz", x=x, y=np.arange(12) % 2, x_val=-x, y_val=np.arange(12) % 2)
    data = Npz(path="own.npz", folds=3)
    assert data.info.sizes == {"train": 8, "val": 4} and any("takes the place" in note for note in data.notes)


def test_folds_that_cannot_be_made_are_refused(files):
    with pytest.raises(InputError, match="fold 3 does not exist"):
        Npz(folds=3, fold=3)
    with pytest.raises(InputError, match="too few for 41 folds"):
        Npz(path=str(files / "labels.npz"), folds=41).load()
    with pytest.raises(InputError, match="Cosine has no folds"):
        Cosine(folds=3).loader("train")
