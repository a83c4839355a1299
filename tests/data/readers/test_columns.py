from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from project.core.errors import InputError
from project.data.readers import cells
from project.data.readers.columns import Column, Told, kind_of, read_columns
from project.data.readers.targets import new_target, read_target


def table(separator=",", **columns):
    frame = pd.DataFrame(columns)
    frame.attrs = {"path": "t.csv", "separator": separator}
    return frame


def read(trained, kind, new=None, separator=",", **told):
    """The `new` cells, as a run reads them that was trained on the others."""
    column = Column.of(table(separator, a=trained)["a"], kind, Told(**told), None)
    return list(read_columns(table(separator, a=new or trained), [column], Told(**told))["a"])


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("n", range(30), "id-like"),
        ("PassengerId", ["7", "3", "900"], "id-like"),
        ("order", ["9007199254740993007", "9007199254740993002"], "id-like"),
        ("paid", [7, 3, 900], "number"),
        ("n", [1, 1, None], "number"),
        ("n", ["12%", "7 %", "-"], "number"),
        ("n", ["yes", "No", "NA"], "boolean"),
        ("n", ["yes", "no", "maybe", "no"], "category"),
        ("n", ["2023_1", "2023_2", "2023_1"], "category"),
        ("n", ["2023-11", "2023-12"], "date"),
    ],
)
def test_the_kind_of_a_column(name, values, kind):
    assert kind_of(pd.Series(values, name=name), Told()) == kind


@pytest.mark.parametrize(
    ("trained", "new", "values"),
    [
        (["1,5", "1.000"], ["2.500", "7"], [2500, 7]),
        (["1.5", "1,000"], ["2.500", "2,500"], [2.5, 2500]),
        (["1.5"], ["83,7", "1.250,5 €"], [83.7, 1250.5]),  # these can mean only one thing
        (["(1.5)", "2"], ["($1,234.50)", "7-", "(12%)"], [-1234.5, -7, -0.12]),
        (["1,5"], [1.125, Decimal("2.500"), "3,5"], [1.125, 2.5, 3.5]),
        (
            ["1"],
            ["\u22127", "+1e3", " 12 %", "1\u00a0234.5", ".5", "NA", "-"],
            [-7, 1000, 0.12, 1234.5, 0.5, np.nan, np.nan],
        ),
    ],
)
def test_numbers_are_read_in_the_format_of_the_training_file(trained, new, values):
    np.testing.assert_array_equal(read(trained, "number", new), values)


@pytest.mark.parametrize("mark", ".,")
def test_the_fast_reading_of_numbers_is_that_of_each_cell(mark):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("0112359.,-+eE_ "), rng.integers(1, 7))) for _ in range(3000)]
    np.testing.assert_array_equal(cells.numbers(pd.Series(texts), mark), [cells.number(text, mark) for text in texts])


@pytest.mark.parametrize(
    ("trained", "new", "separator"),
    [(["1.234", "2"], None, ";"), (["1,234", "2"], None, ","), (["1.5"], ["83,7", "1.250"], ";")],
)
def test_a_number_that_may_be_a_thousand_times_another_is_refused(trained, new, separator):
    with pytest.raises(InputError, match="(?s)has '1[.,]2..' in column a, .*--data.decimal"):
        read(trained, "number", new, separator)
    assert max(read(trained, "number", new, separator, decimal="," if separator == ";" else ".")) > 1000


def test_another_column_may_show_that_a_file_has_the_other_decimal_mark():
    columns = [Column(name, "number", decimal=".") for name in "ab"]
    with pytest.raises(InputError, match="'1.250' in column b"):
        read_columns(table(a=["83,7"], b=["1.250"]), columns, Told())


def test_the_users_missing_words_take_the_place_of_the_usual_ones():
    for new in (["-999", "-999.00", "k.A.", "3"], [-999, -999.0, None, 3]):
        np.testing.assert_array_equal(read(["1"], "number", new, missing=["-999", "k.A."]), [np.nan] * 3 + [3])
    assert read(["NA", "?", "x"], "category", missing=["?"]) == ["NA", "", "x"]


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-01-31", "2024/02/01"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["31.01.2024", "01.02.2024 00:00"],
        ["31 Jan 2024", "Feb 1, 2024"],
        ["2024-01-31T01:00+01:00", "2024-02-01T00:00Z"],
    ],
)
def test_dates_in_any_usual_form(dates):
    assert [str(date.date()) for date in read(dates, "date")] == ["2024-01-31", "2024-02-01"]


def test_the_order_of_day_and_month_comes_from_training_or_the_user_and_not_from_a_neighbour():
    assert read(["13/02/2024"], "date", ["01/02/2024"])[0].month == 2
    assert read(["2024-01-31"], "date", ["01/02/2024"], day_first=False)[0].month == 1
    with pytest.raises(InputError, match="(?s)'01/02/2024' .* either the day or the month.*--data.day_first"):
        read(["2024-01-31"], "date", ["13/02/2024", "01/02/2024"])
    with pytest.raises(InputError, match="unlike the other dates"):
        read(["13/02/2024"], "date", ["01/31/2024"])


def test_a_date_gives_its_place_in_time_in_the_year_in_the_week_and_in_the_day():
    parts = Column("d", "date").quantities(pd.Series(read(["1970-02-02 06:30", None], "date")))
    assert [values[0] for values in parts.values()] == pytest.approx([32 + 6.5 / 24, 33, 0, 6.5])
    assert all(np.isnan(values[1]) for values in parts.values())


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["3.1", "3.10", "3.9"], ["3.1", "3.10", "3.9"]),
        (["117", "0117", "0"], ["0", "0117", "117"]),
        (["250", "250.0", "250.00", "250.01"], ["250", "250.0", "250.00", "250.01"]),
        (["10", "2", "2", "2.0", "-1"], ["-1", "2", "10"]),
        (["Yes", "Yes", "yes. ", "NO", "NO", "no", "NA", "None"], ["NO", "None", "Yes"]),
        (["EU", "NA", "SA", "N/A", ""], ["EU", "NA", "SA"]),
        (["NO", "YES", "NA"], ["NO", "YES"]),
        (["AA", "Aa", "aa", "a", "A"], ["A", "a", "AA", "Aa", "aa"]),
        (["m²", "two  spaces", "9007199254740993001", "9007199254740993002"], None),
    ],
)
def test_classes_are_as_they_were_written(written, classes):
    frame = table(y=written * 2)
    target = new_target(frame, "y", True, Told(), None)
    assert target.categories == (classes or sorted(written))
    labels, _ = read_target(table(y=target.categories), target, Told())
    assert list(labels) == list(range(len(target.categories)))


def test_another_spelling_finds_a_name_only_if_it_can_mean_no_other():
    names = ["0250", "7.50", "3.1", "08", "008", "Köln", "12"]
    found = {"250": 0, "250.0": 0, "7.5": 1, "3.10": -1, "8": -1, "KO\u0308LN": 5, "012": -1, "12.0": 6}
    assert dict(zip(found, cells.places(list(found), names), strict=True)) == found


def test_an_unknown_class_gets_the_nearest_name():
    with pytest.raises(InputError, match="'Yess' in column y, .* did you mean Yes"):
        read_target(table(y=["Yess"]), Column("y", "category", categories=["No", "Yes"]), Told())
