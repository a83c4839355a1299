import json
from pathlib import Path

import pytest

import project

from tests.helpers import assert_same_run, checkpoint, flags, stopped_at_every_step
from tests.plain import PLAIN, Simple

SCORES = [3.0, 1.0, 2.0, 4.0, 1.5, 0.5]


class Scripted(Simple):
    def validation_step(self, batch, batch_idx):
        self.log("score", SCORES[self.current_epoch])


SCRIPTED = PLAIN | {"model": f"{__name__}.Scripted", "trainer.max_epochs": 6, "trainer.limit_train_batches": 1}


@pytest.mark.parametrize(("settings", "best"), [({"monitor": "score", "monitor_mode": "max"}, 4), ({}, 6)])
def test_the_monitor_picks_the_best_and_without_one_it_is_the_last(settings, best):
    assert checkpoint(project.fit([], SCRIPTED | settings), "best")["global_step"] == best


@pytest.mark.slow
def test_patience_ends_the_run_and_says_why_however_often_it_is_stopped(capsys):
    settings = SCRIPTED | {"monitor": "score", "monitor_mode": "min", "patience": 3}
    run = project.fit([], settings)
    printed = capsys.readouterr().out
    assert (run.summary["step"], run.summary["best_step"]) == (5, 2)
    assert "score was no better in 3 validations" in printed and "score 1.5" in printed
    assert_same_run(run, stopped_at_every_step(settings)[0])
    assert project.resume(run, {"patience": 4}).summary["best_step"] == 6


@pytest.mark.slow
def test_a_metric_that_is_not_logged_gets_the_nearest_and_the_run_goes_on_with_it(cli):
    words = ["fit", "--config=toy.yaml", "--run_dir=run"]
    assert "did you mean val/accuracy" in cli(*words, "--monitor=val/acuracy", "--monitor_mode=max", status=2)
    assert "from step 5" in cli("resume", "run", "--monitor=val/accuracy")
    assert_same_run("run", project.fit("toy.yaml"))


def test_a_direction_that_the_name_does_not_tell_is_asked_for(refused):
    assert "monitor_mode" in refused("fit", "--config=toy.yaml", *flags({"monitor": "val/score"}))


def test_a_run_that_was_killed_as_early_stopping_ended_it_trains_no_further():
    stopping = {"class_path": "EarlyStopping", "init_args": {"monitor": "score", "patience": 1}}
    run = project.fit([], SCRIPTED | {"trainer.callbacks": [stopping], "run_dir": "run"})
    Path("run/summary.json").write_text(json.dumps(run.summary | {"status": "running"}))
    assert project.resume(run).summary["step"] == 3
