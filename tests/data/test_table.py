from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from project.core.errors import InputError
from project.core.protocols import DataContext
from project.data.readers import table_files
from project.data.readers.totals import totals_in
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
    area, floor, *towns, no_floor, _ = x.T.numpy()
    assert (np.diff(area[train["area"].argsort()]) >= 0).all()
    assert (area.mean(), area.std()) == pytest.approx((0, 1), abs=0.01)
    assert (no_floor == train["floor"].isna()).all() and not floor[no_floor == 1].any()
    names = data.info.preprocessing["columns"][0]["categories"]
    np.testing.assert_array_equal(np.transpose(towns), pd.get_dummies(train["town"])[names])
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


def test_a_column_can_be_told_to_be_categories_of_which_the_most_common_count():
    frame = flats().assign(code=["01"] * 100 + ["7"] * 60 + ["9"] * 40)
    column = loaded(frame, categories="code", max_categories=2).info.preprocessing["columns"][-1]
    assert column["categories"] == ["01", "7"]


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
        ({"target": "flat"}, "holds no classes: it has 200 different values in 200 rows"),
        ({"target": "advert"}, "holds no classes"),
        ({"time": "floor"}, "every row needs a time"),
        ({"time": "town"}, "data.time takes dates or numbers"),
        ({"time": "listed", "folds": 3}, "give only one"),
        ({"val_fraction": float("nan")}, "fraction"),
        ({"test_fraction": float("nan"), "time": "listed"}, "fraction"),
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


def test_running_out_of_memory_is_said_plainly(monkeypatch):
    monkeypatch.setattr(pd, "read_csv", lambda *_, **__: np.empty(2**60, np.uint8))
    with pytest.raises(InputError, match="out of memory while loading .*t.csv"):
        loaded(flats())


def shops(rows=60):
    area = np.random.default_rng(0).integers(20, 120, rows)
    return pd.DataFrame({"shop": [f"shop {n}" for n in range(rows)], "area": area, "y": area * 10 + area % 7})


def summed(frame, label, how="sum", **cells):
    return pd.DataFrame([{"shop": label, **frame[["area", "y"]].agg(how).round(1)} | cells])


@pytest.mark.parametrize(
    "parts",
    [
        lambda rows: [rows, summed(rows, "Total")],
        lambda rows: [rows, summed(rows, "")],
        lambda rows: [summed(rows, "All shops"), rows],
        lambda rows: [rows, summed(rows, "Summe:", y=700)],
        lambda rows: [rows, summed(rows, "", area="TOTAL")],
        lambda rows: [rows, summed(rows, "Total"), summed(rows, "Average", "mean")],
        lambda rows: [
            *(rows[:30], summed(rows[:30], "North total"), rows[30:], summed(rows[30:], "Subtotal")),
            summed(rows, "Grand Total"),
        ],
    ],
)
def test_rows_of_totals_are_left_out(parts):
    frame = pd.concat(parts(shops()))
    data = loaded(frame, target="y", labels=False)
    assert any(note.startswith(f"rows of totals in t.csv, left out: {len(frame) - 60} ") for note in data.notes)
    assert data.info.fingerprint == loaded(shops(), target="y", labels=False).info.fingerprint


def test_ordinary_rows_are_not_taken_for_totals():
    rng = np.random.default_rng(0)
    for _ in range(100):
        frame = pd.DataFrame(rng.integers(-3, 6, (rng.integers(8, 40), 3)), columns=["a", "b", "y"])
        frame.insert(0, "damage", rng.choice(["total", "partial", "none", "slight"], len(frame)))
        assert totals_in(frame, "y") == []
    assert totals_in(pd.concat([shops(), summed(shops(), "Total", y=9e5, area=700)], ignore_index=True), "y") == []


def test_time_holds_out_the_latest_rows_and_cuts_no_day_in_two():
    frame = flats().assign(listed=lambda rows: rows["listed"].str[:8] + "01")
    days = {name: frame["listed"].iloc[rows] for name, rows in loaded(frame, time="LISTED").divided.items()}
    assert days["train"].max() < days["val"].min() and days["val"].max() < days["test"].min()
    data = loaded(flats().assign(week=range(200)), time="week")
    assert list(data.divided["test"]) == list(range(180, 200)) and "numbers: area, floor, rent, week" in data.notes


def child_of(parent, frame, **options):
    frame.to_csv("child.csv", index=False)
    data = Table(**{"path": "child.csv", "target": "market"} | options)
    data.join_run(DataContext(parent=parent.info))
    return data


def test_a_run_from_a_parent_has_just_the_parents_columns():
    parent = loaded(flats(), ignore="rent")
    with pytest.raises(InputError, match="no input for: rooms"):
        child_of(parent, flats().assign(rooms=np.arange(200) % 5)).load()
    with pytest.raises(InputError, match="no input for: country"):  # which was constant then
        child_of(parent, flats().assign(country=["DE", "AT"] * 100)).load()
    with pytest.raises(InputError, match="need the input area"):
        child_of(parent, flats(), ignore="area").load()
    child = child_of(parent, flats(seed=1).assign(rooms=np.arange(200) % 5), ignore="rooms")
    assert child.info.preprocessing["columns"] == parent.info.preprocessing["columns"]
    assert {"left out (as in init_from): rent", "left out (ignored): rooms"} < set(child.notes)


def predicted_inputs(data, source):
    batches = list(data.read_input(source, data.info))
    return torch.cat([x for x, _ in batches]), sum((ids.get("flat", []) for _, ids in batches), [])


def test_a_rows_inputs_depend_on_that_row_alone_in_a_csv_in_parquet_and_in_a_frame(monkeypatch):
    rng = np.random.default_rng(0)
    frame = flats().assign(
        flat=[str(9007199254740993000 + n) for n in range(200)],
        part=rng.choice(["250.10", "250.1", "7.50", "007", "X9"], 200),
        region=rng.choice(["EU", "NA", "SA", ""], 200),
        price=rng.choice([2500, 7, 1.125, 80.5], 200),
    )
    written = frame.assign(
        listed=pd.to_datetime(frame["listed"]).dt.strftime("%d/%m/%Y"),
        price=frame["price"].map({2500: "2.500", 7: "7", 1.125: "1,125", 80.5: "80,5"}),
    )
    written.to_csv("t.csv", sep=";", decimal=",", index=False)
    data = loaded(target="rent", labels=False, val_fraction=0, test_fraction=0)
    trained, typed = inputs(data)[0], frame.astype({"flat": "int64", "listed": "datetime64[s]", "town": "category"})
    monkeypatch.setattr(table_files, "CHUNK", 30)
    for size in [1] * 15 + [2, 3, 20]:
        rows = rng.choice(200, size, replace=False)
        written.iloc[rows, ::-1].to_csv("new.csv", sep=rng.choice([";", "\t", ","]), decimal=",", index=False)
        typed.iloc[rows].to_parquet("new.parquet")
        for source in (Path("new.csv"), Path("new.parquet"), typed.iloc[rows], written.iloc[rows]):
            x, ids = predicted_inputs(data, source)
            assert torch.equal(x, trained[rows]) and list(map(str, ids)) == list(frame["flat"][rows])


def test_long_ids_with_gaps_are_not_rounded_in_parquet():
    ids = pd.array([9007199254740993001, None, 3], "Int64")
    table = pa.Table.from_pandas(flats(3).assign(flat=ids)).replace_schema_metadata()  # as another program writes it
    pq.write_table(table, "new.parquet")
    assert predicted_inputs(loaded(flats()), Path("new.parquet"))[1] == [9007199254740993001, None, 3]


def test_predict_counts_what_is_new_and_refuses_a_column_that_is_all_new(capsys):
    data, new = loaded(flats(), val_fraction=0, test_fraction=0), flats()[:10]
    new.loc[:2, "area"], new.loc[2:3, "listed"], new.loc[5, "town"] = 400, "2030-01-01", "Trier"
    predicted_inputs(data, new)
    assert capsys.readouterr().err.splitlines() == [
        "note: rows with a value outside the training range: 4 of 10 (area 3, listed 2)",
        "note: rows with a category that has no input of its own: 1 of 10 (town 1)",
    ]
    for name, cells in (("town", range(10)), ("area", None)):
        with pytest.raises(InputError, match=f"column {name} of the frame has no value that the run knows"):
            predicted_inputs(data, new.assign(**{name: cells}))
    data.kinds["town"] = "ignored"
    assert torch.equal(predicted_inputs(data, new.drop(columns="town"))[0][5], predicted_inputs(data, new)[0][5])


def test_the_real_penguins(sample):
    data = loaded(path=str(sample("tables/penguins_raw.csv")), target="species")
    assert {"left out (constant): Region, Stage", "left out (id-like): Individual ID", "dates: Date Egg"} < {
        *data.notes
    }
    assert data.notes[-1].startswith("ids in predictions: none")
