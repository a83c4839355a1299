"""Real processes, over gloo."""

import hashlib
import json
import os
import pydoc
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

import project
from project.core.protocols import traits
from project.core.settings.compose import compose, recipes

from tests.helpers import CLI, assert_same_run, checkpoint, flags, rows, run_process, serving, small
from tests.plain import CALM, PLAIN

pytestmark = pytest.mark.slow

FAULTY = {"trainer.callbacks": ["tests.toy.Fault"]}
TAKING_TURNS = {"trainer.strategy": "ddp_find_unused_parameters_true"}  # as Lightning needs for two optimizers
HALVED = {"model.network.dropout": 0, "data.batch_size": 4, "trainer.devices": 2}


def assert_close_runs(one, other):
    torch.testing.assert_close(checkpoint(one)["state_dict"], checkpoint(other)["state_dict"], atol=1e-5, rtol=0)
    for row, twin in zip(rows(one), rows(other), strict=True):
        assert row == pytest.approx(twin, rel=1e-4)


def on_two_nodes(commands):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    script = ["-m", "tests.each_command", json.dumps(commands)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with open("log", "w") as log:
        nodes = [
            subprocess.Popen([*launch, f"--node-rank={n}", *script], stdout=log, stderr=log, env=os.environ | loopback)
            for n in (0, 1)
        ]
        try:
            assert [node.wait(400) for node in nodes] == [0, 0], Path("log").read_text()[-9000:]
        finally:
            for node in nodes:
                node.terminate()


@pytest.mark.exhaustive
def test_every_kind_of_recipe_on_two_nodes(files):
    def kind(recipe):
        settings = compose(recipe)
        return settings["model"], settings.get("model.network"), getattr(pydoc.locate(settings["data"]), "source", None)

    kinds, commands, exact = list({kind(recipe): recipe for recipe in recipes()}.values()), [], {}
    for recipe in kinds:
        settings = small(recipe, files) | FAULTY | ({"data.eval_batch_size": 3} if kind(recipe)[1] else TAKING_TURNS)
        fit = ["fit", "--config", recipe, *flags(settings)]
        commands += [
            (None, 0, [*fit, f"--run_dir={recipe}/whole"]),
            (f"1 3 {signal.SIGTERM}", 143, [*fit, f"--run_dir={recipe}/stopped"]),
        ]
        commands += [(None, 0, ["resume", f"{recipe}/stopped"])]
        # rows of unequal lengths, and perhaps carried state
        if "model.network.pretrained" not in settings and traits(project.build(recipe, settings)[1]).unit == "tokens":
            exact[recipe] = settings | {
                "model.optimizer": "torch.optim.SGD",
                "model.optimizer.lr": 0.3,
                "model.network.dropout": 0,
            }
            exact[recipe] |= {
                "data.seq_len": 43,
                "data.batch_size": 3,
                "trainer.accumulate_grad_batches": 2,
                "trainer.max_steps": 7,
            }
            commands += [
                (
                    f"0 5 {signal.SIGINT}",
                    130,
                    ["fit", "--config", recipe, *flags(exact[recipe]), f"--run_dir={recipe}/moved"],
                )
            ]
    # A single validation sample leaves one rank with none.
    lone = {"model.network.dropout": 0, "data.held_out": 1, "data.samples": 49}
    commands += [(None, 0, ["fit", "--config=toy.yaml", *flags(lone), "--data.batch_size=4", "--run_dir=lone"])]
    with serving(Path.cwd()) as (url, asked):
        source = {
            "data.url": f"{url}/toy.yaml",
            "data.sha256": hashlib.sha256(Path("toy.yaml").read_bytes()).hexdigest(),
        }
        on_two_nodes([(None, 0, ["fit", "--config=toy.yaml", "--data=tests.toy.Fetched", *flags(source)]), *commands])
    assert asked == ["/toy.yaml"] and len(list(Path("runs").iterdir())) == 1

    assert_close_runs("lone", project.fit("toy.yaml", lone))
    for recipe in kinds:
        assert_same_run(f"{recipe}/whole", f"{recipe}/stopped")
        run = project.Run(f"{recipe}/whole")
        if (final := run.summary["final"]) and run.data:  # a plain module may draw its own samples
            assert project.cli.main(["validate", str(run.path), "--checkpoint=last"]) == 0
            assert {key: run.summary["metrics"][key] for key in final} == pytest.approx(final, rel=1e-5)
    for recipe, settings in exact.items():
        alone = {"data.batch_size": 12, "trainer.accumulate_grad_batches": 1, "trainer.num_nodes": 1}
        assert_close_runs(project.resume(f"{recipe}/moved", alone), project.fit(recipe, settings | alone))


@pytest.mark.exhaustive
def test_two_devices_make_one_run_and_a_signal_to_one_stops_both():
    stopped = run_process(
        *CLI, "fit", "--config=toy.yaml", *flags(HALVED | FAULTY), "--wandb.mode=offline", FAULT=f"1 6 {signal.SIGTERM}"
    )
    assert (stopped.returncode, stopped.stderr) == (143, "")
    (run,) = Path("runs").iterdir()
    assert len(list(run.glob("wandb/offline-run-*"))) == 1 and checkpoint(run)["global_step"] == 6
    project.resume(run, {"trainer.devices": 1, "data.batch_size": 8, "wandb.mode": "disabled"})
    assert_close_runs(run, project.fit("toy.yaml", {"model.network.dropout": 0}))


def test_plain_lightning_on_two_nodes_is_stock_lightning_and_resumes_exactly():
    unfreezing = {"class_path": "BackboneFinetuning", "init_args": {"unfreeze_backbone_at_epoch": 1, "train_bn": False}}
    cases = {
        "shuffled": {"model": "tests.plain.Model", "model.scheduler": "plateau", "trainer.accumulate_grad_batches": 2},
        "by_hand": {"model": "tests.plain.ByHand"},
        "stream": {"model": "tests.plain.Model", "data.kind": "stream", "data.batch_size": 4},
        "unfreezing": {"trainer.callbacks": ["tests.toy.Fault", unfreezing]},
    }
    commands = [(None, 0, ["fit", *flags(CALM), "--run_dir=calm"]), (None, 0, "stock")]
    for name, settings in cases.items():
        fit = ["fit", *flags(PLAIN | FAULTY | {"data.batch_size": 3} | settings)]
        commands += [
            (None, 0, [*fit, f"--run_dir={name}/whole"]),
            (f"1 4 {signal.SIGTERM}", 143, [*fit, f"--run_dir={name}/stopped"]),
            (
                f"0 {5 if name == 'shuffled' else 10} {signal.SIGINT}",
                130,
                ["resume", f"{name}/stopped"],
            ),
            (None, 0, ["resume", f"{name}/stopped"]),
        ]
    on_two_nodes(commands)
    for name in cases:
        assert_same_run(f"{name}/whole", f"{name}/stopped")
    torch.testing.assert_close(checkpoint("calm")["state_dict"], torch.load("stock0.pt"), rtol=0, atol=0)


@pytest.mark.parametrize("strategy", [pytest.param("ddp_spawn", marks=pytest.mark.exhaustive), "ddp_notebook"])
def test_spawned_ranks_stop_resume_and_hand_their_weights_back(strategy):
    script = f"""
import os, project, torch
if __name__ == "__main__":
    os.environ["FAULT"] = "1 6 2"
    try:
        project.fit("toy.yaml", {HALVED | FAULTY | {"trainer.strategy": strategy, "run_dir": "run"}})
    except KeyboardInterrupt:
        print("at", project.Run("run").summary["step"])
    del os.environ["FAULT"]
    project.resume("run")
"""
    Path("script.py").write_text(script)
    done = run_process(sys.executable, "script.py")
    assert (done.returncode, done.stderr) == (0, "") and "at 6" in done.stdout
    assert_close_runs("run", project.fit("toy.yaml", {"model.network.dropout": 0}))


@pytest.mark.parametrize("rank", [pytest.param(0, marks=pytest.mark.exhaustive), 1])
def test_a_dead_rank_ends_the_job(rank, tmp_path):
    ended = run_process(*CLI, "fit", "--config=toy.yaml", *flags(HALVED | FAULTY), "--run_dir=run", FAULT=f"{rank} 7 9")
    assert ended.returncode in (1, -9) and "Traceback" not in ended.stderr
    assert checkpoint("run")["global_step"] == 5
    left = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path) and p.pid != os.getpid()]
    assert not psutil.wait_procs(left, timeout=10)[1]
