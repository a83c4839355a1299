import csv
import shutil
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import project
from project.core.engine.evaluation import Weights
from project.core.sweeps.ensemble import out_of_fold
from project.data.readers import table_files
from project.data.samples import Arrays, SampleData, describe
from project.tasks.base import Task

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
    assert ".npz" in refused("predict", run.path, "--input", "in.npz", "--output", "out.txt")
    np.savez("in.npz", x=x[:, :4])
    assert "takes (N, 5)" in refused("predict", run.path, "--input", "in.npz")


@pytest.mark.parametrize("recipe", ["table_classifier", "table_regressor"])
def test_a_table_gets_right_answers_under_its_own_ids(recipe, files, cli, refused, monkeypatch):
    shutil.copy(files / "flats.csv", "flats.csv")
    quick = {"trainer.max_steps": 300, "validate_every": 300}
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
        (lambda x: x @ x.T, "pad its outputs to one shape"),
        (lambda x: x[:, :3].flatten(), "gives 18 rows for a batch of 6 inputs"),
        (lambda x: torch.stack([x, x]), "gives 2 rows for a batch of 6 inputs"),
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


class Flat(Model):
    def forward(self, x):
        return super().forward(x) if self.training else super().forward(x).flatten()


def test_a_forward_that_gives_several_rows_for_each_input_is_refused(refused):
    np.save("x.npy", np.zeros((4, 6)))
    assert "12 rows for a batch of 4" in refused("predict", plain_run(Flat, Data).path, "--input", "x.npy")


def scaled(self, batch, dataloader_idx):
    x, y = batch
    return (x - 1) * self.factor, y.long()


class ScalingData(Data):
    on_after_batch_transfer = scaled

    def setup(self, stage):
        super().setup(stage)
        if stage == "fit":
            self.factor = 3


class ScalingModel(Model):
    on_before_batch_transfer, factor = scaled, 3


class NamedData(Data):
    def loader(self, dataset, **options):
        return super().loader([{"id": "a", "y": y, "x": x} for x, y in dataset], **options)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch["x"] = (batch["x"] - 1) * 3
        return (batch["x"], batch["y"]) if self.trainer.training else batch


@pytest.mark.filterwarnings("ignore:You have overridden")
@pytest.mark.parametrize(("model", "data"), [(Model, ScalingData), (ScalingModel, Data), (Model, NamedData)])
def test_new_inputs_go_through_the_batch_transfer_hooks(model, data):
    run, x = plain_run(model, data), torch.randn(8, 6)  # the last batch has two rows, and so unpacks as a pair
    np.save("x.npy", x.numpy())
    np.testing.assert_allclose(run.predict("x.npy").iloc[:, 1:], run.load()((x - 1) * 3).detach(), atol=1e-6)


class Tags(SampleData):
    def load(self):
        x = torch.randn(12, 4, generator=torch.Generator().manual_seed(0))
        return describe({split: Arrays(x, (x[:, :3] > 0).float()) for split in ("train", "val")}, ["a", "b", "c"])

    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch.x = -batch.x
        return batch


class MultiLabel(Task):
    def loss(self, output, y):
        return F.binary_cross_entropy_with_logits(output, y)

    def prediction(self, output):
        return output.sigmoid()


def test_a_task_with_several_labels_writes_a_column_for_each(cli):
    parts = {"model": f"{__name__}.MultiLabel", "model.network": "torch.nn.Linear", "data": f"{__name__}.Tags"}
    run, x = project.fit([], parts | {"trainer.max_steps": 2}), Tags().splits["val"].x
    np.save("x.npy", x.numpy())
    for source in ([], ["--input", "x.npy"]):
        cli("predict", run.path, *source, "--output", "out.csv")
        out = pd.read_csv("out.csv")
        assert list(out) == ["row", "prediction_0", "prediction_1", "prediction_2"]
        np.testing.assert_allclose(out.iloc[:, 1:], run.load()(-x).sigmoid().detach(), rtol=1e-5)


class Masks(SampleData):
    def load(self):
        x = torch.randn(6, 3, 4, 5, generator=torch.Generator().manual_seed(0))
        return describe({split: Arrays(x, x.argmax(1)) for split in ("train", "val")}, ["a", "b", "c"])


def pixelwise(inputs: int, outputs: int) -> torch.nn.Module:
    return torch.nn.Conv2d(inputs, outputs, 1)


def test_predicted_masks_score_what_the_run_says(cli):
    run = project.fit(
        [], {"model.network": f"{__name__}.pixelwise", "data": f"{__name__}.Masks", "trainer.max_steps": 2}
    )
    cli("predict", run.path, "--output", "out.npz")
    probabilities = np.load("out.npz")["predictions"]
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    right = probabilities.argmax(1) == Masks().splits["val"].y.numpy()
    assert right.mean() == pytest.approx(run.summary["final"]["val/accuracy"])


@pytest.mark.parametrize("recipe", ["npz_classifier", "npz_regressor", "image_folder"])
def test_held_out_samples_are_named_as_in_their_source(recipe, files):
    run = project.fit(recipe, small(recipe, files))
    held_out, whole = run.predict(), run.predict(small(recipe, files)["data.path"])
    held_out, whole = (frame.set_index(frame.columns[0]) for frame in (held_out, whole))
    assert len(held_out) < len(whole)
    pd.testing.assert_frame_equal(held_out, whole.loc[held_out.index], atol=1e-5)


def test_predicting_uses_the_checkpoints_weights_where_they_lie_and_leaves_them_as_they_are(files):
    run = project.fit("table_regressor", small("table_regressor", files) | {"trainer.max_steps": 3})
    weights = Weights.of_run(run.path, "best", {})
    before, stored = weights.path.read_bytes(), torch.load(weights.path)["state_dict"]
    model = weights.restore().model
    torch.testing.assert_close(model.state_dict(), stored, rtol=0, atol=0)
    starts = [parameter.data_ptr() for parameter in model.parameters()]
    assert all(not parameter.untyped_storage().resizable() for parameter in model.parameters())  # as mapped ones are
    assert max(starts) - min(starts) < len(before)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert weights.path.read_bytes() == before
