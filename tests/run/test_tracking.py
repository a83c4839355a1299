from pathlib import Path

import pytest
import wandb

import project
from project.run.tracking import has_credentials

from tests.helpers import interrupted_in, rows, wandb_records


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


@pytest.mark.parametrize("failing", ["init", "log", "finish"])
def test_a_failing_wandb_never_ends_a_run(failing, monkeypatch, capsys):
    def fail(*args, **kwargs):
        raise ConnectionError("gone")

    monkeypatch.setattr(wandb if failing == "init" else wandb.Run, failing, fail)
    assert project.fit("toy.yaml", {"wandb.mode": "offline"}).summary["status"] == "finished"
    assert capsys.readouterr().err.count("W&B failed (gone)") == 1
    monkeypatch.undo()
    wandb.teardown()


def test_online_without_credentials_falls_back_to_offline(cli):
    assert "wandb sync" in cli("fit", "--config", "toy.yaml", "--wandb.mode", "online")


def test_credentials_are_found_where_the_client_keeps_them(monkeypatch):
    assert not has_credentials()
    Path("netrc").write_text("machine elsewhere.invalid login user password x\n")
    assert not has_credentials()
    Path("netrc").write_text("machine 127.0.0.1:9 login user password x\n")
    assert has_credentials()
    Path("netrc").unlink()
    Path(".wandb").mkdir()
    Path(".wandb/settings").write_text("[default]\napi_key = x\n")
    assert has_credentials()
    Path(".wandb/settings").unlink()
    monkeypatch.setenv("WANDB_API_KEY", "x")
    assert has_credentials()
