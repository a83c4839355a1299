import csv
import shutil
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import project
from project.core.engine.evaluation import Weights
from project.core.sweeps.ensemble import out_of_fold
from project.data.readers import table_files

from tests.helpers import small
from tests.made_up import flats, write_images
from tests.plain import Data, Model, Points

pytestmark = pytest.mark.slow


def test_images_get_their_classes_in_order_without_the_training_data(files, cli, refused):
    overrides = {
        "data.path": write_images(Path("train")),
        "trainer.max_steps": 30,
        "data.eval_batch_size": 5,
        "validate_every": 30,
    }
    run = project.fit("image_folder", small("image_folder", files) | overrides)
    shutil.rmtree("train")
    shutil.rmtree("data")
    cli("predict", run.path, "--input", files / "images", "--output", "out.csv")
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["file", "class", "probability"]
    assert [row[:2] for row in rows] == [
        [f"{name}/{number:02}.png", name] for name in ("blue", "red") for number in range(12)
    ]
    pixels = torch.tensor(np.stack([Image.open(files / "images" / row[0]) for row in rows])).permute(0, 3, 1, 2)
    mean, std = (torch.tensor(run.data[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = run.load().network((pixels / 255 - mean) / std).softmax(1).amax(1)
    assert [float(row[2]) for row in rows] == pytest.approx(expected.tolist(), rel=1e-5)

    before = Path("out.csv").read_bytes()
    (write_images(Path("new")) / "red/09.png").write_bytes(b"")
    assert "red/09.png" in refused("predict", run.path, "--input", "new", "--output", "out.csv")
    assert Path("out.csv").read_bytes() == before


@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_get_arrays(order, files, cli, refused):
    run = project.fit("npz_regressor", small("npz_regressor", files) | {"trainer.limit_predict_batches": 1})
    x = np.random.default_rng(1).normal(size=(21, 5)).astype(">f8", order=order)
    np.savez_compressed("in.npz", x=x, y=x)
    cli("predict", run.path, "--input", "in.npz", "--output", "out.npz", "--trainer.precision", "bf16-mixed")
    torch.testing.assert_close(
        torch.from_numpy(np.load("out.npz")["predictions"]), run.load()(torch.from_numpy(x.astype("f")))
    )
    assert "overwrite the input" in refused("predict", run.path, "--input", "in.npz", "--output", "in.npz")
    assert ".npz" in refused("predict", run.path, "--input", "in.npz", "--output", "out.csv")
    np.savez("in.npz", x=x[:, :4])
    assert "takes (N, 5)" in refused("predict", run.path, "--input", "in.npz")


@pytest.mark.parametrize("recipe", ["table_classifier", "table_regressor"])
def test_a_table_gets_right_answers_under_its_own_ids(recipe, files, cli, refused, monkeypatch):
    shutil.copy(files / "flats.csv", "flats.csv")
    quick = {"trainer.max_steps": 100, "validate_every": 100, "model.optimizer.adam_lr": 0.01}
    run = project.fit(recipe, small(recipe, Path()) | quick)
    Path("flats.csv").unlink()
    new = flats(60, seed=1).sample(frac=1, random_state=0)
    new.loc[new.index[-1], "town"] = "Trier"
    given = new.drop(columns=["rent", "market"]).iloc[:, ::-1].rename(columns=str.upper)
    given.to_csv("new.csv", sep=";", decimal=",", index=False)
    monkeypatch.setattr(table_files, "CHUNK", 100)  # a dozen rows at a time
    cli("predict", run.path, "--input", "new.csv", "--output", "out.csv")
    out = pd.read_csv("out.csv", dtype={"flat": str}).set_axis(new.index)
    assert list(out["flat"]) == list(new["flat"])
    if recipe == "table_classifier":
        assert (out["prediction"] == new["market"]).mean() > 0.85 and out["probability"].between(0.5, 1).all()
    else:
        assert (out["prediction"] - new["rent"]).abs().mean() < new["rent"].std() / 5
    pd.testing.assert_frame_equal(run.predict(given), out, check_dtype=False)

    given.drop(columns="AREA").to_csv("new.csv", index=False)
    assert "new.csv has no column area" in refused("predict", run.path, "--input", "new.csv")


class Asked(Data):
    def predict_dataloader(self):
        return [self.loader(Points(size, seed=size)) for size in (7, 4)]


class Answering(Model):
    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return {"odds": self(batch[0]).softmax(1), "label": batch[1]}


class Mute(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(6, 1)

    def training_step(self, batch, batch_idx):
        return self.layer(batch[0]).square().mean()

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def plain_run(model, data):
    names = {"model": f"{model.__module__}.{model.__name__}", "data": f"{data.__module__}.{data.__name__}"}
    return project.fit([], names | {"trainer.max_steps": 3, "trainer.limit_val_batches": 0})


def test_a_plain_module_predicts_what_stock_lightning_does(cli):
    run = plain_run(Answering, Asked)
    stock = L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    batches = sum(stock.predict(Answering.load_from_checkpoint(run.checkpoint()), datamodule=Asked()), [])
    cli("predict", run.path)
    for name in ("odds", "label"):
        np.testing.assert_array_equal(np.load("predictions.npz")[name], torch.cat([each[name] for each in batches]))
    cli("predict", run.path, "--output", "out.csv")
    out = pd.read_csv("out.csv")
    assert list(out) == ["row", "odds_0", "odds_1", "odds_2", "label"]
    np.testing.assert_allclose(out.iloc[:, 1:4], np.load("predictions.npz")["odds"], rtol=1e-6)


def test_an_array_goes_to_the_forward_of_a_plain_module(cli, refused):
    run, x = plain_run(Answering, Data), np.random.default_rng(0).normal(size=(13, 6))
    np.save("x.npy", x)
    cli("predict", run.path, "--input", "x.npy")
    expected = run.load()(torch.from_numpy(x).float()).detach()
    torch.testing.assert_close(torch.from_numpy(np.load("predictions.npz")["predictions"]), expected)
    np.save("x.npy", x[:, :4])
    assert "forward fails on a batch of torch.float32 [6, 4]" in refused("predict", run.path, "--input", "x.npy")
    assert "write `read_input" in refused("predict", run.path, "--input", "toy.yaml")


def test_a_module_from_python_is_given_again():
    run = project.fit([], {"trainer.max_steps": 3}, model=Answering(), datamodule=Asked())
    with pytest.raises(project.InputError, match="model="):
        run.predict()
    odds = run.load(model=Answering())(torch.cat([Points(size, seed=size).x for size in (7, 4)])).softmax(1)
    frame = run.predict(model=Answering(), datamodule=Asked())
    np.testing.assert_allclose(frame.filter(like="odds"), odds.detach(), rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "data", "words", "message"),
    [
        (Answering, Data, [], "Data has no `predict_dataloader`"),
        (Model, Asked, [], "write a `predict_step` that takes the inputs out"),
        (Mute, Asked, [], "Mute has no `predict_step`"),
        (Mute, Asked, ["--input", "toy.yaml"], "`forward`, which Mute lacks"),
    ],
)
def test_the_method_to_write_is_named(model, data, words, message, refused):
    assert message in refused("predict", plain_run(model, data).path, *words)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda x: 0.5, "holds a float"),
        (lambda x: ["a"] * len(x), "holds a str"),
        (lambda x: (x, x.mean()), "a row for every input"),
        (lambda x: x.T, "pad its outputs to one shape"),
    ],
)
def test_answers_that_make_no_rows_are_refused(answer, message, refused, monkeypatch):
    monkeypatch.setattr(Answering, "predict_step", lambda self, batch, index, dataloader_idx=0: answer(batch[0]))
    assert message in refused("predict", plain_run(Answering, Asked).path)
    assert not Path("predictions.npz").exists()


def test_folds_of_a_table_give_each_row_once_with_its_own_target(files):
    settings = small("table_regressor", files) | {"data.folds": 2, "data.test_fraction": 0}
    runs = [project.fit("table_regressor", settings | {"data.fold": fold}) for fold in range(2)]
    out_of_fold([[Weights.of_run(run.path, "best", {})] for run in runs], Path("out.csv"))
    out, table = (pd.read_csv(path, dtype={"flat": str}) for path in ("out.csv", files / "flats.csv"))
    assert list(out["flat"]) == list(table["flat"]) and list(out["target"]) == pytest.approx(list(table["rent"]))
    expected = np.choose(out["fold"], [run.predict(table)["prediction"] for run in runs])
    np.testing.assert_allclose(out["prediction"], expected, rtol=1e-5)
