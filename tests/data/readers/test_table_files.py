import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from project.core.errors import InputError
from project.data.readers import table_files
from project.data.readers.cells import as_dates, as_numbers
from project.data.readers.table_files import find_column, read_table
from project.data.readers.targets import class_labels

CLEAN = 'id,size,note\n007,1.5,"a, b"\nNA,-20.25,café\n9,,c\n'


def written(text, name="t.csv", encoding="utf-8"):
    content = text.encode(encoding)
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return Path(name)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (CLEAN, "t.CSV"),
        (CLEAN, "t.csv.gz"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "t.csv"),
        (CLEAN.replace("\n", "\r"), "t.csv"),
        ("Sizes, 2024;;\n;;\nid;size;note\n007;1,5;a, b\n;;\nNA;-20,25;café\n9;NA;c\n;;\n", "t.csv"),
        ("Sizes\n\nid \tsize\tnote\n007\t1.5\ta, b\nNA\t-20.25\tcafé\n9\t?\tc", "t.tsv"),
        ('id, size, note\n007, "1,5", "a, b",\nNA, "-20,25", café,\n9, , c,\n   \n', "t.csv"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_table(text, name):
    frame = read_table(written(text, name), text=["ID"])
    assert list(frame["id"]) == ["007", "NA", "9"] and list(frame["note"]) == ["a, b", "café", "c"]
    np.testing.assert_array_equal(frame["size"], [1.5, -20.25, np.nan])


def test_quotes_in_a_tsv_are_text_unless_a_spreadsheet_put_them_there():
    plain = ['"open', "x, y", 'and "shut" again']
    assert list(read_table(written("\n".join(["text", *plain]), "t.tsv"))["text"]) == plain
    assert list(read_table(written('a\tb\n"two\nlines ""x"""\t1\n', "t.tsv"))["a"]) == ['two\nlines "x"']


def test_a_column_that_turns_to_text_late_is_text_throughout(monkeypatch):
    monkeypatch.setattr(table_files, "CHUNK", 2)
    frame = read_table(written("Title,,\ncode,n,m\n01,1,1\n02,2,2\n\n03,3,3\nx,4,4\n"))
    assert frame["code"].to_dict() == {3: "01", 4: "02", 6: "03", 7: "x"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of column names"),
        ("a,b\n", "has no rows"),
        ("ab,AB\n1,2\n", "two columns named ab"),
        ("a,b\n1,2\n3,4,5,6\n7,8\n", "as a table"),
        ("a,b,c\nfirst,1,2,3\n", "a name for every column"),
        ("a;b\n1.234;2\n", "--data.decimal"),
        ('a,b\n"1,234",2\n', "--data.decimal"),
        ("a,b\ncafé,2\n", "--data.encoding"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_table(written(text, encoding="cp1252"))


def test_thousands_are_read_once_the_decimal_mark_is_known():
    assert list(as_numbers(read_table(written("a;b\n1.000;2\n7;2\n"), decimal=",")["a"])) == [1000, 7]
    assert list(as_numbers(read_table(written('a,b\n"1,234.5",2\n\u22127,2\n'))["a"])) == [1234.5, -7]
    with pytest.raises(InputError, match="row 4 of t.csv has '2.5' in column a"):
        as_numbers(read_table(written("a;b\n1,5;2\n3,5;2\n2.5;2\n"))["a"])


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024/02/01"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["31.01.2024", "01.02.2024 00:00"],
        ["31 Jan 2024", "Feb 1, 2024"],
        ["2024-01-31T01:00+01:00", "2024-02-01T00:00Z"],
    ],
)
def test_dates_in_any_usual_form(cells):
    assert [str(date) for date in as_dates(pd.Series(cells), None).date] == ["2024-01-31", "2024-02-01"]


def test_the_order_of_day_and_month_is_never_guessed():
    with pytest.raises(InputError, match="either the day or the month"):
        as_dates(pd.Series(["01/02/2024"]), None)
    with pytest.raises(InputError, match="not a date like the others"):
        as_dates(pd.Series(["01/02/2024", "01/31/2024"]), True)


def test_a_mistyped_column_gets_the_nearest_name():
    frame = read_table(written(CLEAN))
    assert find_column(frame, " SIZE") == "size"
    with pytest.raises(InputError, match="no column sise; did you mean size"):
        find_column(frame, "sise")


def test_classes_are_matched_by_name():
    labels, classes = class_labels(pd.Series(["Yes", "None", "yes. ", None, "Yes", "NA", "a", "A"]))
    assert (classes, list(labels)) == (["A", "a", "None", "Yes"], [3, 2, 3, -1, 3, -1, 1, 0])
    assert class_labels(pd.Series(["10", "2.0", "2", "-1"]))[1] == ["-1", "2", "10"]
    with pytest.raises(InputError, match="'Yess' in column y, .* did you mean Yes"):
        class_labels(pd.Series(["Yess"], name="y"), classes)
