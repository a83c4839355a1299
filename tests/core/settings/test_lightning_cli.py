"""A config that stock LightningCLI has printed runs unchanged, and gives the weights that LightningCLI gets from it."""

import shlex
import sys
from pathlib import Path
from unittest import mock

import pandas
import pytest
import torch
from lightning.pytorch.cli import LightningCLI

import project

from tests.helpers import checkpoint, interrupted_in

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:.*(configure_optimizers|LeafSpec|is not empty)"
)

COMMON = """--model tests.plain.Model --model.dropout 0 --data tests.plain.Data --data.noisy false --seed_everything 3
--trainer.accelerator cpu --trainer.max_epochs 4 --trainer.log_every_n_steps 2 --trainer.logger CSVLogger
--trainer.logger.save_dir logs --trainer.callbacks+ LearningRateMonitor --trainer.callbacks+ EarlyStopping
--trainer.callbacks.monitor val_loss --trainer.callbacks.patience 9 --trainer.callbacks+ ModelCheckpoint
--trainer.callbacks.dirpath kept --trainer.callbacks.filename '{epoch}' --trainer.callbacks.save_top_k -1"""
OPTIMIZERS = {
    "own": "--model.scheduler epoch --trainer.accumulate_grad_batches 2 --trainer.gradient_clip_val 0.5",
    "given": "--optimizer AdamW --optimizer.lr 3e-2 --lr_scheduler CosineAnnealingLR --lr_scheduler.T_max 4",
    "plateau": """--optimizer SGD --optimizer.lr 0.1 --optimizer.momentum 0.9 --lr_scheduler ReduceLROnPlateau
    --lr_scheduler.monitor val_loss --lr_scheduler.patience 0 --lr_scheduler.threshold 0.9""",
}


def stock(*words):
    with mock.patch.object(sys, "argv", ["main.py"]):
        return LightningCLI(args=["fit", *words], save_config_callback=None)


def print_config(line, capsys):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="0"):
        stock(*shlex.split(line), "--print_config")
    Path("printed.yaml").write_text(capsys.readouterr().out)


def assert_same_weights(run, theirs):
    torch.testing.assert_close(checkpoint(run)["state_dict"], theirs.model.state_dict(), rtol=0, atol=0)
    assert project.Run(run).summary["step"] == theirs.trainer.global_step


@pytest.mark.slow
@pytest.mark.parametrize("case", OPTIMIZERS)
def test_it_gives_the_same_weights_logs_and_checkpoints_also_across_a_resume(case, cli, capsys):
    print_config(f"{COMMON} {OPTIMIZERS[case]}", capsys)
    theirs = stock("--config", "printed.yaml")
    kept = {file.name for file in Path("kept").rename("theirs").iterdir()}
    cli("fit", "--config", "printed.yaml", "--run_dir", "run")
    assert_same_weights("run", theirs)
    assert {file.name for file in Path("kept").rename("ours").iterdir()} == kept and len(kept) == 4
    logs = [pandas.read_csv(f"logs/lightning_logs/version_{number}/metrics.csv") for number in (0, 1)]
    for name in logs[0].columns.drop(["step", "epoch"]):
        assert list(logs[1][name].dropna()) == pytest.approx(list(logs[0][name].dropna()), rel=1e-6), name

    with interrupted_in(3):
        project.fit("printed.yaml", {"run_dir": "stopped"})
    cli("resume", "stopped")
    assert_same_weights("stopped", theirs)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["given", "plateau"])
def test_ckpt_path_goes_on_from_a_checkpoint_of_stock_lightning(case, cli, capsys):
    stock(*shlex.split(f"{COMMON} {OPTIMIZERS[case]} --trainer.max_epochs 2"))
    print_config(f"{COMMON} {OPTIMIZERS[case]} --ckpt_path kept/epoch=1.ckpt", capsys)
    theirs = stock("--config", "printed.yaml")
    cli("fit", "--config", "printed.yaml", "--run_dir", "run")
    assert_same_weights("run", theirs)
    tested = cli("test", "--config", "printed.yaml", "--ckpt_path", "kept/epoch=1.ckpt")
    assert "test_loss" in tested
