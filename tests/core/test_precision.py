"""`trainer.precision`. The CPU's capabilities and a GPU are stood in for, so every machine tests all kinds."""

import json
from pathlib import Path

import pytest
import torch
from lightning import LightningModule
from torch import nn
from torch.utils.data import DataLoader

import project
from project import optim
from project.cli import main

from tests.devices import pretend
from tests.helpers import assert_same_run, flags, interrupted_in, small

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")]

AUTO = {"trainer.precision": "auto"}
computes_bf16 = pytest.mark.skipif(
    not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="oneDNN cannot even emulate bf16 on this CPU"
)


@pytest.fixture
def cpu_with(monkeypatch):
    others = {name: value for name, value in torch.cpu.get_capabilities().items() if "bf16" not in name}
    return lambda *names: monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: others | dict.fromkeys(names, True)
    )


@pytest.mark.parametrize(
    ("capability", "chosen"), [("avx512_bf16", "bf16-mixed"), ("amx_bf16", "bf16-mixed"), ("avx512_f", "32-true")]
)
def test_the_run_stores_what_was_chosen_and_equals_one_that_asked_for_it(capability, chosen, cpu_with):
    cpu_with(capability)
    run = project.fit("toy.yaml", AUTO)
    assert run.config["trainer"]["precision"] == run.metadata["precision"] == chosen
    assert_same_run(run, project.fit("toy.yaml", {"trainer.precision": chosen}))


@pytest.mark.parametrize(("first", "then"), [("amx_bf16", "avx2"), ("avx2", "amx_bf16"), ("amx_bf16", "amx_bf16")])
@pytest.mark.parametrize("requeued", [False, True])
def test_a_resume_keeps_it_and_says_if_the_new_machine_is_slow_at_it(first, then, requeued, cpu_with, capsys):
    cpu_with(first)
    whole = project.fit("toy.yaml", AUTO)
    with interrupted_in(3):
        project.fit("toy.yaml", AUTO | {"run_dir": "run"})
    cpu_with(then)
    again = ["fit", "--config", "toy.yaml", *flags(AUTO), "--run_dir", "run", "--resume"]
    assert main(again if requeued else ["resume", "run"]) == 0
    assert ("is slow; to change that, add --trainer.precision 32-true" in capsys.readouterr().err) == (then == "avx2")
    assert_same_run(whole, "run")


@pytest.mark.parametrize(
    ("capability", "precision", "dtype"),
    [
        pytest.param("avx512_bf16", "auto", torch.bfloat16, marks=computes_bf16),
        ("avx512_bf16", "32-true", torch.float32),
        ("avx2", "bf16-mixed", torch.float32),
    ],
)
def test_an_lstm_and_muon_use_bf16_only_where_asked_and_fast(
    capability, precision, dtype, cpu_with, files, monkeypatch
):
    cpu_with(capability)
    seen, orthogonalise = {"lstm": set(), "muon": set()}, optim.orthogonalise

    def noting(*args):
        seen["muon"].add((update := orthogonalise(*args)).dtype)
        return update

    monkeypatch.setattr(optim, "orthogonalise", noting)
    settings = small("text_lstm", files) | {"trainer.precision": precision, "model.sample_length": 0}
    trainer, task, data = project.build("text_lstm", settings)
    task.network.layers[-1].register_forward_hook(lambda layer, inputs, output: seen["lstm"].add(output[0].dtype))
    trainer.fit(task, data)
    assert seen == {"lstm": {dtype}, "muon": {dtype}}


@computes_bf16
def test_an_lstm_in_bf16_resumes_exactly_and_stays_near_fp32(cpu_with, files):
    cpu_with("avx512_bf16")
    settings = small("text_lstm", files)
    whole, precise = project.fit("text_lstm", settings | AUTO), project.fit("text_lstm", settings)
    with interrupted_in(3):
        project.fit("text_lstm", settings | AUTO | {"run_dir": "run"})
    assert_same_run(whole, project.resume("run"))
    assert whole.summary["final"]["val/loss"] == pytest.approx(precise.summary["final"]["val/loss"], rel=0.01)


class Plain(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)

    def training_step(self, x):
        return nn.BCELoss()(self.layer(x).sigmoid(), x[:, :1])

    def train_dataloader(self):
        return DataLoader(torch.ones(4, 2))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize(
    ("kind", "bf16", "asked", "expected"),
    [
        ("cuda", True, None, "32-true"),
        ("mps", True, None, "32-true"),
        ("cuda", True, "auto", "bf16-mixed"),
        ("cuda", False, "auto", "16-mixed"),
        ("mps", True, "auto", "32-true"),
    ],
)
def test_a_gpu_computes_in_fp32_unless_asked_and_choosing_leaves_cuda_unstarted(kind, bf16, asked, expected):
    with pretend(kind, bf16):
        trainer = project.build([], {"model": f"{__name__}.Plain", "trainer.precision": asked})[0]
        assert (trainer.strategy.root_device.type, trainer.precision) == (kind, expected)
        assert kind == "mps" or not torch.cuda.get_device_properties.called  # in this process, which may yet fork


@pytest.mark.parametrize("overlay", ["gpu", "debug"])
def test_the_overlays_suit_a_plain_module_and_still_reach_the_shipped_data(overlay):
    here = {"trainer.accelerator": "cpu", "trainer.precision": None, "trainer.max_steps": 2, "compile": False}
    assert project.fit(overlay, here, model=Plain()).summary["status"] == "finished"
    assert project.build(["gan", overlay], here)[2].batch_size == (2 if overlay == "debug" else 64)
    data = project.build(["toy.yaml", overlay], here)[2]
    assert (data.on_device, data.batch_size) == ((True, 8) if overlay == "gpu" else (False, 2))
    assert project.build(["toy.yaml", overlay], here | {"data.batch_size": 3})[2].batch_size == 3


def as_an_earlier_release_on_a_gpu(run, precision):
    file = Path(run, "metadata.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 1, "precision": precision}))


def test_a_stored_run_keeps_the_mixed_precision_that_was_its_gpus_default():
    with interrupted_in(3):
        project.fit("toy.yaml", {"run_dir": "run"})
    as_an_earlier_release_on_a_gpu("run", "bf16-mixed")
    assert main(["fit", "--config", "toy.yaml", "--run_dir", "run", "--resume"]) == 0
    run = project.Run("run")
    assert run.metadata["resumes"][-1]["precision"] == run.config["trainer"]["precision"] == "bf16-mixed"


def test_a_run_in_fp16_is_evaluated_in_fp32_on_a_cpu(cli):
    run = project.fit("toy.yaml")
    expected = cli("test", run.path)
    as_an_earlier_release_on_a_gpu(run.path, "16-mixed")
    assert cli("test", run.path) == expected
