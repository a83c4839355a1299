from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from project.core.errors import InputError
from project.core.protocols import DataContext
from project.data.readers.columns import Column, kind_of
from project.data.table import Table

from tests.made_up import flats


def loaded(frame=None, **options):
    if frame is not None:
        frame.to_csv("t.csv", index=False)
    data = Table(**{"path": "t.csv", "target": "market"} | options)
    assert data.info
    return data


def inputs(data, split="train"):
    return data.splits[split].gather(torch.arange(len(data.splits[split])))


def test_the_notes_say_how_each_column_was_taken():
    frame = flats()
    frame.loc[[3, 7], "market"] = None
    data = loaded(frame, ignore=["RENT"])
    assert set(data.notes) == {
        "2 classes: cheap, dear",
        "rows without a target in t.csv, left out: 2",
        "numbers: area, floor",
        "categories: town (3)",
        "booleans: lift",
        "dates: listed",
        "left out (id-like): flat",
        "left out (constant): country",
        "left out (free text): advert",
        "left out (ignored): rent",
    }
    assert sum(data.info.sizes.values()) == 198 and data.info.preprocessing["id"] == "flat"


def test_inputs_keep_the_order_of_numbers_and_mark_categories_and_gaps():
    frame = flats()[["town", "area", "floor", "rent"]]
    data = loaded(frame, target="rent", labels=False)
    (x, y), train = inputs(data), frame.iloc[data.divided["train"]]
    area, floor, *towns, no_floor = x.T.numpy()
    assert (np.diff(area[train["area"].argsort()]) >= 0).all()
    assert (area.mean(), area.std()) == pytest.approx((0, 1), abs=0.01)
    assert (no_floor == train["floor"].isna()).all() and not floor[no_floor == 1].any()
    names = data.info.preprocessing["columns"][0]["categories"]
    np.testing.assert_array_equal(np.transpose(towns), pd.get_dummies(train["town"].str.lower())[names])
    np.testing.assert_allclose(y[:, 0], (train["rent"] - train["rent"].mean()) / train["rent"].std(ddof=0), atol=1e-6)


def test_nothing_is_fitted_on_held_out_rows():
    frame = flats()
    before = loaded(frame)
    held_out = np.append(before.divided["val"], before.divided["test"])
    frame.loc[held_out, ["area", "town"]] = 1e9, "Atlantis"
    after = loaded(frame)
    assert after.info.preprocessing == before.info.preprocessing
    assert torch.equal(inputs(after)[0], inputs(before)[0]) and not inputs(after, "val")[0][:, -4:-1].any()


def spreadsheet(frame):
    frame = frame.rename(columns=str.upper).assign(TOWN=frame["town"].str.upper(), LIFT=frame["lift"] == "yes")
    frame["LISTED"] = pd.to_datetime(frame["LISTED"]).dt.strftime("%d.%m.%Y")
    frame["RENT"] = [f"{rent:_.2f} €".replace(".", ",").replace("_", ".") for rent in frame["RENT"]]
    lines = frame.to_csv(sep=";", decimal=",", index=False).splitlines()
    text = "\r\n".join(["Flats in 2024" + ";" * 9, ";" * 9, *lines[:50], ";" * 9, *lines[50:], ""])
    Path("saved.csv").write_text(text, encoding="utf-8-sig")
    return "saved.csv"


def parquet(frame):
    frame = frame.astype({"town": "category", "floor": "Int64", "listed": "datetime64[s]"})
    frame.assign(lift=frame["lift"] == "yes").set_index("flat").to_parquet("saved.parquet")
    return "saved.parquet"


def zipped_tsv(frame):
    frame.to_csv("saved.tsv.zip", sep="\t", index=False, na_rep="NA")
    return "saved.tsv.zip"


@pytest.mark.parametrize("save", [spreadsheet, parquet, zipped_tsv])
def test_a_table_saved_in_another_way_gives_the_same_inputs(save):
    assert loaded(path=save(flats())).info.fingerprint == loaded(flats()).info.fingerprint


def test_splits_in_files_of_their_own_match_columns_and_classes_by_name():
    other = flats(30, seed=1).query("market == 'dear'")
    other.iloc[:, ::-1].to_csv("test.csv", index=False)
    other.to_csv("val.csv", index=False)
    data = loaded(flats(), val_path="val.csv", test_path="test.csv")
    assert data.info.sizes == {"train": 200, "val": len(other), "test": len(other)}
    assert torch.equal(inputs(data, "val")[0], inputs(data, "test")[0]) and inputs(data, "test")[1].eq(1).all()
    assert data.sample_ids("test") == {"flat": list(other["flat"])}


def test_validation_rows_beyond_the_limit_go_to_training(files):
    data = Table(path=str(files / "flats.csv"), target="rent", labels=False, max_val_rows=5)
    assert data.info.sizes == {"train": 175, "val": 5, "test": 20}


def test_weights_in_use_keep_their_preprocessing():
    trained = loaded(flats(), target="rent", labels=False).info
    flats(seed=1).to_csv("new.csv", index=False)
    data = Table(path="new.csv", target="rent", labels=False)
    data.join_run(DataContext(stored=trained))
    assert data.info.preprocessing == trained.preprocessing and data.info.fingerprint != trained.fingerprint


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("n", range(30), "id-like"),
        ("PassengerId", [7, 3, 900], "id-like"),
        ("paid", [7, 3, 900], "number"),
        ("n", [1, 1, None], "number"),
        ("n", ["12%", "7 %", "-"], "number"),
        ("n", ["yes", "no", "maybe", "no"], "category"),
        ("n", ["A", "B", "A"], "category"),
        ("n", ["Ok", "OK ", "ok"], "constant"),
        ("n", [None, None], "constant"),
    ],
)
def test_the_kind_of_a_column(name, values, kind):
    assert kind_of(pd.Series(values, name=name)) == kind


def test_a_date_gives_its_place_in_time_in_the_year_in_the_week_and_in_the_day():
    parts = Column("d", "date").quantities(pd.Series(["1970-02-02 06:30", None]))
    assert [values[0] for values in parts.values()] == pytest.approx([32 + 6.5 / 24, 33, 0, 6.5])
    assert all(np.isnan(values[1]) for values in parts.values())


def test_a_column_can_be_told_to_be_categories_of_which_the_most_common_count():
    frame = flats().assign(code=["01"] * 100 + ["7"] * 60 + ["9"] * 40)
    column = loaded(frame, categories="code", max_categories=2).info.preprocessing["columns"][-1]
    assert column["categories"] == ["1", "7"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "add --data.target .* flat, area"),
        ({"target": "markt"}, "no column markt; did you mean market"),
        ({"ignore": ["rnt"]}, "did you mean rent"),
        ({"target": "rent"}, "use a regressor"),
        ({"labels": False}, "train a classifier"),
        ({"target": "country"}, "at least 2"),
        ({"group": "floor"}, "every row needs a group"),
        ({"ignore": ["area", "town", "floor", "lift", "listed", "rent"]}, "no column to learn from"),
        ({"val_path": "absent.csv"}, "data.val_path"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        loaded(flats(), **options)


def test_a_slip_among_numbers_is_named():
    frame = flats().astype({"area": object})
    frame.loc[10, "area"] = "4O.5"
    with pytest.raises(InputError, match="row 12 of .*t.csv has '4O.5' in column area"):
        loaded(frame)


def test_the_real_penguins(sample):
    data = loaded(path=str(sample("tables/penguins_raw.csv")), target="species")
    assert {"left out (constant): Region, Stage", "left out (id-like): Individual ID", "dates: Date Egg"} < {
        *data.notes
    }
    assert data.notes[-1].startswith("ids in predictions: none")
