import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import project

from tests.helpers import checkpoint, flags, small
from tests.made_up import write_images
from tests.tiny_models import MEAN, STD, published, tiny

transformers = pytest.importorskip("transformers")
RECIPES = {"text_classifier": "bert", "image_finetune": "vit", "text_finetune": "gpt"}


def built(recipe, files, **overrides):
    return project.build(recipe, small(recipe, files, **overrides))[1].eval()


@pytest.mark.slow
def test_weights_saved_in_half_precision_train_in_fp32_and_the_header_says_what_is_fresh(files, cli):
    cli("fit", "--config", "text_classifier", *flags(small("text_classifier", files, run_dir="run")))
    assert {tensor.dtype for tensor in checkpoint("run")["state_dict"].values()} == {torch.float32}
    saved = load_file(tiny("bert", files) / "model.safetensors")["pooler.dense.weight"]
    assert torch.equal(built("text_classifier", files).network.model.bert.pooler.dense.weight, saved.float())


@pytest.mark.parametrize("recipe", ["text_classifier", "text_finetune"])
@pytest.mark.parametrize(("dropout", "random"), [(None, True), (0, False), (0.5, True)])
def test_dropout_takes_the_place_of_every_published_rate(recipe, dropout, random, files):
    task, x = built(recipe, files, **{"model.network.dropout": dropout}).train(), torch.tensor([[2, 5, 6, 3]])
    assert task(x).equal(task(x)) != random
    rates = {layer.p for layer in task.modules() if isinstance(layer, torch.nn.Dropout)}
    assert rates == {0.1 if dropout is None else dropout}


def test_padding_changes_nothing(files):
    task = built("text_classifier", files)
    torch.testing.assert_close(
        task(torch.tensor([[2, 5, 3, 0, 0]])), task(torch.tensor([[2, 5, 3]])), atol=1e-8, rtol=1e-4
    )


def test_images_get_the_models_own_size_and_normalisation(files):
    write_images(Path("pets"), ("Cat", "Dog"))
    task = built("image_finetune", files, **{"data.path": "pets"})
    assert (task.info.shape, task.info.mean, task.info.std) == ([3, 16, 16], MEAN, STD)
    pixels = torch.randint(256, (2, 3, 16, 16), dtype=torch.uint8)
    inputs = transformers.ViTImageProcessorPil.from_pretrained(tiny("vit", files))(list(pixels), return_tensors="pt")
    model = transformers.ViTForImageClassification.from_pretrained(tiny("vit", files))
    torch.testing.assert_close(task(pixels), model(**inputs).logits)  # the classes are its own, so the head is kept


def test_as_many_classes_but_other_ones_get_a_fresh_head(files):
    network = built("image_finetune", files).network
    saved = load_file(tiny("vit", files) / "model.safetensors")["classifier.weight"]
    assert "fresh: classifier" in network.notes and not torch.allclose(network.model.classifier.weight, saved)


@pytest.mark.parametrize("override", [{"data.size": 12}, {"data.max_zoom": 1}])
def test_a_vision_transformer_takes_another_size(files, override):
    task = built("image_finetune", files, **override)
    assert task.info.shape == [3, 12, 12] and task(torch.zeros(1, 3, 12, 12)).shape == (1, 2)


def test_greedy_text_is_that_of_transformers(files):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt", files))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("gpt", files))
    settings = {"trainer.max_steps": 30, "model.optimizer.lr": 0.02, "data.seq_len": 32, "validate_every": 30}
    task = project.fit("text_finetune", small("text_finetune", files, **settings)).load()
    model.load_state_dict(task.network.model.state_dict())
    prompt = tokenizer("the cat", return_tensors="pt")
    expected = tokenizer.decode(model.generate(**prompt, max_new_tokens=12, do_sample=False, pad_token_id=0)[0])
    pieces = list(task.generate("the cat", length=len(expected.encode()) - 7, temperature=0))
    assert "the cat" + "".join(pieces) == expected and len(pieces) > 1


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_finished_run_needs_neither_the_hub_nor_the_models_folder(recipe, files, cli):
    shutil.copytree(tiny(RECIPES[recipe], files), "model")
    project.fit(recipe, small(recipe, files, run_dir="run") | {"model.network.pretrained": "./model"})
    shutil.rmtree("model")
    cli("test", "run")
    cli("export", "run", "--format", "safetensors")
    if recipe == "text_finetune":
        assert cli("generate", "run", "--prompt", "café", "--length", 20).startswith("café")
    else:
        cli("predict", "run", "--input", small(recipe, files)["data.path"])


@pytest.mark.parametrize("recipe", ["text_classifier", "bert_throughput"])
def test_weights_under_a_stray_prefix_are_refused(recipe, files, refused):
    shutil.copytree(tiny("bert", files), "model")
    weights = load_file("model/model.safetensors")
    save_file({f"module.{name}": value.clone() for name, value in weights.items()}, "model/other.safetensors")
    Path("model/other.safetensors").replace("model/model.safetensors")
    settings = {key: value for key, value in small(recipe, files).items() if "settings" not in key}
    message = refused("fit", "--config", recipe, *flags(settings | {"model.network.pretrained": "model"}))
    assert "fits only 0 of" in message and "module.embeddings" in message and "prefix" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe, override, message",
    [
        ("image_finetune", {"model.network.pretrained": "./absent"}, "is not a folder"),
        ("image_finetune", {"model.network.settings": {"hidden_dropout": 0}}, "did you mean hidden_dropout_prob"),
        ("text_finetune", {"data.seq_len": 33}, "at most 32 tokens"),
        ("text_finetune", {"model.network.pretrained": "vit"}, "cannot get the tokenizer"),
        ("image_finetune", {"model.network.pretrained": "bert", "data.size": 8}, "cannot get the weights"),
    ],
)
def test_bad_settings_name_their_cause(recipe, override, message, files, refused):
    for name in ("vit", "bert"):
        shutil.copytree(tiny(name, files), name)
    assert message in refused("fit", "--config", recipe, *flags(small(recipe, files) | override))


def test_without_a_network_the_error_says_what_to_fetch(files, refused, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    settings = small("text_classifier", files) | {"model.network.pretrained": "someone/model"}
    message = refused("fit", "--config", "text_classifier", *flags(settings))
    assert "hf download someone/model --local-dir FOLDER" in message and "--model.network.pretrained FOLDER" in message


def test_without_transformers_the_error_gives_the_install_command(files, refused, monkeypatch):
    settings = flags(small("image_finetune", files))
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install -e ".[hf]"' in refused("fit", "--config", "image_finetune", *settings)


def real(recipe, overrides):
    published(project.core.settings.compose.compose(recipe)["model.network.pretrained"])
    return project.build(recipe, overrides | {"trainer.accelerator": "cpu", "trainer.max_epochs": -1})


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.exhaustive
def test_minilm_learns_a_word_in_a_few_steps(files):
    settings = {"data.path": str(files / "reviews.csv"), "data.text": "review", "data.target": "verdict"}
    trainer, task, data = real("text_classifier", settings | {"data.batch_size": 8, "trainer.max_steps": 18})
    trainer.fit(task, data)
    assert trainer.callback_metrics["val/auroc"] == 1


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.exhaustive
def test_dinov2_tells_red_from_blue_in_a_few_steps(files):
    settings = {"data.path": str(files / "images"), "data.batch_size": 8, "trainer.max_steps": 6}
    trainer, task, data = real("image_finetune", settings)
    trainer.fit(task, data)
    assert task.info.mean == [0.485, 0.456, 0.406] and trainer.callback_metrics["val/accuracy"] == 1


@pytest.mark.hub
@pytest.mark.slow
def test_distilgpt2_knows_english_and_takes_a_step():
    Path("text.txt").write_text("The United States of America is a country in North America.\n" * 40)
    settings = {"data.path": "text.txt", "data.batch_size": 1, "data.seq_len": 16, "model.sample_length": 0}
    trainer, task, data = real("text_finetune", settings)
    assert "".join(task.eval().generate("The United States of", 8, temperature=0)) == " America"
    x, y = data.source("train", 1, torch.device("cpu"))[0]
    task.loss(task.train()(x), y).backward()  # a fit would write gigabytes
    assert all(parameter.grad.isfinite().all() for parameter in task.parameters() if parameter.requires_grad)
