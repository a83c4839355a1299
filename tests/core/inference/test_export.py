import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import LightningModule
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import project
from project.core.settings.compose import compose, recipes

from tests import plain
from tests.helpers import checkpoint, flags, run_process, small

pytestmark = pytest.mark.slow

ELSEWHERE = """
import sys
sys.modules["project"] = sys.modules["transformers"] = None  # importing them fails
import numpy as np, onnxruntime, torch
for name in sys.argv[1:]:
    for key, x in np.load(f"{name}.npz").items():
        np.save(f"{name}-{key}-pt2.npy", torch.export.load(f"{name}.pt2").module()(torch.from_numpy(x)).detach())
        np.save(f"{name}-{key}-onnx.npy", onnxruntime.InferenceSession(f"{name}.onnx").run(None, {"x": x})[0])
"""


@pytest.mark.exhaustive
def test_every_network_gives_the_same_outputs_without_this_package(files, cli):
    expected = {}
    networks = {compose(recipe).get("model.network"): recipe for recipe in reversed(recipes()) if recipe != "gan"}
    for recipe in sorted({*networks.values(), "image_finetune", "text_classifier", "text_finetune"}):
        cli("fit", "--config", recipe, *flags(small(recipe, files, run_dir=recipe)), "--model.average.decay", 0.9)
        run = project.Run(recipe)
        for kind in ("pt2", "onnx", "safetensors"):
            cli("export", recipe, "--format", kind, "--output", f"{recipe}.{kind}")
            assert run.data.items() <= json.loads(Path(f"{recipe}.{kind}.json").read_text()).items()
        averaged = {
            k.removeprefix("averaged."): v
            for k, v in checkpoint(run, "best")["state_dict"].items()
            if k.startswith("averaged.")
        }
        saved = load_file(f"{recipe}.safetensors")
        assert len(averaged) - len(saved) == (recipe == "text_finetune")  # tied weights are stored once
        torch.testing.assert_close(saved, {name: averaged[name] for name in saved}, rtol=0, atol=0)
        shapes = {key: (rows, *run.data["shape"]) for key, rows in (("one", 1), ("five", 5))}
        inputs = {
            key: torch.randint(run.data["inputs"], shape) if run.data["tokens"] else torch.randn(shape)
            for key, shape in shapes.items()
        }
        if recipe in ("text_classifier", "text_finetune"):
            inputs["short"] = torch.tensor([[2, 5, 6, 3], [2, 7, 3, 0]])
        np.savez(recipe, **{key: x.numpy() for key, x in inputs.items()})
        task = run.load()
        expected[recipe] = {key: task(x).detach().numpy() for key, x in inputs.items()}
    done = run_process(sys.executable, "-c", ELSEWHERE, *expected)
    assert done.returncode == 0, done.stderr
    for recipe, outputs in expected.items():
        for key, output in outputs.items():
            for kind in ("pt2", "onnx"):
                np.testing.assert_allclose(
                    np.load(f"{recipe}-{key}-{kind}.npy"), output, atol=1e-4, err_msg=f"{recipe} {kind}"
                )


def exported(recipe, settings, cli):
    """The run, its exported model and that model's JSON."""
    run = project.fit(recipe, settings)
    cli("export", run.path, "--output", "model.pt2")
    return run, torch.export.load("model.pt2").module(), json.loads(Path("model.pt2.json").read_text())


def test_the_json_says_all_that_is_done_to_an_image(files, cli):
    run, model, about = exported("image_folder", small("image_folder", files), cli)
    steps, pixels = about["image"], np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("wide.png")
    assert steps["crop"] == {"place": "centre", "width_over_height": 1}
    size, resample = (steps["resize"]["width"], steps["resize"]["height"]), steps["resize"]["filter"].upper()
    image = Image.open("wide.png").convert(steps["mode"]).resize(size, Image.Resampling[resample], (10, 0, 40, 30))
    x = (np.asarray(image) / steps["divide_by"] - steps["mean"]) / steps["std"]
    probabilities = model(torch.tensor(x).float().permute(2, 0, 1)[None]).softmax(1)[0]
    predicted = run.predict("wide.png").iloc[0]
    assert predicted["probability"] == pytest.approx(probabilities[about["classes"].index(predicted["class"])].item())


def test_the_json_has_the_tokenizer_of_a_text_classifier(files, cli):
    settings = small("text_classifier", files) | {"model.optimizer.lr": 0.1}
    run, model, about = exported("text_classifier", settings, cli)
    texts, stored = ["a good café", "the cat " * 99], about["preprocessing"]
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_str(stored["tokenizer"])
    tokenizer.enable_truncation(stored["seq_len"])
    tokenizer.enable_padding(pad_id=stored["pad"])
    probabilities = model(torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(texts)])).softmax(1)
    expected = run.predict(pd.DataFrame({"review": texts}))["probability"]
    np.testing.assert_allclose(probabilities.amax(1).detach(), expected, atol=1e-6)


class OwnArguments(nn.Linear):
    """Takes neither `input_ids` alone nor `pixel_values`, and gives no logits."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__(1, 1)

    def forward(self, input_ids, labels):
        return SimpleNamespace(loss=super().forward(input_ids[:, :1].float()).mean())


def test_a_model_with_its_own_loss_and_arguments_is_told_what_to_write(files, cli, refused):
    settings = {key: value for key, value in small("bert_throughput", files).items() if "network" not in key}
    project.fit("bert_throughput", settings | {"model.network": f"{__name__}.OwnArguments", "run_dir": "run"})
    message = refused("export", "run")
    assert "labels" in message and "example_input_array" in message and not list(Path("run").glob("*pt2*"))
    cli("export", "run", "--format", "safetensors")
    assert load_file("run/model.safetensors").keys() == {"weight", "bias"}


PLAIN = {"data": "tests.plain.Data", "trainer.max_steps": 2, "trainer.accelerator": "cpu", "run_dir": "run"}


class TwoInputs(plain.Model):
    def __init__(self, scheduler: str = "none"):
        super().__init__(scheduler=scheduler)
        self.example_input_array = {"x": torch.zeros(1, 6), "shift": torch.zeros(1, 3)}

    def forward(self, x, shift=0):
        return super().forward(x) + shift


def test_a_plain_module_is_traced_on_its_example_for_any_batch_size(cli):
    module = project.fit(overrides=PLAIN | {"model": f"{__name__}.TwoInputs"}).load()
    for kind in ("pt2", "onnx", "safetensors"):
        cli("export", "run", "--format", kind)
    inputs = {"x": torch.randn(5, 6), "shift": torch.randn(5, 3)}
    expected = module(**inputs).detach()
    torch.testing.assert_close(torch.export.load("run/model.pt2").module()(**inputs), expected)
    session = pytest.importorskip("onnxruntime").InferenceSession("run/model.onnx")
    np.testing.assert_allclose(session.run(None, {k: x.numpy() for k, x in inputs.items()})[0], expected, atol=1e-5)
    torch.testing.assert_close(load_file("run/model.safetensors"), module.state_dict())
    about = json.loads(Path("run/model.pt2.json").read_text())
    assert [each["shape"][1:] for each in about["example"]] == [[6], [3]] and "TwoInputs" in str(about["model"])


class NoForward(plain.Model):
    forward = LightningModule.forward

    def training_step(self, batch):
        return self.backbone(batch[0]).mean()

    def on_train_epoch_end(self):
        pass


class Branching(TwoInputs):
    def forward(self, x, shift=0):
        return super().forward(x if x.sum() > 0 else -x, shift)


class InSetup(TwoInputs):
    def setup(self, stage):
        self.head = nn.Sequential(self.head)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("tests.plain.Model", "set self.example_input_array"),
        (f"{__name__}.NoForward", "has no `forward`; write one"),
        (f"{__name__}.Branching", "not branch on their values"),
        (f"{__name__}.InSetup", "make them in `configure_model`"),
    ],
)
def test_a_plain_module_that_cannot_be_exported_is_told_what_to_write(model, advice, refused):
    project.fit(overrides=PLAIN | {"model": model, "trainer.limit_val_batches": 0})
    assert advice in refused("export", "run") and not list(Path("run").glob("*pt2*"))


def test_a_model_that_was_given_in_python_is_sent_back_there(refused):
    project.fit(overrides=PLAIN, model=TwoInputs())
    assert "run').load(model=...)" in refused("export", "run")


class Counting(TwoInputs):
    def forward(self, x, shift=0):
        return super().forward(x, shift).view(len(x), -1) + torch.randn(len(x), 1) * 0


class Sampling(TwoInputs):
    def forward(self, x, shift=0):
        return super().forward(x + torch.randn_like(x), shift)


@pytest.mark.parametrize("model", [Counting, Sampling])
def test_a_forward_that_counts_its_rows_or_draws_noise_takes_any_batch_size(model, cli):
    module = project.fit(overrides=PLAIN | {"model": f"{__name__}.{model.__name__}"}).load()
    cli("export", "run")
    inputs = {"x": torch.randn(7, 6), "shift": torch.randn(7, 3)}
    outputs = []
    for forward in (module, torch.export.load("run/model.pt2").module()):
        torch.manual_seed(0)
        outputs.append(forward(**inputs))
    torch.testing.assert_close(*outputs)


class BySize(TwoInputs):
    def forward(self, x, shift=0):
        return super().forward(x, shift) * (2 if len(x) > 2 else 1)


class WhileExported(TwoInputs):
    def forward(self, x, shift=0):
        return super().forward(x * 2 if torch.compiler.is_exporting() else x, shift)


@pytest.mark.parametrize(("model", "message"), [(BySize, "every batch size alike"), (WhileExported, "other outputs")])
def test_an_export_that_differs_from_the_model_is_not_kept(model, message, refused):
    project.fit(overrides=PLAIN | {"model": f"{__name__}.{model.__name__}"})
    assert message in refused("export", "run", "--output", "out/model.pt2") and not list(Path("out").iterdir())


def test_large_onnx_weights_lie_beside_the_file_under_its_name(cli, monkeypatch):
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 0)
    module = project.fit(overrides=PLAIN | {"model": f"{__name__}.Wide"}).load()
    assert "out/large.onnx.data" in cli("export", "run", "--output", "out/large.onnx")
    assert sorted(file.name for file in Path("out").iterdir()) == ["large.onnx", "large.onnx.data", "large.onnx.json"]
    assert Path("out/large.onnx.data").stat().st_size
    session, x = (
        pytest.importorskip("onnxruntime").InferenceSession(Path("out").rename("moved") / "large.onnx"),
        torch.randn(5, 6),
    )
    np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], module(x).detach(), atol=1e-5)


class Wide(plain.Model):
    def __init__(self):
        super().__init__()
        self.more, self.example_input_array = nn.Sequential(nn.Linear(3, 999), nn.Linear(999, 3)), torch.zeros(1, 6)

    def forward(self, x):
        return self.more(super().forward(x)).view(len(x), 3)


def test_only_a_published_model_has_the_hf_format(refused):
    project.fit(overrides=PLAIN | {"model": f"{__name__}.TwoInputs"})
    assert "use --format pt2" in refused("export", "run", "--format", "hf") and not Path("run/model.hf").exists()
