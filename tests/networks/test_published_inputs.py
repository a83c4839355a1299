"""A published model gets what transformers would give it, which is the reference of every test here."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import project
from project.core.batch import Batch

from tests.helpers import flags, small
from tests.tiny_models import SIZES, tiny, write_byte_pairs

transformers = pytest.importorskip("transformers")
PETS = {"id2label": {0: "cat", 1: "dog"}}
VERDICTS = {"id2label": {0: "bad", 1: "good"}}
TEXTS = ["the cat", "a good cat sat on the mat, and the bad cat sat on a cafe " * 2 + "mat", "the <|endoftext|> mat"]
SQUARE = {"height": 16, "width": 16}
LOUD = {"initializer_range": 0.5}  # so that another input gives a clearly different output
PROCESSORS = {
    "ViT": {"size": SQUARE},  # squashes
    "Bit": {"size": {"shortest_edge": 20}, "crop_size": SQUARE},  # DINOv2's
    "ConvNext": {"size": {"shortest_edge": 16}, "crop_pct": 0.875},  # ResNet's
    "MobileViT": {"size": {"shortest_edge": 18}, "crop_size": SQUARE},  # BGR, and not normalised
    "EfficientNet": {"size": SQUARE, "rescale_offset": True},  # normalises twice
    "Siglip": {"size": SQUARE},
}


def save(auto, kind, **settings):
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{auto}").from_config(
        transformers.AutoConfig.for_model(kind, **settings)
    )
    model.save_pretrained("model")
    return model.eval()


def settings_for(recipe, files, **overrides):
    """One step that changes nothing, so that the run is the published model."""
    still = {"trainer.max_steps": 1, "model.optimizer.lr": 0.0, "model.freeze": None, "run_dir": "run"}
    return small(recipe, files) | still | {"model.network.pretrained": "./model"} | overrides


def photos():
    rng = np.random.default_rng(0)
    for name in ("cat", "dog"):
        Path("pets", name).mkdir(parents=True)
        for number in range(4):
            pixels = rng.integers(256, size=(*rng.integers(9, 50, 2), 3), dtype=np.uint8)
            Image.fromarray(pixels // np.uint8([1, 2, 4])).save(f"pets/{name}/{number}.png")
    return sorted(Path("pets").glob("*/*"))


def save_image_model(kind):
    shape = SIZES | LOUD | {"image_size": 16, "patch_size": 4}
    getattr(transformers, f"{kind}ImageProcessorPil")(**PROCESSORS[kind]).save_pretrained("model")
    if kind == "Siglip":
        return save("ImageClassification", "siglip", vision_config=shape, **PETS)
    return save("ImageClassification", "vit", **shape, **PETS)


def scores(pipeline, inputs, **options):
    return [max(answer, key=lambda one: one["score"]) for answer in pipeline(inputs, top_k=2, **options)]


def assert_same_answers(frame, answers):
    assert frame.iloc[:, -2].tolist() == [answer["label"] for answer in answers]
    assert frame["probability"].tolist() == pytest.approx([answer["score"] for answer in answers], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", PROCESSORS)
def test_images_are_what_the_models_processor_makes_of_them(kind, files):
    model, paths = save_image_model(kind), photos()
    processor = transformers.AutoImageProcessor.from_pretrained("model", backend="pil")
    wanted = model(**processor([Image.open(path) for path in paths], return_tensors="pt")).logits
    _, task, data = project.build("image_finetune", settings_for("image_finetune", files, **{"data.path": "pets"}))
    cached = torch.tensor(np.array(data.splits["train"].x))
    torch.testing.assert_close(task.eval()(cached), wanted, atol=1e-3, rtol=0)
    assert torch.equal(torch.cat([x for x, _ in data.read_input(Path("pets"), data.info)]), cached)


def test_grey_images_get_the_normalisation_of_each_colour(files):
    model = save_image_model("Bit")
    settings = {"data": "project.data.idx.IDX", "data.path": str(files / "idx")}
    settings = {
        key: value for key, value in settings_for("image_finetune", files).items() if key[:5] != "data."
    } | settings
    _, task, data = project.build("image_finetune", settings)
    x, seen = data.splits["train"].gather(torch.arange(2))[0], []
    task.network.model.register_forward_pre_hook(
        lambda _, __, given: seen.append(given["pixel_values"]), with_kwargs=True
    )
    task(x)
    processor = transformers.AutoImageProcessor.from_pretrained("model", backend="pil")
    images = [Image.fromarray(image[0].numpy()) for image in x]
    wanted = processor(images, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(seen[0].to(model.dtype), wanted, atol=1e-4, rtol=0)


def test_a_processor_that_cannot_be_taken_apart_is_refused(files, refused):
    save_image_model("ViT")
    transformers.Siglip2ImageProcessorPil().save_pretrained("model")
    message = refused("fit", "--config", "image_finetune", *flags(settings_for("image_finetune", files)))
    assert "cannot give this model the inputs of its Siglip2ImageProcessor" in message


def test_a_published_model_takes_no_kernels_from_the_hub(files, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    save_image_model("ViT")
    _, task, _ = project.build("image_finetune", settings_for("image_finetune", files))
    assert not task.network.model.use_kernels


TEXT_MODELS = {
    "bert": SIZES,
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2},
    "xlnet": {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16},  # classifies by the last position
}


@pytest.mark.slow
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", TEXT_MODELS)
def test_each_text_of_a_batch_gets_the_output_that_it_has_alone(kind, side, files):
    size = write_byte_pairs("model", start=True, truncation_side=side, padding_side=side)
    model = save("SequenceClassification", kind, vocab_size=size, pad_token_id=0, **TEXT_MODELS[kind] | LOUD | VERDICTS)
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    alone = [tokenizer(text, truncation=True, max_length=12, return_tensors="pt") for text in TEXTS]
    _, task, data = project.build("text_classifier", settings_for("text_classifier", files, **{"data.seq_len": 12}))
    ((x, _),) = data.read_input(pd.DataFrame({"review": TEXTS}), data.info)
    torch.testing.assert_close(task.eval()(x), torch.cat([model(**one).logits for one in alone]), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_start_token_begins_every_window(files):
    size = write_byte_pairs("model", start=True)
    model = save("CausalLM", "llama", vocab_size=size, eos_token_id=None, **SIZES | LOUD)
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    _, task, _ = project.build("text_finetune", settings_for("text_finetune", files, **{"data.seq_len": 16}))
    for prompt in ("the cat", ""):
        tokens = tokenizer(prompt, return_tensors="pt").input_ids
        drawn = model.generate(tokens, max_new_tokens=8, do_sample=False)[0, tokens.size(1) :].tolist()
        wanted = b"".join(task.detokenizer.bytes[token] for token in drawn)
        text = "".join(task.eval().generate(prompt, len(wanted), temperature=0))
        assert text.rstrip("\ufffd") == wanted.decode(errors="replace").rstrip("\ufffd")
    tokens = tokenizer("the cat sat on the mat", return_tensors="pt").input_ids
    batch = Batch(tokens[:, :-1].index_fill(1, torch.tensor(0), 7), tokens[:, 1:], slice(0, 1), 1, 0)
    torch.testing.assert_close(task.loss(task.run(task.network, batch), batch.y), model(tokens, labels=tokens).loss)
    firsts = []

    def note(_, __, given):
        if not given[task.network.cache_argument].get_seq_length():
            firsts.append(given["input_ids"][0, 0].item())

    task.network.model.register_forward_pre_hook(note, with_kwargs=True)
    "".join(task.generate("the cat " * 20, 200, seed=0))
    assert len(firsts) > 2 and set(firsts) == {0}


@pytest.mark.slow
def test_a_model_that_sees_its_targets_is_refused(files, refused):
    save("MaskedLM", "roberta", vocab_size=write_byte_pairs("model"), **SIZES)
    assert "is not causal" in refused("fit", "--config", "text_finetune", *flags(settings_for("text_finetune", files)))
    assert not Path("run").exists()
    project.fit(
        "text_finetune", settings_for("text_finetune", files, **{"model.network.settings": {"is_decoder": True}})
    )


@pytest.mark.slow
def test_a_config_with_an_infinity_opens_again(files, cli):
    shape = dict(hidden_size=16, num_heads=2, head_dim=16, n_groups=1, state_size=4, num_hidden_layers=1, chunk_size=8)
    model = save("CausalLM", "mamba2", vocab_size=write_byte_pairs("model"), **shape)
    project.fit("text_finetune", settings_for("text_finetune", files))
    shutil.rmtree("model")
    x = torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(project.Run("run").load()(x), model(x).logits)


@pytest.mark.slow
def test_a_model_with_its_own_loss_opens_without_its_folder(files, cli):
    shutil.copytree(tiny("bert", files), "model")
    settings = {key: value for key, value in small("bert_throughput", files).items() if "settings" not in key}
    settings |= {"model.network.pretrained": "./model", "data.vocabulary": 14, "run_dir": "run"}
    run = project.fit("bert_throughput", settings)
    shutil.rmtree("model")
    cli("test", "run")
    cli("export", "run", "--format", "hf", "--output", "out")
    x, again = torch.tensor([[5, 6, 7]]), transformers.AutoModelForSequenceClassification.from_pretrained("out")
    torch.testing.assert_close(again(x).logits, run.load()(x))


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "name"), [("text_classifier", "bert"), ("image_finetune", "vit")])
def test_a_cached_model_asks_the_hub_nothing_and_its_commit_is_recorded(recipe, name, files, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--someone--model", "0123456789" * 4
    shutil.copytree(tiny(name, files), repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", None)
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT_FACTORY", lambda: pytest.fail("it asks the hub"))
    project.fit(recipe, settings_for(recipe, files) | {"model.network.pretrained": "someone/model"})
    assert json.loads(Path("run/data.json").read_text())["architecture"]["commit"] == commit


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("Bit", 12), ("MobileViT", None)])
def test_a_pipeline_on_an_exported_folder_classifies_images_as_the_run_does(kind, size, files, cli):
    save_image_model(kind)
    paths = photos()
    changes = {"data.path": "pets", "data.size": size, "model.optimizer.lr": 0.01, "trainer.max_steps": 3}
    run = project.fit("image_finetune", settings_for("image_finetune", files, **changes))
    shutil.rmtree("model")
    cli("export", "run", "--format", "hf", "--output", "out")
    pipeline = transformers.pipeline("image-classification", "out")
    assert_same_answers(run.predict("pets"), scores(pipeline, list(map(str, paths))))


@pytest.mark.slow
def test_a_pipeline_on_an_exported_folder_classifies_texts_as_the_run_does(files, cli):
    size = write_byte_pairs("model", start=True, truncation_side="left")
    save("SequenceClassification", "bert", vocab_size=size, problem_type="multi_label_classification", **SIZES | LOUD)
    run = project.fit("text_classifier", settings_for("text_classifier", files, **{"data.seq_len": 12}))
    shutil.rmtree("model")
    cli("export", "run", "--format", "hf")
    answers = scores(transformers.pipeline("text-classification", "run/model.hf"), TEXTS, truncation=True)
    assert_same_answers(run.predict(pd.DataFrame({"review": TEXTS})), answers)


@pytest.mark.slow
def test_an_exported_regressor_answers_in_the_targets_unit(files, cli):
    pd.DataFrame({"review": TEXTS * 10, "verdict": np.arange(30) * 100.5}).to_csv("prices.csv", index=False)
    changes = {"data.labels": False, "data.path": "prices.csv"}
    recipe = Path(project.__file__).parents[1] / "configs/text_classifier.yaml"
    Path("prices.yaml").write_text(recipe.read_text().replace("classifier.Classifier", "regressor.Regressor"))
    run = project.fit("prices.yaml", small("text_classifier", files, run_dir="run") | changes)
    cli("export", "run", "--format", "hf", "--output", "out")
    answers = transformers.pipeline("text-classification", "out")(TEXTS, truncation=True)
    wanted = run.predict(pd.DataFrame({"review": TEXTS})).iloc[:, -1].tolist()
    assert [answer["score"] for answer in answers] == pytest.approx(wanted, rel=1e-5) and min(wanted) > 100


@pytest.mark.slow
def test_a_pipeline_on_an_exported_folder_writes_the_runs_text(files, cli):
    changes = {"trainer.max_steps": 20, "model.optimizer.lr": 0.02, "data.seq_len": 32, "validate_every": 20}
    task = project.fit("text_finetune", small("text_finetune", files, run_dir="run", **changes)).load()
    cli("export", "run", "--format", "hf", "--output", "out")
    (answer,) = transformers.pipeline("text-generation", "out")("the cat", max_new_tokens=8, do_sample=False)
    text = answer["generated_text"].removeprefix("the cat")
    assert "".join(task.generate("the cat", len(text.encode()), temperature=0)) == text != ""
