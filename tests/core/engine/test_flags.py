"""Every flag of Lightning's Trainer means what it means there, or is refused before training."""

import inspect
import re
import shutil
from pathlib import Path

import lightning
import pytest
import torch

import project
from project.core.settings.compose import ROOT

from tests.helpers import assert_same_run, checkpoint, interrupted_in
from tests.plain import CALM, PLAIN, Simple, stock_fit
from tests.toy import TOY

pytestmark = pytest.mark.filterwarnings("ignore:.*(smaller than the logging|LeafSpec|You requested to overfit)")

# With these, the weights, the steps and the number of validated batches must be stock Lightning's.
AS_STOCK = [
    {"accelerator": "cpu", "strategy": "auto", "devices": 1, "num_nodes": 1, "use_distributed_sampler": False},
    {"precision": "bf16-mixed"},
    {"precision": "64-true"},
    {"fast_dev_run": 2},
    {"max_epochs": 2, "min_epochs": 1},
    {"max_steps": 8, "min_steps": 1},
    {"limit_train_batches": 0.5, "limit_val_batches": 1},
    {"overfit_batches": 2},
    {"val_check_interval": 0.5},
    {"val_check_interval": 3, "check_val_every_n_epoch": None},
    {"check_val_every_n_epoch": 3, "num_sanity_val_steps": 1},
    {"accumulate_grad_batches": 3},
    {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
    {"reload_dataloaders_every_n_epochs": 1},
]
REFUSED = {"barebones": True, "model_registry": "mine"}
BELOW = {
    *("max_time", "log_every_n_steps", "limit_test_batches", "limit_predict_batches", "inference_mode"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary", "enable_autolog_hparams"),
    *("deterministic", "benchmark", "detect_anomaly", "default_root_dir", "sync_batchnorm"),
}
ELSEWHERE = {"callbacks", "logger", "profiler", "plugins"}  # test_stock_parts.py, and tasks/test_base.py


def trainer_keys(flags):
    return {f"trainer.{name}": value for name, value in flags.items()}


def test_every_flag_has_a_test_and_a_row_in_the_docs():
    names = set(inspect.signature(lightning.Trainer).parameters)
    assert {name for flags in AS_STOCK for name in flags} | {*REFUSED, *BELOW, *ELSEWHERE} == names
    table = re.findall(r"^\| (`.*?) \| (\w+)", (ROOT / "docs/reference/lightning.md").read_text(), flags=re.MULTILINE)
    verdicts = {name: verdict for row, verdict in table for name in re.findall(r"`(\w+)`", row)}
    for name in names:
        assert verdicts[name] == ("refused" if name in REFUSED else "works"), name


@pytest.mark.slow
@pytest.mark.parametrize("flags", AS_STOCK, ids=lambda flags: "+".join(flags))
def test_a_flag_means_what_it_means_in_stock_lightning(flags, monkeypatch):
    validated, step = [], Simple.validation_step
    monkeypatch.setattr(
        Simple,
        "validation_step",
        lambda module, batch, batch_idx: validated.append(module.global_step) or step(module, batch, batch_idx),
    )
    stock = stock_fit(**flags)
    theirs, validated[:] = list(validated), []
    run = project.fit([], CALM | trainer_keys(flags))
    torch.testing.assert_close(checkpoint(run)["state_dict"], stock.lightning_module.state_dict(), rtol=0, atol=0)
    assert run.summary["step"] == stock.global_step and validated == theirs != []


@pytest.mark.slow
@pytest.mark.parametrize("flags", [{"val_check_interval": 3}, {"reload_dataloaders_every_n_epochs": 1}], ids=str)
def test_a_task_resumes_exactly_with_a_flag(flags):
    settings = TOY | {"validate_every": None} | trainer_keys(flags)
    with interrupted_in(6):
        project.fit([], settings | {"run_dir": "run"})
    assert_same_run(project.fit([], settings), project.resume("run"))


def test_fast_dev_run_takes_one_step_of_a_task():
    summary = project.fit([], TOY | {"trainer.fast_dev_run": True}).summary
    assert summary["step"] == 1 and "val/loss" in summary["final"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        *[({name: value}, f"trainer.{name} cannot be set: .+") for name, value in REFUSED.items()],
        ({"plugins": ["lightning.pytorch.plugins.TorchCheckpointIO"]}, "atomically"),
        ({"sync_batchnorm": True, "devices": 2}, "needs GPUs"),
    ],
)
def test_a_refusal_says_why(flags, reason):
    with pytest.raises(project.InputError, match=reason):
        project.fit([], PLAIN | trainer_keys(flags))
    assert not Path("runs").exists()


def test_the_minimum_outlasts_a_time_limit():
    run = project.fit([], PLAIN | {"trainer.max_time": {"microseconds": 1}, "trainer.min_steps": 6})
    assert (run.summary["status"], run.summary["step"]) == ("finished", 6)


def test_log_every_n_steps_sets_the_rows():
    assert list(project.fit([], PLAIN | {"trainer.log_every_n_steps": 5}).metrics["step"]) == [4, 5, 8, 10, 12]


def test_the_flags_of_testing_and_predicting():
    flags = {"limit_test_batches": 1, "limit_predict_batches": 2, "inference_mode": False}
    trainer, module, data = project.build([], PLAIN | trainer_keys(flags))
    seen = []
    module.test_step = module.predict_step = lambda batch: seen.append(torch.is_inference_mode_enabled()) or 0
    trainer.test(module, data, verbose=False)
    trainer.predict(module, data.train_dataloader() and data.loader(data.points))
    assert seen == [False] * 3


def test_checkpoints_and_progress_can_be_turned_off_and_the_summary_on(capsys, caplog):
    flags = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": True}
    run = project.fit([], PLAIN | trainer_keys(flags))
    printed = capsys.readouterr().out + caplog.text
    assert not list(run.path.rglob("*.ckpt")) and "steps/s" not in printed and "Trainable params" in printed


@pytest.mark.slow
@pytest.mark.parametrize("wanted", [True, False])
def test_hyperparameters_are_logged_on_request(wanted):
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "csv"}}
    project.fit([], PLAIN | {"trainer.logger": logger, "trainer.enable_autolog_hparams": wanted})
    assert any("dropout" in file.read_text() for file in Path("csv").rglob("hparams.yaml")) == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "is_on"),
    [
        ("deterministic", torch.are_deterministic_algorithms_enabled),
        ("benchmark", lambda: torch.backends.cudnn.benchmark),
        ("detect_anomaly", torch.is_anomaly_enabled),
    ],
)
def test_torchs_switches_are_on_during_a_step(flag, is_on):
    trainer, module, data = project.build([], PLAIN | {f"trainer.{flag}": True, "trainer.max_steps": 1})
    seen = []
    module.head.register_forward_hook(lambda *_: seen.append(is_on()))
    try:
        trainer.fit(module, data)
    finally:
        torch.use_deterministic_algorithms(False)
        torch.backends.cudnn.benchmark = False
    assert seen[0]


def test_default_root_dir_takes_the_place_of_runs():
    assert project.fit([], PLAIN | {"trainer.default_root_dir": "logs"}).path.parent == Path("logs").absolute()


@pytest.mark.slow
def test_a_checkpoint_that_lightning_left_under_slurm_is_not_loaded(monkeypatch, cli):
    other = project.fit([], PLAIN | {"seed_everything": 1, "trainer.max_epochs": 1})
    clean = project.fit([], PLAIN)
    for folder in (Path(), Path("run")):
        folder.mkdir(exist_ok=True)
        shutil.copy(other.checkpoint(), folder / "hpc_ckpt_1.ckpt")
    for name, value in {"NTASKS": 1, "JOB_NAME": "job", "JOB_ID": 7, "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert_same_run(clean, project.fit([], PLAIN | {"run_dir": "run"}))
    assert cli("test", "run") == cli("test", clean.path)
