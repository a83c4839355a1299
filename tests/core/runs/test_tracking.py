import json
import os
import shlex
import signal
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import lightning as L
import pytest
import torch
import wandb
from click.testing import CliRunner
from wandb.cli.cli import cli as wandb_cli

import project
from project.core.runs import tracking
from project.core.runs.git import git
from project.core.runs.tracking import Tracker, Wandb
from project.core.settings.compose import PACKAGE, flatten

from tests import plain
from tests.core.runs.wandb_server import wandb_service
from tests.helpers import CLI, crashing_in, during_step, flags, interrupted_in, rows, run_process, wandb_records


@pytest.mark.slow
def test_without_credentials_a_resumed_run_is_one_offline_run(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    with interrupted_in(4):
        project.fit("toy.yaml", {"run_dir": "run", "seed_everything": 7, "wandb.log_model": True})
    assert "wandb sync" in cli("resume", "run")
    run, records = project.Run("run"), wandb_records("run")

    def of_kind(kind):
        return [record[kind] for record in records if record["type"] == kind]

    assert {record["run_id"] for record in of_kind("run")} == {run.metadata["wandb_id"]}
    config = {key: value for record in of_kind("config") for key, value in record["update"].items()}
    assert config["model.optimizer.lr"] == flatten(run.config)["model.optimizer.lr"] and config["seed_everything"] == 7
    assert (config["parameters"], config["trainer.precision"]) == (run.summary["parameters"], "32-true")
    assert config["hardware.cpu_cores"] >= 1 and "trainer.max_time" not in config
    assert not [key for key in config if "init_args" in key]
    assert any(metric.get("glob_name") == "*" and metric["step_metric"] == "step" for metric in of_kind("metric"))
    history = [record["item"] for record in of_kind("history")]
    assert [(row["step"], row["train/loss"]) for row in history] == [
        (row["step"], row["train/loss"]) for row in rows(run)
    ]
    assert any(key.startswith("val/confusion") for key in history[-1])
    assert "model" in {artifact["type"] for artifact in of_kind("artifact")}


@pytest.mark.slow
@pytest.mark.parametrize("failing", ["init", "log", "finish"])
def test_a_failing_wandb_never_ends_a_run(failing, monkeypatch, capsys):
    def fail(*args, **kwargs):
        raise ConnectionError("gone")

    monkeypatch.setattr(wandb if failing == "init" else wandb.Run, failing, fail)
    assert project.fit("toy.yaml", {"wandb.mode": "offline"}).summary["status"] == "finished"
    assert capsys.readouterr().err.count("W&B failed (gone); going on without it") == 1
    monkeypatch.undo()


def test_online_without_credentials_falls_back_to_offline(cli):
    assert "wandb sync" in cli("fit", "--config", "toy.yaml", "--wandb.mode", "online")


@pytest.fixture
def service(monkeypatch):
    """A stand-in for the service, and a user who is logged in to it."""
    with wandb_service() as service:
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("WANDB_BASE_URL", service.url)
        Path("netrc").write_text(f"machine {service.url.removeprefix('http://')} login user password {'x' * 40}\n")
        yield service
        service.answering.set()
        wandb.teardown()


def part(*steps, **options):
    """One process's share of a run. Returns where to see it."""
    tracker = Tracker(Wandb(**options), Path("run").absolute(), "id7", {})
    for step in steps:
        tracker.log({"step": step})
    return tracker.finish()


def sync(command):
    done = run_process("bash", "-c", f"{shlex.quote(sys.executable)} -m {command}")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_online_and_offline_parts_add_up_to_one_history(service):
    assert part(1, 2) == f"{service.url}/team/{PACKAGE.name}/runs/id7"
    part(3, 4, mode="offline")
    sync(part(5, mode="offline"))
    assert [(row["_step"], row["step"]) for row in service.history] == [(n, n + 1) for n in range(5)]


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_nothing_is_uploaded_after_wandb_offline_or_disabled(mode, service):
    assert CliRunner().invoke(wandb_cli, [mode]).exit_code == 0
    wandb.teardown()  # as if that had been another process
    assert (part(1) or "disabled").startswith("wandb sync" if mode == "offline" else "disabled")
    assert service.requests == 0
    assert part(2, mode="online").startswith(service.url)  # the config has the last word


def test_a_name_comes_from_the_config_or_else_from_the_environment(service, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_NAME", "mine")
    part(1, project="team/cats")
    assert (service.runs["id7"]["displayName"], service.runs["id7"]["project"]) == ("mine", "team-cats")
    assert "wandb.entity" in capsys.readouterr().err
    part(2, name="configured")
    assert service.runs["id7"]["displayName"] == "configured"


@pytest.mark.slow
def test_a_run_is_logged_offline_when_the_server_does_not_answer(service, monkeypatch, capsys):
    monkeypatch.setattr(tracking, "INIT_SECONDS", 0.5)
    service.answering.clear()
    upload = part(1, 2)
    assert "the run is logged offline" in capsys.readouterr().err
    service.answering.set()
    sync(upload)
    assert [row["step"] for row in service.history] == [1, 2]


def test_finish_gives_up_on_a_server_that_stopped_answering(service, monkeypatch):
    monkeypatch.setattr(tracking, "FINISH_SECONDS", 0.5)
    tracker = Tracker(Wandb(), Path("run").absolute(), "id7", {})
    service.answering.clear()
    tracker.log({"step": 1})
    upload = tracker.finish()
    service.answering.set()
    sync(upload)
    assert {row["step"] for row in service.history} == {1}


def test_a_users_own_rows_land_at_their_step_and_their_own_run_stays_open(service):
    own = wandb.init(id="own")
    tracker = Tracker(Wandb(), Path("run").absolute(), "id7", {})
    tracker.step = lambda: 37
    tracker.log({"step": 30})
    wandb.log({"mine": 1})
    wandb.run.log({"mine": 2}, step=0)  # W&B's own counter is past that, and would drop the row
    tracker.finish()
    assert [(row["step"], row.get("mine")) for row in service.history] == [(30, None), (37, 1), (0, 2)]
    wandb.log({"later": 3})
    assert wandb.run is own and own.summary["later"] == 3
    own.finish()


def test_a_users_own_rows_are_harmless_without_wandb():
    tracker = Tracker(Wandb(mode="disabled"), Path("run").absolute(), "id7", {})
    wandb.log({"mine": 1})
    assert tracker.finish() is None and wandb.run is None and not Path("run").exists()


EACH_STEP = {"run_dir": "run", "trainer.log_every_n_steps": 1, "checkpoint_every": 2}


def steps_in(service):
    return [row["step"] for row in service.history if "train/loss" in row]


def test_the_summary_has_the_best_value_and_its_step(service):
    run = project.fit("toy.yaml", {"monitor": "val/loss", "monitor_mode": "max", "validate_every": 2})
    summary = run.summary
    assert summary["best_step"] < summary["step"] and service.summary["val/loss"] == summary["final"]["val/loss"]
    assert service.summary["best/step"] == summary["best_step"]
    assert service.summary["best/val/loss"] == project.compare(run)["best val/loss"][0] == run.metrics["val/loss"].max()
    assert service.summary["status"] == "finished" and service.endings == [("exitcode", 0)]


@pytest.mark.slow
def test_a_stopped_run_is_preempted_and_goes_on_in_its_own_project(service, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "first")
    monkeypatch.setenv("WANDB_ENTITY", "lab")
    with interrupted_in(4):
        project.fit("toy.yaml", EACH_STEP)
    assert service.endings == [("preempting", True), ("exitcode", 130)]
    for name in ("PROJECT", "ENTITY", "RUN_ID", "SWEEP_ID"):
        monkeypatch.setenv(f"WANDB_{name}", "other")
    wandb.teardown()
    run = project.resume("run")
    assert [(name, there["entity"], there["project"]) for name, there in service.runs.items()] == [
        (run.metadata["wandb_id"], "lab", "first")
    ]
    assert steps_in(service) == list(range(1, 11)) and service.endings[2:] == [("exitcode", 0)]


def test_evaluating_a_stopped_run_does_not_make_it_a_success(service, cli):
    with interrupted_in(4):
        project.fit("toy.yaml", EACH_STEP)
    cli("validate", "run")
    assert service.endings[2:] == [("exitcode", 1)] and service.summary["status"] == "interrupted"


def test_a_token_in_the_address_of_the_git_remote_stays_here(service):
    git("init", cwd=Path.cwd())
    git("remote", "add", "origin", "https://hunter2:x-oauth-basic@example.com/lab/code.git", cwd=Path.cwd())
    part(1)
    assert b"example.com/lab/code.git" in service.received and b"hunter2" not in service.received


def test_a_module_that_finishes_the_wandb_run_itself_loses_no_row(service):
    with during_step(4, lambda: wandb.finish()):
        project.fit("toy.yaml", EACH_STEP)
    assert set(steps_in(service)) == set(range(1, 11)) and service.summary["status"] == "finished"


def test_a_run_that_wandb_stops_is_not_queued_again(service):
    with during_step(4, lambda: wandb.run.settings.stop_fn()), pytest.raises(KeyboardInterrupt):
        project.fit("toy.yaml")
    assert service.endings == [("exitcode", 130)]


def test_a_crash_is_a_failure_with_its_traceback_in_the_log(service):
    with crashing_in(3):
        project.fit("toy.yaml")
    assert service.endings == [("exitcode", 1)] and "ZeroDivisionError" in service.console[-1]


def test_a_run_that_an_agents_function_has_opened_is_used_and_left_open(service, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "trial")
    with wandb.init() as own:
        project.fit("toy.yaml", EACH_STEP)
        own.log({"later": 1})
    assert list(service.runs) == ["trial"] and len(steps_in(service)) == 10 and service.history[-1]["later"] == 1


def test_an_agents_run_joins_its_sweep_with_the_drawn_values_as_columns(service, monkeypatch, capsys):
    Path("drawn.yaml").write_text("wandb_version: 1\nmodel.optimizer.lr: {value: 0.03}")
    for name, value in dict(SWEEP_ID="sweep", RUN_ID="drawn", SWEEP_PARAM_PATH="drawn.yaml").items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    project.fit("toy.yaml", {"model.optimizer.lr": 0.03})
    there = service.runs["drawn"]
    assert there["sweep"] == "sweep" and json.loads(there["config"])["model.optimizer.lr"]["value"] == 0.03
    assert "locked" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_watched_module_keeps_its_charts_through_a_resume(service, capsys):
    class Watched(plain.Model):
        def on_train_start(self):
            self.logger.watch(self, log_freq=1)

    with interrupted_in(2):
        project.fit([], EACH_STEP | {"trainer.max_epochs": 1}, model=Watched, datamodule=plain.Data)
    project.resume("run", model=Watched, datamodule=plain.Data)
    assert {row["step"] for row in service.history if "gradients/head.bias" in row} == {1, 2, 3, 4}
    assert "W&B failed" not in capsys.readouterr().err


def test_a_second_fit_under_one_run_id_is_a_run_of_its_own_named_after_its_variant(service, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "first")
    for variant in ("small", "a/b"):
        project.fit("toy.yaml", {"trainer.max_steps": 1, "variant": variant})
    assert [there["displayName"].split("-")[2] for there in service.runs.values()] == ["small", "a_b"]
    assert next(iter(service.runs)) == "first"


@pytest.mark.slow
def test_objects_from_python_are_columns_also_after_a_test_and_an_edit_shows(service, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    source = "from tests.plain import Model\nclass Mine(Model):\n"
    source += "    def __init__(self, depth):\n        super().__init__()\n        self.depth = depth\n"
    found = []
    for edit in ("", "# a comment", "    more = 1"):
        Path("mine.py").write_text(source + edit)
        monkeypatch.delitem(sys.modules, "mine", raising=False)
        model = partial(import_module("mine").Mine, 3)
        loaders = dict.fromkeys(["train_dataloaders", "val_dataloaders"], plain.Data().loader(plain.Points()))
        run = project.fit([], {"trainer.max_steps": 1}, model=model, **loaders)
        if not edit:
            run.test(model=model, dataloaders=plain.Data().test_dataloader())
        config = json.loads(service.runs[run.metadata["wandb_id"]]["config"])
        found.append({key: config[key].get("value") for key in config})
    del sys.modules["mine"]
    batch = loaders["train_dataloaders"].batch_size
    assert {"model": "mine.Mine", "model.depth": 3, "data.train_dataloaders.batch_size": batch}.items() <= found[
        0
    ].items()
    assert found[0]["code_digest"] == found[1]["code_digest"] != found[2]["code_digest"]


def test_a_tag_that_is_too_long_is_cut(service):
    part(1, tags=["x" * 65, "short"])
    assert service.runs["id7"]["tags"] == ["x" * 64, "short"]


class Killed(L.Callback):
    """As by `kill -9` of the whole job, or by the SIGTERM that SLURM sends to each of its processes."""

    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == 5 and "SIGNAL" in os.environ:
            helper = wandb.setup().assert_service()._proc._process
            helper.send_signal(signum := int(os.environ.pop("SIGNAL")))
            helper.wait()
            signal.raise_signal(signum)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode, signum",
    [
        ("online", signal.SIGKILL),
        pytest.param("offline", signal.SIGKILL, marks=pytest.mark.exhaustive),
        pytest.param("online", signal.SIGTERM, marks=pytest.mark.exhaustive),
        pytest.param("offline", signal.SIGTERM, marks=pytest.mark.exhaustive),
    ],
)
def test_wandb_has_every_row_after_the_whole_job_was_killed(mode, signum, service, cli):
    settings = EACH_STEP | {"trainer.callbacks": [f"{__name__}.Killed"], "wandb.mode": mode}
    done = run_process(*CLI, "fit", "--config=toy.yaml", *flags(settings), SIGNAL=str(int(signum)))
    assert done.returncode in (-signum, 128 + signum) and "Traceback" not in done.stderr, done.stderr
    if (mode, signum) == ("online", signal.SIGTERM):
        assert sorted(set(steps_in(service))) == list(range(1, 7))
        assert service.endings[-2:] == [("preempting", True), ("exitcode", 143)]
    printed = cli("resume", "run")
    if mode == "offline":
        sync(printed.partition("to upload: ")[2].splitlines()[0])
    there = {(row["step"], row["train/loss"]) for row in service.history if "train/loss" in row}
    assert there == {(row["step"], row["train/loss"]) for row in rows("run")} and len(there) == 10


@pytest.mark.slow
def test_the_death_of_the_clients_helper_costs_neither_the_run_nor_its_rows(service):
    class Watched(plain.Model):
        def on_train_start(self):
            self.logger.watch(self, log="all", log_freq=1)

        def on_train_epoch_end(self):
            wandb.log({"mine": 1})
            self.logger.experiment.alert("title", "text")

    def kill():
        helper = wandb.setup().assert_service()._proc._process
        helper.kill()
        helper.wait()

    with during_step(3, kill):
        run = project.fit([], EACH_STEP | {"trainer.max_epochs": 2}, model=Watched(), datamodule=plain.Data())
    assert set(steps_in(service)) == set(run.metrics["step"]) and service.summary["status"] == "finished"


class Private(plain.Model):
    def __init__(self, api_key: str, url: str, token: str, tokenizer: str = "gpt2", max_tokens: int = 5):
        super().__init__()
        self.save_hyperparameters(ignore="token")
        self.token = token

    def on_train_start(self):
        print("logging in with", self.token[:4], end="")
        print(self.token[4:], "and", self.hparams)


@pytest.mark.slow
def test_no_secret_reaches_wandb_and_the_run_resumes_with_them(service, monkeypatch):
    secrets = {"api_key": "KEY-hunter2", "url": "https://me:PASS-hunter2@host/a", "token": "TOKEN-hunter2"}
    settings = {"model": f"{__name__}.Private", "data": "tests.plain.Data", "trainer.max_epochs": 2, "run_dir": "run"}
    settings |= {f"model.{name}": value for name, value in secrets.items()} | {"wandb.notes": secrets["token"]}
    monkeypatch.setattr(sys, "argv", ["cli", *flags(settings), "--model.token", secrets["token"]])
    with interrupted_in(3):
        project.fit([], settings)
    run = project.resume("run", {"wandb.mode": "offline", "wandb.log_model": True})
    assert run.load().token == secrets["token"] and run.summary["status"] == "finished"

    records = wandb_records(run)
    (artifact,) = [record["artifact"] for record in records if record["type"] == "artifact"]
    model = Path(artifact["manifest"]["contents"][0]["local_path"])
    assert torch.load(model)["hyper_parameters"]["url"] == "https://me:<redacted>@host/a"
    for sent in (service.received.decode(errors="replace"), json.dumps(records)):
        assert all(word in sent for word in ("logging in with", "--model.token", "gpt2", "model.max_tokens"))
        assert "hunter2" not in sent
    assert b"hunter2" not in model.read_bytes()
