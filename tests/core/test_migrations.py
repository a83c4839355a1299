"""What each release stored, which every later version must open and finish. Never regenerate a fixture.

A release's folder has its runs, their data, and in `expected.json` what that release itself made of them.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import project
from project.core.migrations import lift_recipe
from project.core.settings.compose import compose

pytestmark = pytest.mark.filterwarnings("ignore:The loaded checkpoint was produced with")  # at the lowest versions

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = {"task": "points.npz", "table": "flats.csv"}


@pytest.fixture
def stored(monkeypatch):
    """Copy a release's folder into the working directory, and return what is expected of it."""

    def copy(release):
        shutil.copytree(FIXTURES / release, ".", dirs_exist_ok=True)
        monkeypatch.syspath_prepend(Path.cwd())
        return json.loads(Path("expected.json").read_text())

    return copy


def assert_predicts(cli, folder, inputs, expected):
    cli("predict", folder, *inputs, "--output", "predicted.csv")
    predicted = pd.read_csv("predicted.csv")
    pd.testing.assert_frame_equal(predicted, pd.DataFrame(expected), rtol=1e-4, atol=1e-6)


def assert_ends_as(path, expected):
    run = project.Run(path)
    assert (run.summary["status"], run.summary["best_step"]) == ("finished", expected["best_step"])
    assert list(run.metrics["train/loss"].dropna()) == pytest.approx(expected["losses"], rel=1e-4)
    metrics = {name: run.summary["metrics"][name] for name in expected["metrics"]}
    assert metrics == pytest.approx(expected["metrics"], rel=1e-3, abs=1e-6)


def test_a_language_model_of_7fe8b5b_opens_and_ends_as_it_would_have(stored, cli):
    expected, run = stored("7fe8b5b"), project.Run("text")
    assert (run.summary["status"], list(project.compare(run)["step"])) == ("interrupted", [5])
    assert cli("generate", "text", "--prompt", "the", "--length", 9).startswith("the")
    cli("resume", "text", "--data.path", "corpus.txt")
    assert list(run.metrics["train/loss"]) == pytest.approx(expected["losses"], rel=1e-4)
    assert run.summary["final"] == pytest.approx(expected["final"], rel=1e-4)


@pytest.mark.parametrize(("name", "path"), [("arrays", "pictures.npz"), ("images", "scans")])
def test_files_that_7fe8b5b_read_in_another_way_are_read_as_then(name, path, stored, cli):
    """It skipped `X_valid`, left the channels last, and scaled 16-bit images by their type."""
    expected, run = stored("7fe8b5b")[name], project.Run(name)
    cli("resume", name, "--data.path", path)
    assert list(run.metrics["train/loss"].dropna()) == pytest.approx(expected["losses"], rel=1e-4)
    assert {key: run.summary["final"][key] for key in expected["final"]} == pytest.approx(expected["final"], rel=1e-3)


@pytest.mark.parametrize("name", ["task", "plain", "table"])
def test_a_run_of_6061213_predicts_and_ends_as_it_would_have(name, stored, cli):
    expected = stored("6061213")[name]
    assert list(project.compare(name)["status"]) == ["interrupted"]
    assert_predicts(cli, name, expected["inputs"], expected["predicted_as_stored"])
    cli("resume", name, *(["--data.path", DATA[name]] if name in DATA else []))
    assert_ends_as(name, expected["runs"]["."])
    assert_predicts(cli, name, expected["inputs"], expected["predicted"])


def test_a_run_of_6061213_goes_on_under_the_same_command_though_its_recipe_was_tuned(stored, cli):
    expected = stored("6061213")["table"]
    cli(*expected["command"], "--resume", "--run_dir", "table")
    assert_ends_as("table", expected["runs"]["."])


@pytest.mark.parametrize("own", [{}, {"trainer.max_steps": 9000}])
def test_it_keeps_its_length_unless_a_config_of_the_users_gives_another(stored, own):
    stored("6061213")
    length = project.Run("table").config["trainer"]["max_steps"]
    lifted = lift_recipe(compose("table_classifier", own), Path("table"))
    assert lifted["trainer.max_steps"] == own.get("trainer.max_steps", length)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["folds", "search"])
def test_a_sweep_of_6061213_goes_on_under_the_same_command(name, stored, cli):
    expected = stored("6061213")[name]
    for config in Path(name).glob("*/config.yaml"):  # as if the sweep had been started here
        config.write_text(config.read_text().replace("/srv/stored", str(Path.cwd())))
    assert sorted(project.compare(name)["status"]) == ["finished", "interrupted"]
    assert_predicts(cli, name, expected["inputs"], expected["predicted_as_stored"])
    cli(*expected["command"], "--run_dir", name)
    assert sorted(path.parent.name for path in Path(name).glob("*/summary.json")) == sorted(expected["runs"])
    for trial, result in expected["runs"].items():
        assert_ends_as(Path(name, trial), result)
    assert_predicts(cli, name, expected["inputs"], expected["predicted"])
    if name == "folds":
        held_out = pd.read_csv("folds/out_of_fold.csv")["prediction"]
        assert list(held_out) == pytest.approx(expected["out_of_fold"], rel=1e-4)
