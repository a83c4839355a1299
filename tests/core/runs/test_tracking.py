import shlex
import sys
from pathlib import Path

import pytest
import wandb
from click.testing import CliRunner
from wandb.cli.cli import cli as wandb_cli

import project
from project.core.runs import tracking
from project.core.runs.tracking import Tracker, Wandb
from project.core.settings.compose import PACKAGE

from tests.core.runs.wandb_server import wandb_service
from tests.helpers import interrupted_in, rows, run_process, wandb_records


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
    assert {key: config[key] for key in run.config} == run.config and config["seed_everything"] == 7
    assert config["hardware"]["cpu_cores"] >= 1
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
