"""`trainer.precision: auto`. The CPU's capabilities are stood in for, so every machine tests both kinds."""

import pytest
import torch

import project
from project import optim
from project.cli import main

from tests.helpers import assert_same_run, flags, interrupted_in, small

pytestmark = pytest.mark.slow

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
