"""The search's decisions, on made-up trials: their folders are written here, and nothing is trained."""

import json
import math
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from project.core.errors import InputError
from project.core.runs.files import write_json
from project.core.runs.folder import append_row, read_rows, write_config
from project.core.sweeps.grid import read
from project.core.sweeps.search import Search
from project.core.sweeps.variants import Base

GRID = {"lr": "log(1e-5,10)", "depth": "int(1,4)", "kind": "a,b"}


def search(count, folder="all", grid=GRID, config=None):
    Path(folder).mkdir(exist_ok=True)
    return Search(Base({}), read(grid), Path(folder).absolute(), count, 0, config or {"steps": 4})


def train(plan, trial, stop_at=None):
    """Four validations of an accuracy that peaks at a rate of 0.01. A rate above 1 diverges."""
    distance = abs(math.log10(trial.changes.get("lr", 1)) + 2) + int(trial.changes.get("seed_everything", 0))
    summary = {"status": "interrupted", "main_metric": "acc", "higher_is_better": True, "best": {}, "metrics": {}}
    write_config(trial.folder, {"model": None})
    write_json(trial.folder / "metadata.json", {})
    outcome = "finished"
    for step in range(len(read_rows(trial.folder)) + 1, 5):
        append_row(trial.folder, {"step": step, "acc": step - distance})
        write_json(trial.folder / "summary.json", summary := summary | {"best": {"acc": step - distance}})
        if trial.changes.get("lr", 0) > 1:
            outcome = "diverged"
        elif step == stop_at:
            outcome = "killed"
        elif trial.prunable and not plan.may_go_on(trial) and step < 4:
            outcome = "pruned"
        if outcome != "finished":
            break
    if outcome in ("finished", "diverged"):
        write_json(trial.folder / "summary.json", summary | {"status": outcome.replace("diverged", "failed")})
    plan.ended(trial, outcome)
    trial.lock.release()
    return trial.changes, outcome


def finish(plan):
    return [train(plan, trial) for trial in iter(plan.take, None)]


def study(folder="all"):
    return optuna.load_study(study_name="search", storage=JournalStorage(JournalFileBackend(f"{folder}/study.journal")))


@pytest.mark.slow
def test_it_closes_in_prunes_and_goes_on_after_failures():
    done = finish(plan := search(40))
    assert len(done) == 40 and {outcome for _, outcome in done} == {"finished", "pruned", "diverged"}
    distances = [abs(math.log10(changes["lr"]) + 2) for changes, _ in done]
    assert sum(distances[-10:]) < 0.6 * sum(distances[:10])
    assert study().best_value == pytest.approx(min(distances) - 4)
    pruned = [file for file in Path("all").glob("*/summary.json") if json.loads(file.read_text())["status"] == "pruned"]
    assert len(pruned) == sum(outcome == "pruned" for _, outcome in done)
    plan.draw_results()
    assert Path("all/search.png").stat().st_size


@pytest.mark.slow
def test_a_search_that_is_stopped_in_every_trial_equals_an_unbroken_one():
    unbroken = finish(search(14, "whole"))
    done = []
    while trial := (plan := search(14)).take():
        changes, outcome = train(plan, trial, stop_at=1)
        done += [(changes, outcome)] * (outcome != "killed")
        with open("all/study.journal", "a") as journal:
            journal.write('{"op_code":5,"wor')
    assert [changes for changes, _ in done] == [changes for changes, _ in unbroken]
    assert study().best_params == study("whole").best_params


def test_two_workers_share_the_trials_and_a_larger_count_adds_some():
    one, other = search(5), search(5)
    held = one.take()
    done = [*finish(other), train(one, held), *finish(one)]
    assert len(done) == len({str(changes) for changes, _ in done}) == 5
    assert len(finish(search(7))) == 2 and finish(search(7)) == []


def test_a_proposal_that_a_crash_tore_does_not_count():
    search(3)
    study().ask()
    assert len(finish(search(3))) == 3


def test_no_setting_is_tried_twice_when_there_are_few():
    done = finish(search(30, grid={"depth": "int(1,4)", "kind": ["a", None, [1, 2]]}))
    assert len(done) == len({str(changes) for changes, _ in done}) == 12


def test_a_setting_is_judged_by_the_mean_of_its_seeds_and_a_pruned_one_gets_no_more():
    done = finish(search(12, grid={"lr": "log(1e-5,1)", "seed_everything": "0,1"}))
    rates = [[changes["lr"] for changes, other in done if other == outcome] for outcome in ("finished", "pruned")]
    assert rates[1] and all(rates[0].count(rate) == 2 for rate in rates[0]) and not set(rates[0]) & set(rates[1])
    assert study().best_value == pytest.approx(min(abs(math.log10(rate) + 2) for rate in rates[0]) - 3.5)


@pytest.mark.parametrize(
    "grid, config, key",
    [(GRID | {"lr": "log(1,2)"}, None, "lr"), (GRID, {"steps": 5}, "steps"), ({"lr": GRID["lr"]}, None, "depth")],
)
def test_another_search_in_the_same_folder_is_refused(grid, config, key):
    search(1)
    with pytest.raises(InputError, match=f"began with another .*{key}"):
        search(1, grid=grid, config=config)
