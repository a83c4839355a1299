"""The run's logger against Lightning's own WandbLogger, by what the real client writes offline."""

import json
import re
import wave
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
import wandb
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import WandbLogger
from matplotlib.figure import Figure
from PIL import Image

import project
from project.core.engine.callbacks.record import Record

from tests.helpers import interrupted_in, rows, wandb_records
from tests.plain import Data, Model

FLAGS = {"max_epochs": 2, "accelerator": "cpu", "log_every_n_steps": 2}
BASE = {f"trainer.{name}": value for name, value in FLAGS.items()} | {"run_dir": "run"}


class Chatty(Model):
    """Uses all that a WandbLogger takes."""

    def __init__(self, width=3, act=torch.nn.ReLU, nested=None):
        super().__init__(dropout=0.0)
        self.save_hyperparameters("width", "nested")

    def on_train_start(self):
        print("a line of my own")
        logger = self.logger
        logger.watch(self, log="all", log_freq=2)
        logger.log_hyperparams({"derived": 7, "kind": torch.nn.ReLU})
        logger.log_image("picture", [Image.new("RGB", (4, 4), "red")] * 2, caption=["one", "two"])
        logger.log_image("plot", [Figure((1, 1))])
        with wave.open("a.wav", "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
        logger.log_audio("sound", ["a.wav"], sample_rate=[8000])
        Image.new("RGB", (4, 4)).save("a.gif")
        logger.log_video("film", ["a.gif"])
        logger.log_table("table", columns=["a", "b"], data=[[1, "x"]])
        logger.log_text("text", columns=["said"], data=[["hello"]])
        logger.log_metrics({"word": "text", "spread": wandb.Histogram([1, 2]), "number": 2.5})
        logger.experiment.summary["mine"] = 3
        logger.experiment.config["late"] = 4
        logger.experiment.notes = "noted"
        logger.experiment.save("a.wav", policy="now")


def stored(folder):
    records = wandb_records(folder)

    def of(kind):
        return [record[kind] for record in records if record["type"] == kind]

    return {
        "history": [record["item"] for record in of("history")],
        "config": {key: value for record in of("config") for key, value in record.get("update", {}).items()},
        "summary": {key: value for record in of("summary") for key, value in record.get("update", {}).items()},
        "files": {Path(file["path"]).suffix for record in of("files") for file in record["files"]},
        "models": [artifact for artifact in of("artifact") if artifact["type"] == "model"],
        "kinds": {record["type"] for record in records},
        "text": json.dumps(records),
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # the stock Trainer's hints
def test_all_that_a_stock_wandb_logger_stores_is_stored(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    Path("stock").mkdir()
    L.seed_everything(0)
    logger, saving = WandbLogger(save_dir="stock", log_model=True), ModelCheckpoint(monitor="val_loss")
    L.Trainer(**FLAGS, logger=logger, callbacks=[saving]).fit(Chatty(nested={"a": 1}), Data(noisy=False))
    wandb.finish()
    L.seed_everything(0)
    model = Chatty(nested={"a": 1})
    run = project.fit([], BASE | {"wandb.log_model": True}, model=model, datamodule=Data(noisy=False))
    stock, ours = stored("stock"), stored(run)

    def values(part, key):
        return [row[key] for row in part["history"] if key in row]

    def names(part):  # `watch` numbers the models of a process
        return {re.sub(r"graph_\d+", "", key.split(".")[0]) for row in part["history"] for key in row}

    keys = names(stock)
    assert {"picture", "sound", "film", "table", "word", "epoch", "trainer/global_step"} <= keys
    assert any(key.startswith("gradients/") for key in keys) and any(key.startswith("parameters/") for key in keys)
    assert keys <= names(ours)
    for key in ("val_loss", "number", "word"):
        assert values(ours, key) == values(stock, key) != []
    assert set(values(ours, "epoch")) == set(values(stock, "epoch"))

    own = {"dropout": 0.0, "lr": 0.05, "scheduler": "none", "width": 3, "act": "ReLU"}
    others = {"derived": 7, "kind": "ReLU", "late": 4}
    expected = own | others | {"nested": {"a": 1}}
    assert {key: stock["config"][key] for key in stock["config"] if not key.startswith("_")} == expected
    renamed = {f"model.{name}": value for name, value in own.items()} | others | {"model.nested.a": 1}
    renamed |= {"model": f"{__name__}.Chatty", "model.act": "torch.nn.modules.activation.ReLU"}  # as in a config
    assert renamed.items() <= ours["config"].items() and "width" not in ours["config"]
    theirs, mine = ({re.sub(r"graph_\d+|\..*", "", key) for key in part["summary"]} for part in (stock, ours))
    assert "mine" in theirs and theirs <= mine
    assert stock["files"] <= ours["files"]
    assert stock["kinds"] - {"output_raw"} <= ours["kinds"]  # our lines of output are redacted first
    for text in ("a line of my own", "noted", "graph_"):
        assert text in stock["text"] and text in ours["text"]

    (theirs,), (artifact,) = stock["models"], ours["models"]
    assert set(theirs["aliases"]) == set(artifact["aliases"]) >= {"best"}
    assert artifact["manifest"]["contents"][0]["path"] == theirs["manifest"]["contents"][0]["path"]
    about = json.loads(artifact["metadata"])
    assert about["score"] == json.loads(theirs["metadata"])["score"] == about["metrics"]["val_loss"]
    assert about["step"] == run.summary["best_step"]

    assert "trained in" in ours["text"]
    kept = {"picture-000000-0.png", "picture-000000-1.png", "plot-000000.png", "sound-000000.wav", "film-000000.gif"}
    assert {file.name for file in (run.path / "media").iterdir()} == kept
    assert (run.path / "text.csv").read_text().split() == ["said", "hello"]
    assert not any(module._forward_hooks for module in model.modules())  # `watch` has let go


def test_each_picture_of_a_key_is_kept_once_even_through_a_resume():
    class Showing(Model):
        def on_train_start(self):
            if self.global_step == 0:
                self.show()

        def show(self):
            for shade in (0.0, 1.0, 1.0):
                self.logger.log_image("a/b", [torch.full((3, 4, 5), shade)], step=0)

        on_train_end = show

    with interrupted_in(3):
        project.fit([], BASE, model=Showing(), datamodule=Data())
    run = project.resume("run", model=Showing(), datamodule=Data())
    shades = {file.name: Image.open(file).getpixel((0, 0))[0] for file in (run.path / "media").iterdir()}
    assert shades == {"a_b-000000.png": 0, "a_b-000000-1.png": 255, "a_b-000000-2.png": 255}


@pytest.mark.parametrize("mode", ["disabled", pytest.param("offline", marks=pytest.mark.slow)])
def test_code_for_tensorboard_runs_and_its_scalars_and_images_are_in_the_run(mode):
    class Written(Model):
        def on_train_epoch_end(self):
            self.logger.experiment.add_scalar("tb/epoch", torch.tensor(self.current_epoch), self.current_epoch)

        def on_train_end(self):
            writer = self.logger.experiment
            writer.add_scalars("tb", {"a": 1, "b": np.float32(2)}, global_step=0)
            writer.add_image("chw", torch.rand(3, 4, 2, requires_grad=True), 0)
            writer.add_image("hwc", np.zeros((4, 2, 3), np.uint8), dataformats="HWC")
            writer.add_image("hw", torch.rand(4, 2), dataformats="HW")
            writer.add_images("many", torch.rand(2, 1, 4, 2))
            writer.add_figure("figure", Figure((1, 1)))
            writer.add_histogram("weights", next(self.parameters()), 0)
            writer.add_text("note", "hello")
            writer.add_audio("sound", torch.zeros(1, 80))
            writer.add_hparams({"chosen": 1}, {"hp/score": 0.5})
            writer.add_graph(self, torch.rand(1, 6))
            writer.flush()

    with pytest.warns(UserWarning, match="add_graph"):
        run = project.fit([], BASE | {"wandb.mode": mode}, model=Written(), datamodule=Data())
    assert run.metrics["tb/epoch"].dropna().tolist() == [0, 1]
    assert {"tb/a": 1, "tb/b": 2, "hp/score": 0.5}.items() <= rows(run)[-1].items()
    sizes = {file.name.split("-")[0]: Image.open(file).size for file in (run.path / "media").glob("*.png")}
    assert sizes == dict.fromkeys(["chw", "hwc", "hw", "many"], (2, 4)) | {"figure": (100, 100)}
    if mode == "offline":
        keys = {key.split(".")[0] for row in stored(run)["history"] for key in row}
        assert {"tb/epoch", "tb/a", "weights", "note", *sizes} <= keys


@pytest.mark.slow
def test_media_of_a_test_reach_the_run_only_if_the_figures_are_its_own():
    class Showing(Model):
        def on_test_end(self):
            self.logger.log_image("ours", [torch.ones(3, 4, 4)])
            self.logger.experiment.add_image("board", torch.ones(3, 4, 4))
            wandb.log({"direct": wandb.Image(Image.new("RGB", (4, 4)))})

    run = project.fit([], BASE | {"wandb.mode": "offline"}, model=Showing, datamodule=Data)
    run.test(model=Showing, datamodule=Data)
    run.test(model=Showing, datamodule=Data, overrides={"trainer.limit_test_batches": 1})
    keys = [key for row in stored(run)["history"] for key in row if key.endswith("._type")]
    assert sorted(keys) == ["board._type", "direct._type", "ours._type"] and wandb.run is None
    assert [len(list((run.path / place).glob("media/*.png"))) for place in ("", "evaluations/1")] == [3, 3]


@pytest.mark.slow
def test_calls_from_before_the_fit_take_effect_once_it_starts():
    trainer, task, data = project.build("toy.yaml", {"run_dir": "run", "wandb.mode": "offline"})
    assert isinstance(trainer.logger, WandbLogger)
    trainer.logger.watch(task, log_freq=1, log_graph=False)
    trainer.logger.log_hyperparams({"early": 1})
    trainer.fit(task, data)
    found = stored("run")
    assert found["config"]["early"] == 1 and "gradients/" in found["text"]


@pytest.mark.parametrize("others", [[], [{"class_path": "CSVLogger", "init_args": {"save_dir": "csv"}}]])
def test_a_wandb_logger_in_the_config_becomes_the_runs_own(others, caplog):
    arguments = {"project": "cats", "name": "theirs", "offline": True, "log_model": "all", "tags": ["a"], "prefix": "p"}
    stock = {"class_path": "WandbLogger", "init_args": arguments}
    overrides = {"trainer.logger": [stock, *others] if others else stock, "wandb.name": "mine"}
    trainer, _, _ = project.build("toy.yaml", overrides)
    assert [type(logger).__name__ for logger in trainer.loggers] == ["CSVLogger"] * len(others) + ["RunLogger"]
    expected = {"project": "cats", "name": "mine", "mode": "offline", "log_model": True, "tags": ["a"]}
    assert expected.items() <= trainer.find(Record).config["wandb"].items()
    assert "without its prefix, log_model: all" in caplog.text
