import numpy as np
import pytest

import project
from project.data.npz import Npz

X, Y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
MANY = np.random.default_rng(1).normal(size=(2000, 3))


def changed(array, value):
    array = array.astype(type(value))
    array[7] = value
    return array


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
    ],
)
def test_what_is_wrong_is_named(arrays, message, refused):
    np.savez("mine.npz", **arrays)
    assert message in refused("fit", "--config", "npz_classifier", "--data.path", "mine.npz")


def test_other_spellings_of_the_same_arrays_are_the_same_data():
    np.savez("plain.npz", x=X, y=Y)
    np.savez_compressed("other.npz", x_train=np.asfortranarray(X[:, :, None]), y_train=Y[:, None].astype(float))
    assert Npz("plain.npz").info == Npz("other.npz").info


@pytest.mark.parametrize(
    ("recipe", "y", "loss"), [("npz_classifier", MANY[:, 0] > 0, 0.3), ("npz_regressor", MANY.sum(1), 0.1)]
)
def test_both_tasks_learn(recipe, y, loss):
    np.savez("mine.npz", x=MANY, y=y)
    run = project.fit(recipe, {"data.path": "mine.npz", "trainer.max_steps": 100, "validate_every": 100})
    assert run.summary["final"]["val/loss"] < loss
