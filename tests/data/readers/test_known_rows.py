"""No figure counts a row that was trained on, or a copy of one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from project.core.errors import InputError
from project.core.protocols import DataContext
from project.data.table import Table


def noise(rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(rows, 3)).round(6), columns=list("abc")).assign(y=rng.choice(["u", "v"], rows))


def survey(rows, seed=0):
    """So few kinds of row that each is there many times."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {"a": rng.choice(list("pqr"), rows), "b": rng.integers(9, size=rows), "y": rng.integers(2, size=rows)}
    )


def splits_of(frame, context=None, **options):
    frame.to_csv("t.csv", index=False)
    data = Table(**{"path": "t.csv", "target": "y"} | options)
    data.join_run(context or DataContext())
    assert data.info
    return data, {name: frame.iloc[rows] for name, rows in data.divided.items()}


def trained(frame, **options):
    """The contexts of an evaluation and of a run that starts from it, and its splits."""
    data, splits = splits_of(frame, **options)
    Path("run").mkdir()
    data.store(Path("run"))
    evaluation = DataContext(stored=data.info, weights_from=Path("run"), evaluating=True)
    return evaluation, DataContext(parent=data.info, weights_from=Path("run")), splits


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"categories": "c"}])
def test_copies_stay_in_one_split_whatever_their_ids(options):
    frame = noise(100).sample(400, replace=True, random_state=0).assign(id=range(400))
    frame.iloc[::20, 3] = "u"  # a few are even labelled differently
    data, splits = splits_of(frame, **options)
    assert sum(part["a"].nunique() for part in splits.values()) == frame["a"].nunique()
    assert len(splits["test"]) > 20 and any("copies" in note for note in data.notes)


@pytest.mark.parametrize(
    "frame",
    [
        survey(1000),
        pd.DataFrame({"a": list("pqr") * 30, "b": list("stu") * 30, "y": [1, 2, 3] * 30}),
        pd.DataFrame({"a": [f"part {n % 50}" for n in range(1000)], "y": np.arange(1000) % 50 % 3}),
    ],
)
def test_rows_that_repeat_by_nature_are_split_like_any_others(frame):
    _, splits = splits_of(frame)
    assert len(splits["train"].drop_duplicates()) == len(frame.drop_duplicates())
    assert len(splits["test"]) == pytest.approx(len(frame) / 10, abs=1)


def test_a_split_in_its_own_file_loses_the_rows_that_training_has():
    pd.concat([noise(100)[:7], noise(30, seed=1)]).to_parquet("test.parquet")
    data, _ = splits_of(noise(100), test_path="test.parquet", val_fraction=0)
    assert (
        data.info.sizes["test"] == 30 and "rows of test.parquet that are also training rows, left out: 7" in data.notes
    )


@pytest.mark.parametrize("options", [{}, {"time": "a"}, {"folds": 4, "fold": 1}])
@pytest.mark.parametrize("make", [noise, survey])
def test_the_runs_own_table_is_split_as_it_was_whatever_the_settings_say(make, options):
    frame = make(300).assign(a=lambda rows: rows["a"] if make is noise else rows["b"] % 5)
    evaluation, _, before = trained(frame, **options)
    data, after = splits_of(frame, evaluation, **options | {"split_seed": 5, "test_fraction": 0.5})
    assert data.info.fingerprint == evaluation.stored.fingerprint and after["test"].equals(before["test"])


@pytest.mark.parametrize("make", [noise, survey])
def test_a_new_table_is_scored_whole_and_a_grown_one_without_its_trained_rows(make, capsys):
    evaluation, _, before = trained(make(300))
    assert len(splits_of(make(50, seed=1), evaluation)[1]["test"]) == 50
    grown = pd.concat([make(300), make(50, seed=1)], ignore_index=True)
    _, after = splits_of(grown, evaluation)
    for name in ("val", "test"):
        assert list(after[name].index) == [*before[name].index, *range(300, 350)]
    assert "all its 50 new rows count; 240 that it trained on are left out" in capsys.readouterr().err


def test_trained_rows_are_known_when_they_are_shuffled_relabelled_and_saved_in_another_way():
    evaluation, _, before = trained(noise(200))
    frame = noise(200).assign(y="u", note="x").sample(frac=1, random_state=0).iloc[:, ::-1].rename(columns=str.upper)
    frame.to_parquet("other.parquet")
    assert set(splits_of(frame, evaluation, path="other.parquet")[1]["test"].index) == set(before["test"].index)
    with pytest.raises(InputError, match="trained on every row"):
        splits_of(before["train"], evaluation)


@pytest.mark.parametrize("options", [{}, {"time": "b"}, {"folds": 3}, {"group": "b"}])
@pytest.mark.parametrize("own", [["test"], ["val"], ["val", "test"]])
@pytest.mark.parametrize("make", [noise, survey, lambda rows, seed=0: noise(rows, seed).round(1)])
def test_files_that_share_rows_give_the_same_splits_to_a_resume_and_an_evaluation(make, own, options):
    frame = make(300).sample(330, replace=True, random_state=0, ignore_index=True)
    for seed, name in enumerate(own, 1):
        shared = frame.sample(90, random_state=seed)
        shared.iloc[:20, -1] = frame.iloc[0, -1]  # some with another target
        pd.concat([shared, make(40, seed), make(20, 9)]).to_csv(f"{name}.csv", index=False)
        options = options | {f"{name}_path": f"{name}.csv"}
    evaluation, _, _ = trained(frame, **options)
    for context in (evaluation, replace(evaluation, evaluating=False)):
        info = splits_of(frame, context, **options)[0].info
        assert (info.sizes, info.fingerprint) == (evaluation.stored.sizes, evaluation.stored.fingerprint)


def test_a_new_table_counts_even_if_the_run_has_a_test_file():
    noise(30, seed=1).to_csv("test.csv", index=False)
    evaluation, _, _ = trained(noise(100), test_path="test.csv")
    assert splits_of(noise(45, seed=2), evaluation, test_path="test.csv")[0].info.sizes["test"] == 45
    pd.concat([noise(100), noise(20, seed=3)]).to_csv("more.csv", index=False)
    assert splits_of(noise(100), evaluation, test_path="more.csv")[0].info.sizes["test"] == 10 + 20  # 10 validated


def test_new_rows_of_a_trained_group_are_not_scored():
    frame = noise(260).assign(patient=np.arange(260) % 40)
    evaluation, _, before = trained(frame[:200], group="patient")
    assert set(splits_of(frame, evaluation, group="patient")[1]["test"]["patient"]) == set(before["test"]["patient"])


@pytest.mark.parametrize("options", [{}, {"split_seed": 3}, {"folds": 2}])
def test_a_run_holds_out_no_row_that_its_parent_trained_on(options):
    _, child, before = trained(noise(200))
    data, after = splits_of(noise(400)[100:], child, **options)
    assert len(after["test"]) and not {*after["val"]["a"], *after["test"]["a"]} & set(before["train"]["a"])
    data.store(Path("run"))
    evaluation = DataContext(stored=data.info, weights_from=Path("run"), evaluating=True)
    assert not set(splits_of(noise(200), evaluation, **options)[1]["test"]["a"]) & set(before["train"]["a"])
