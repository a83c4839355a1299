"""`test` and `validate` of several runs."""

from pathlib import Path
from unittest import mock

import pytest

import project
from project.core.engine import evaluation

from tests.helpers import interrupted_in

pytestmark = pytest.mark.slow


@pytest.fixture
def runs():
    return [project.fit("toy.yaml", {"run_dir": f"all/{seed}", "seed_everything": seed}) for seed in (0, 1)]


@pytest.fixture
def evaluated(cli):
    """Run a command, and return the names of the runs that it has evaluated."""

    def run(*words):
        with mock.patch.object(evaluation, "evaluate", wraps=evaluation.evaluate) as evaluate:
            cli(*words)
        return [call.args[0].run.path.name for call in evaluate.call_args_list]

    return run


def test_each_gets_the_figure_that_it_gets_alone_and_only_once(runs, evaluated):
    with interrupted_in(7):
        project.fit("toy.yaml", {"run_dir": "all/stopped"})
    assert evaluated("test", "all/1") == ["1"]
    assert evaluated("test", "all") == ["0"]
    assert evaluated("test", "all", "all/0", "--wandb.mode", "disabled") == []
    stored = [run.summary["metrics"]["test/loss"] for run in runs]
    assert stored == [run.test()["test/loss"] for run in runs] and stored[0] != stored[1]
    assert list(project.test("all")["test/loss"]) == stored
    assert evaluated("validate", "all/0", "all/1") == ["0", "1"] and evaluated("validate", "all") == []


def test_another_checkpoint_other_settings_or_more_training_are_not_done_yet(runs, evaluated):
    assert evaluated("test", "all", "--trainer.limit_test_batches", 1) == ["0", "1"]
    assert evaluated("test", "all") == evaluated("test", "all", "--checkpoint", "last") == ["0", "1"]
    project.resume(runs[1], {"trainer.max_steps": 15})
    assert evaluated("test", "all") == evaluated("test", "all", "--checkpoint", "last") == ["1"]


def test_a_damaged_run_does_not_stop_the_others(runs, cli, refused):
    runs[0].checkpoint().write_bytes(b"")
    assert "1 of the runs could not be evaluated" in cli("test", "all", status=2)
    assert "test/loss" in runs[1].summary["metrics"]
    Path("empty").mkdir()
    assert "holds none" in refused("test", "empty") and "holds none" in refused("test", "all", "nowhere")
    assert "one run" in refused("test", "all", "--print_config")
