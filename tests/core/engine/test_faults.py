import errno
import os
import resource
import shlex
import signal
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback

import project
from project.core.engine import checkpoints
from project.tasks.classifier import Classifier

from tests.helpers import CLI, assert_same_run, checkpoint, crashing_in, during_step, interrupted_in, run_process

FAULTY = ["--config", "toy.yaml", "--run_dir", "run", "--trainer.callbacks", "[tests.toy.Fault]"]


@pytest.mark.slow
@pytest.mark.parametrize("signum", [signal.SIGINT, pytest.param(signal.SIGHUP, marks=pytest.mark.exhaustive)])
def test_a_signal_to_all_processes_finishes_the_step_and_saves(signum):
    workers = ["--data.num_workers=1", "--data.persistent_workers=true"]
    stopped = run_process(*CLI, "fit", *FAULTY, *workers, FAULT=f"group 3 {signum}")
    assert (stopped.returncode, stopped.stderr) == (128 + signum, "")
    assert "python -m project.cli resume run" in stopped.stdout
    assert checkpoint("run")["global_step"] == 3
    assert_same_run(project.fit("toy.yaml"), project.resume("run"))


@pytest.mark.slow
@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP])
def test_each_signal_finishes_the_step_and_saves(signum, cli):
    with during_step(3, lambda: signal.raise_signal(signum)):
        cli("fit", "--config=toy.yaml", "--run_dir=run", status=128 + signum)
    assert checkpoint("run")["global_step"] == 3


@pytest.mark.slow
def test_a_reader_that_goes_away_stops_the_run_and_it_is_saved():
    fit = shlex.join([*CLI, "fit", "--config=toy.yaml", "--run_dir=run", "--trainer.max_steps=100000"])
    assert run_process("bash", "-c", f"{fit} | head -1").stderr == ""
    summary = project.Run("run").summary
    assert summary["status"] == "interrupted" and checkpoint("run")["global_step"] == summary["step"] > 0


def test_a_batch_beyond_the_memory_is_a_clear_error(cli, monkeypatch):
    monkeypatch.setattr(Classifier, "loss", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "lower the batch size" in cli("fit", "--config=toy.yaml", status=2)


@pytest.mark.slow
def test_a_second_ctrl_c_exits_without_finishing_the_step():
    stopped = run_process(*CLI, "fit", *FAULTY, "--checkpoint_every=2", FAULT="0 3 2 2")
    assert (stopped.returncode, stopped.stderr) == (130, "")
    assert checkpoint("run")["global_step"] == 2


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_save_leaves_the_previous_checkpoint():
    script = """
import os, pathlib, torch
import project
def half(value, file, save=torch.save):
    save(value, file)
    if hasattr(file, "name") and pathlib.Path(file.name).with_name("last.ckpt").exists():
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), 9)
torch.save = half
project.fit("toy.yaml", {"run_dir": "run", "checkpoint_every": 2})
"""
    assert run_process(sys.executable, "-c", script).returncode == -9
    assert checkpoint("run")["global_step"] == 2
    assert_same_run(project.fit("toy.yaml"), project.resume("run"))


def test_an_interrupt_in_python_leaves_the_handlers_as_they_were():
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with interrupted_in(2):
        project.fit("toy.yaml")
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def test_by_default_the_clock_brings_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS", 0)
    with crashing_in(4):
        project.fit("toy.yaml", {"run_dir": "run"})
    assert checkpoint("run")["global_step"] == 3


def test_a_loss_that_is_not_finite_names_its_step_and_keeps_the_good_checkpoint(cli, monkeypatch):
    loss = Classifier.loss
    monkeypatch.setattr(
        Classifier, "loss", lambda task, *args: loss(task, *args) * (torch.nan if task.global_step == 6 else 1)
    )
    assert "step 7 is not finite" in cli(
        "fit", "--config", "toy.yaml", "--run_dir", "run", "--checkpoint_every", 2, status=1
    )
    assert project.Run("run").summary["status"] == "failed"
    assert checkpoint("run")["global_step"] == 6
    assert all(weights.isfinite().all() for weights in checkpoint("run")["state_dict"].values())


def test_weights_that_are_not_finite_are_never_saved():
    class Spoil(Callback):
        def on_before_optimizer_step(self, trainer, task, optimizer):
            task.network[0].weight.grad *= torch.inf if trainer.global_step == 1 else 1

    trainer, task, data = project.build("toy.yaml", {"run_dir": "run", "checkpoint_every": 1})
    trainer.callbacks.append(Spoil())
    with pytest.raises(project.RunError, match="weights after step 2"):
        trainer.fit(task, data)
    assert checkpoint("run")["global_step"] == 1


@pytest.mark.slow
def test_a_write_that_fails_is_a_clear_error_and_the_run_goes_on_later(cli):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with during_step(4, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))):
            message = cli("fit", "--config", "toy.yaml", "--run_dir", "run", "--checkpoint_every", 2, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in message and "last.ckpt" in message
    assert sorted(os.listdir("run/checkpoints")) == ["best.ckpt", "last.ckpt"]
    assert_same_run(project.fit("toy.yaml"), project.resume("run"))


def test_a_read_only_folder_is_a_clear_error(refused, monkeypatch):
    def read_only(*args, **kwargs):  # permissions would not stop root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Path, "mkdir", read_only)
    assert "Read-only file system" in refused("fit", "--config", "toy.yaml")
