import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import project
from project.core.engine import checkpoint_io
from project.core.runs import folder as runs
from project.core.settings import schema

from tests.helpers import assert_same_run, checkpoint, crashing_in, interrupted_in, rows

pytestmark = pytest.mark.slow


def stopped_run(step=3, **overrides):
    with interrupted_in(step):
        project.fit("toy.yaml", {"run_dir": "run"} | overrides)
    return project.Run("run")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


NET = " def __init__(self, inputs, outputs): super().__init__(inputs, outputs, {})"
BY_EPOCHS = {"trainer.max_steps": -1, "trainer.max_epochs": 3, "validate_every": None}


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        BY_EPOCHS,
        BY_EPOCHS | {"trainer.check_val_every_n_epoch": 2, "trainer.limit_train_batches": 7},
        {"data.replacement": True, "trainer.num_sanity_val_steps": 1},
    ],
    ids=["steps", "epochs", "limited", "replacement"],
)
def test_a_stop_at_every_step_changes_nothing(overrides):
    whole = project.fit("toy.yaml", overrides)
    stopped_run(1, **overrides)
    for step in range(2, whole.summary["step"]):
        with interrupted_in(step):
            project.resume("run")
        assert project.Run("run").summary["status"] == "interrupted"
        assert checkpoint("run")["global_step"] == step
    assert_same_run(whole, project.resume("run"))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_give_the_same_run_and_resume_it(persistent):
    whole = project.fit("toy.yaml")
    stopped_run(**{"data.num_workers": 1, "data.persistent_workers": persistent, "data.prefetch_factor": 4})
    assert_same_run(whole, project.resume("run"))


@pytest.mark.parametrize("step", [1, 4, 5, 8, 10])
def test_a_crash_loses_only_the_steps_since_the_checkpoint(step):
    whole = project.fit("toy.yaml")
    with crashing_in(step):
        project.fit("toy.yaml", {"run_dir": "run", "checkpoint_every": 4})
    assert project.Run("run").summary["status"] == "failed"
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"step": 9, "train/lo')
    assert 9 not in list(project.Run("run").metrics["step"]) or step == 10
    assert_same_run(whole, project.resume("run"))


def test_a_kill_between_the_last_checkpoint_and_the_end_is_mended():
    whole = project.fit("toy.yaml", {"validate_every": 10})
    shutil.copytree(whole, "run")
    Path("run/checkpoints/best.ckpt").unlink()
    Path("run/summary.json").write_text(json.dumps(whole.summary | {"status": "running", "step": 9, "best": {}}))
    assert_same_run(whole, project.resume("run"))


def test_a_moved_run_resumes_from_another_directory(cli, monkeypatch):
    whole = project.fit("toy.yaml", {"model.optimizer.lr": 0.05})
    stopped_run(7, **{"model.optimizer.lr": 0.05})
    Path("elsewhere").mkdir()
    shutil.move("run", "moved é")
    monkeypatch.chdir("elsewhere")
    cli("resume", "../moved é")
    assert_same_run(whole, "../moved é")
    assert not list(Path().iterdir())


def test_a_new_learning_rate_takes_effect_and_is_recorded(cli):
    run = stopped_run(**{"model.schedule": None})
    before = checkpoint(run)["state_dict"]["network.0.weight"]
    cli("resume", "run", "--model.optimizer.lr", "0")
    assert torch.equal(checkpoint(run)["state_dict"]["network.0.weight"], before)
    assert run.config["model"]["init_args"]["optimizer"]["init_args"]["lr"] == 0
    assert run.metadata["resumes"][0]["changes"] == {"model.optimizer.lr": 0}


def test_a_plus_adds_to_the_runs_own_list(cli):
    run = stopped_run(**{"wandb.tags": ["old"]})
    cli("resume", "run", "--wandb.tags+", "new")
    assert run.config["wandb"]["tags"] == ["old", "new"]


def test_a_finished_run_stays_as_it_is_until_its_limit_is_raised(cli, refused):
    longer = project.fit("toy.yaml", {"model.schedule": None, "trainer.max_steps": 15})
    project.fit("toy.yaml", {"model.schedule": None, "run_dir": "run"})
    before = contents("run")
    assert "has finished" in cli("resume", "run")
    assert "no effect" in refused("resume", "run", "--model.optimizer.lr", "1")
    assert "at step 10 already" in refused("resume", "run", "--trainer.max_steps", "5")
    assert "would be ignored" in refused("resume", "run", "--trainer.max_epochs", "9")
    assert contents("run") == before
    cli("resume", "run", "--trainer.max_steps", "15")
    torch.testing.assert_close(checkpoint("run")["state_dict"], checkpoint(longer)["state_dict"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("model.network.width", 8, "stored weights"),
        ("model.optimizer", "torch.optim.Adam", "stored state"),
        ("model.average", "null", "average"),
        ("seed_everything", 1, "order of the data"),
        ("data.samples", 60, "position in its data"),
        ("data.batch_size", 4, "add --data.batch_size 8"),
        ("trainer.devices", 2, "add --data.batch_size 4"),
        ("run_dir", "other", "own folder"),
    ],
)
def test_an_override_that_cannot_take_effect_is_refused(key, value, reason, refused):
    before = contents(stopped_run())
    assert reason in refused("resume", "run", f"--{key}", value)
    assert contents(Path("run").absolute()) == before


def test_the_global_batch_may_be_split_another_way():
    whole = project.fit("toy.yaml", {"model.network.dropout": 0})
    stopped_run(6, **{"model.network.dropout": 0})
    project.resume("run", {"data.batch_size": 4, "trainer.accumulate_grad_batches": 4})
    torch.testing.assert_close(checkpoint("run")["state_dict"], checkpoint(whole)["state_dict"])
    assert [row["step"] for row in rows("run")] == [row["step"] for row in rows(whole)]


def test_one_command_line_starts_resumes_and_leaves_a_finished_run(cli, refused):
    line = ["fit", "--config", "toy.yaml", "--run_dir", "run", "--resume"]
    with crashing_in(7):
        cli(*line)
    assert "from step 5" in cli(*line)
    assert "has finished" in cli(*line)
    assert_same_run(project.fit("toy.yaml"), "run")
    assert "already holds a run" in refused(*line[:-1])


def test_two_processes_cannot_write_one_run(refused, cli):
    held = runs.lock(stopped_run(6).path)
    assert "in use by another process" in refused("resume", "run")
    assert "test/accuracy" in cli("test", "run")
    assert "test/accuracy" not in project.Run("run").summary["metrics"]
    held.release()
    assert project.resume("run").summary["status"] == "finished"


@pytest.mark.parametrize("damage", ["cut", "flipped", "code"])
def test_a_damaged_checkpoint_is_named(damage, refused):
    path = stopped_run().checkpoint("last")
    content = bytearray(path.read_bytes())
    content[content.find(checkpoint("run")["state_dict"]["network.0.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(content[:1000] if damage == "cut" else content)
    if damage == "code":
        torch.save({"state_dict": Path()}, path)
    assert ("last.ckpt holds objects" if damage == "code" else "last.ckpt is damaged") in refused("resume", "run")
    assert project.Run("run").summary["status"] == "interrupted"


def test_settings_are_parsed_once_and_a_checkpoint_is_read_once(cli):
    with mock.patch.object(schema, "parse", wraps=schema.parse) as parse:
        stopped_run()
        assert parse.call_count == 1
        with mock.patch.object(checkpoint_io, "read_checkpoint", wraps=checkpoint_io.read_checkpoint) as read:
            cli("resume", "run")
    assert (parse.call_count, read.call_count) == (2, 1)


def test_a_newer_format_is_named(refused):
    run = stopped_run()
    Path("run/metadata.json").write_text(json.dumps(run.metadata | {"format": 99}))
    assert "format 99, newer" in refused("resume", "run")


def test_a_change_of_the_code_is_named_and_one_of_the_shape_refused(cli, monkeypatch, capsys):
    def write(width):
        Path("mine.py").write_text(f"from tests import toy\nclass Net(toy.Net):\n{NET.format(width)}")
        sys.modules.pop("mine", None)

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write(8)
    stopped_run(**{"model.network": "mine.Net"})
    write(16)
    message = cli("resume", "run", status=2)
    assert "the code has changed since the run last started, in mine" in message
    assert "does not fit the model" in message and "size mismatch" in message
    write(8)
    assert project.resume("run").summary["status"] == "finished"
    assert "has changed" not in capsys.readouterr().err
