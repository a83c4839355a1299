import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.demos.boring_classes import BoringModel
from safetensors.torch import save_file
from torch import nn

import project

from tests.helpers import assert_same_run, checkpoint, flags, interrupted_in, small
from tests.made_up import write_images

pytestmark = pytest.mark.slow

STILL = {"model.optimizer.lr": 0.0, "trainer.max_steps": 1}


def part(weights, prefix):
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def assert_equal(ours, theirs):
    assert len(theirs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("source", ["parent", "parent/checkpoints/best.ckpt", "parent/model.safetensors"])
def test_both_networks_start_from_the_parents_average_and_the_run_records_it(source, cli):
    averaged = part(checkpoint(project.fit("toy.yaml", {"run_dir": "parent"}), "best")["state_dict"], "averaged.")
    cli("export", "parent", "--format", "safetensors")
    printed = cli("fit", "--config", "toy.yaml", *flags(STILL), "--init_from", source, "--run_dir", "child")
    for prefix in ("network.", "averaged."):
        assert_equal(part(checkpoint("child")["state_dict"], prefix), averaged)
    run = project.Run("child")
    file = Path(run.metadata["parent"]["path"])
    assert run.metadata["parent"]["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert "loaded 195 of 195 parameters" in printed and "fresh" not in printed and run.summary["step"] == 1


def test_a_child_resumes_exactly_without_its_parent():
    project.fit("toy.yaml", {"run_dir": "parent"})
    project.fit("toy.yaml", {"init_from": "parent", "run_dir": "whole"})
    with interrupted_in(2):
        project.fit("toy.yaml", {"init_from": "parent", "run_dir": "stopped"})
    shutil.rmtree("parent")
    resumed = project.resume("stopped")
    assert_same_run("whole", resumed)
    assert resumed.metadata["parent"] == project.Run("whole").metadata["parent"] and not resumed.load().training


@pytest.mark.parametrize("classes", [("cat", "dog"), ("cat", "dog", "eel")])
def test_other_classes_get_a_fresh_head_and_keep_the_normalisation(classes, files):
    parent = project.fit("image_folder", small("image_folder", files))
    settings = small("image_folder", files, init_from=str(parent.path))
    _, task, _ = project.build("image_folder", settings | {"data.path": str(write_images(Path("pets"), classes, 9))})
    assert (task.info.classes, task.info.mean) == (list(classes), parent.data["mean"])
    trained, started = dict(parent.load().network.named_parameters()), dict(task.network.named_parameters())
    differ = [name for name in trained if not torch.equal(trained[name], started[name])]
    assert differ and len({name.rpartition(".")[0] for name in differ}) == 1 and differ[-1] == list(trained)[-1]


def test_a_text_with_new_bytes_keeps_the_ids_and_the_logits_of_the_old_ones(files):
    parent = project.fit("text", small("text", files))
    Path("other.txt").write_text("a mat! #1\n" * 99)
    _, task, _ = project.build("text", small("text", files, init_from=str(parent.path)) | {"data.path": "other.txt"})
    known = parent.data["vocabulary"]
    assert task.info.vocabulary == known + list(b"!#1")
    x = torch.arange(8)[None]
    torch.testing.assert_close(task.eval()(x)[..., : len(known)], parent.load()(x))


def test_a_language_model_becomes_a_classifier_with_its_architecture_and_tokenizer(files, cli):
    parent = project.fit("text_finetune", small("text_finetune", files))
    settings = small("text_classifier", files, init_from=str(parent.path), run_dir="child")
    printed = cli("fit", "--config", "text_classifier", *flags(settings))
    assert "tiny_gpt" in printed and "fresh: " in printed and "score" in printed
    assert project.Run("child").data["preprocessing"]["tokenizer"] == parent.data["preprocessing"]["tokenizer"]
    back = project.build("text_finetune", small("text_finetune", files, init_from="child"))[1].network.model
    assert_equal(back.transformer.state_dict(), project.Run("child").load().network.model.transformer.state_dict())


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")
def test_a_plain_module_starts_from_the_average_in_a_checkpoint_of_stock_lightning():
    stock = Trainer(max_steps=5, callbacks=[WeightAveraging()], logger=False, accelerator="cpu", limit_val_batches=0)
    stock.fit(trained := BoringModel())  # which ends by taking on its average
    settings = {"init_from": stock.checkpoint_callback.best_model_path, "trainer.max_steps": 1}
    _, module, _ = project.build([], settings | {"model": f"{BoringModel.__module__}.BoringModel"})
    assert_equal(module.state_dict(), trained.state_dict())


class Late(BoringModel):
    def __init__(self, outputs: int = 2):
        super().__init__()
        self.layer, self.outputs = None, outputs

    def setup(self, stage):
        self.layer = nn.Sequential(nn.Linear(32, 4), nn.Linear(4, self.outputs))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def test_layers_that_are_made_in_setup_are_loaded_too(capsys):
    settings = {"model": f"{__name__}.Late", "trainer.max_steps": 1, "trainer.limit_val_batches": 0}
    project.fit(overrides=settings | {"run_dir": "parent"})
    child = project.fit(overrides=settings | {"init_from": "parent", "seed_everything": 1, "model.outputs": 3})
    assert_equal(*(part(checkpoint(run)["state_dict"], "layer.0.") for run in (child, "parent")))
    assert "fresh: layer.1" in capsys.readouterr().out and child.metadata["parent"]["step"] == 1


def test_weights_that_do_not_fit_are_refused(refused):
    network = project.fit("toy.yaml", {"run_dir": "parent"}).load().network
    save_file({f"module.{name}": value for name, value in network.state_dict().items()}, "prefixed.safetensors")
    Path("broken.safetensors").write_text("no weights")
    for words, message in {
        ("prefixed.safetensors",): "module.0",
        ("parent", "--model.network.width", 17): "fits only 1 of the network's 6",
        ("broken.safetensors",): "cannot read",
        ("absent",): "does not exist",
        ("toy.yaml",): "not a checkpoint",
    }.items():
        assert message in refused("fit", "--config", "toy.yaml", "--init_from", *words)
