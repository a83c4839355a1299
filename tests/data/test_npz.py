import numpy as np
import pytest
import torch

import project
from project.core.protocols import DataContext
from project.data.npz import Npz

from tests.helpers import small

X, Y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
MANY = np.random.default_rng(1).normal(size=(2000, 3))


def changed(array, value):
    array = array.astype(type(value))
    array[7] = value
    return array


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (dict(a=X, b=Y), "needs arrays named x and y, but has: a, b"),
        (dict(x=X, y=Y[:-1]), "has shape (39,)"),
        (dict(x=X, y=np.eye(2)[Y]), "must be (40,)"),
        (dict(x=changed(X, np.nan), y=Y), "NaN or an infinity in row 7"),
        (dict(x=changed(X, 1e300), y=Y), "NaN or an infinity in row 7"),
        (dict(x=X, y=changed(Y, -1)), "label -1 in row 7"),
        (dict(x=X, y=changed(Y, 10**9)), "in row 7"),
        (dict(x=X, y=changed(Y, 0.5)), "label 0.5 in row 7"),
        (dict(x=X, y=Y, x_test=X, y_test=changed(Y, 2)), "test label 2 in row 7"),
        (dict(x=X, y=Y, x_val=X[:, :2], y_val=Y), "not shaped as the training arrays"),
        (dict(x=X, y=Y, x_val=X), "y_val"),
        (dict(x=X.astype(str), y=Y), "must be real numbers"),
        (dict(x=X.astype(object), y=Y), "cannot read"),
        (dict(x=X, y=Y, X_val=X, x_valid=X, y_val=Y), "X_val and x_valid in"),
        (dict(x=X, y=np.where(Y, "cat", " ")), "in row 0 of"),
        (dict(x=X, y=Y + 1, x_val=X, y_val=Y), "val label 0 in row 0"),
        (dict(x=MANY, y=np.arange(2000) * 37), "look like amounts"),
    ],
)
def test_what_is_wrong_is_named(arrays, message, refused):
    np.savez("mine.npz", **arrays)
    assert message in refused("fit", "--config", "npz_classifier", "--data.path", "mine.npz")


def test_other_spellings_of_the_same_arrays_are_the_same_data():
    np.savez("plain.npz", x=X, y=Y)
    np.savez_compressed("other.npz", x_train=np.asfortranarray(X[:, :, None]), y_train=Y[:, None].astype(float))
    assert Npz("plain.npz").info == Npz("other.npz").info


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "y", "loss"), [("npz_classifier", MANY[:, 0] > 0, 0.3), ("npz_regressor", MANY.sum(1), 0.1)]
)
def test_both_tasks_learn(recipe, y, loss):
    np.savez("mine.npz", x=MANY, y=y)
    run = project.fit(recipe, {"data.path": "mine.npz", "trainer.max_steps": 100, "validate_every": 100})
    assert run.summary["final"]["val/loss"] < loss


def loaded(settings=None, **arrays):
    np.savez("mine.npz", **arrays)
    data = Npz("mine.npz", **settings or {})
    return data, {name: split.gather(torch.arange(len(split))) for name, split in data.splits.items()}


@pytest.mark.parametrize(
    "names", ["X_train Y_train X_val y_val", "x y x_valid y_valid", "train_images train_labels devX devY"]
)
def test_the_usual_names_are_taken_and_other_arrays_are_noted(names):
    data, splits = loaded(**dict(zip(names.split(), (X, Y, X[:7], Y[:7]), strict=True)), ids=Y, x_test=X)
    assert data.info.sizes == {"train": 40, "val": 7} and splits["val"][1].tolist() == Y[:7].tolist()
    assert data.notes == [
        "2 classes: 0, 1",
        "skipped (2): ids, x_test",
        "val samples that are also training samples: 7 of 7",
    ]


@pytest.mark.parametrize("classes", [[1, 2], [-1, 1], [2, 10], ["cat", "dog"], [b"cat", b"dog"]])
def test_a_label_is_the_name_of_its_class_in_every_split(classes):
    y = np.array(classes)[Y]
    data, splits = loaded(x=X, y=y, x_val=X[:3], y_val=y[1:6:2])
    assert data.info.classes == np.array(classes).astype(str).tolist()
    assert (splits["train"][1].tolist(), splits["val"][1].tolist()) == (Y.tolist(), [1, 1, 1])


def test_a_run_keeps_its_classes_on_data_that_lacks_one(files):
    run = project.fit("npz_classifier", small("npz_classifier", files))
    np.savez("fewer.npz", x=np.zeros((40, 5)), y=2 * Y, x_val=np.zeros((40, 5)), y_val=2 * Y)
    data = Npz("fewer.npz")
    data.join_run(DataContext(stored=run.load().info))
    assert data.info.classes == ["0", "1", "2"] and data.splits["val"].y.tolist() == (2 * Y).tolist()
    assert "no training rows of: 1" in data.notes


def test_a_lone_array_is_named_as_such(refused):
    np.save("x.npy", X)
    assert "is a single array" in refused("fit", "--config", "npz_classifier", "--data.path", "x.npy")


@pytest.mark.slow
def test_channels_last_images_train_and_predict_as_channels_first_ones(files):
    images, results = np.random.default_rng(0).normal(size=(40, 3, 6, 8)), []
    settings = small("image_folder", files)
    settings = {key: value for key, value in settings.items() if not key.startswith("data.")}
    for name, x in {"first": images, "last": images.transpose(0, 2, 3, 1)}.items():
        np.savez(f"{name}.npz", X=x, y=Y)
        np.save(f"{name}.npy", x)
        data = {"data": "project.data.npz.Npz", "data.path": f"{name}.npz", "data.flatten": False}
        run = project.fit("image_folder", settings | data)
        assert run.data["shape"] == [3, 6, 8]
        results += [run.predict(f"{name}.{kind}")["probability"].tolist() for kind in ("npz", "npy")]
    assert results == results[:1] * 4


@pytest.mark.slow
def test_double_precision_sees_what_float32_would_round_away(files, cli):
    x = 1 + 1e-10 * MANY[:40]
    np.savez("fine.npz", x=x, y=x[:, 0], x_val=x, y_val=x[:, 0])
    settings = small("npz_regressor", files) | {"data.path": "fine.npz"}
    run = project.fit("npz_regressor", settings | {"trainer.precision": "64-true"})
    _, _, data = project.build("npz_regressor", settings | {"trainer.precision": "64-true"})
    batch = next(iter(data.loader("val")))
    assert batch.x.tolist() == x[: len(batch)].tolist() and batch.y.tolist() == x[: len(batch), :1].tolist()
    assert data.info == project.build("npz_regressor", settings)[2].info
    for words in ([], ["--input", "fine.npz"]):
        cli("predict", run.path, "--output", "out.npz", *words)
        assert len(np.unique(np.load("out.npz")["predictions"])) == 40
