import gzip
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from project.core.errors import InputError
from project.data.readers import table_files
from project.data.readers.table_files import column_of, read_chunks, read_table

CLEAN = 'id,size,note\n007,1.50,"a, b"\nNA,-20.25,café\n9,,c\n'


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
        ("Sizes, 2024;;\n;;\nid;size;note\n007;1.50;a, b\n;;\nNA;-20.25;café\n9;;c\n;;\n", "t.csv"),
        ("Size\n\nid \tsize\tnote\n007\t1.50\ta, b\nNA\t-20.25\tcafé\n9\t\tc", "t.tsv"),
        ('id, size, note\n007, "1.50", "a, b",\nNA, "-20.25", café,\n9, , c,\n   \n', "t.csv"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cells(text, name):
    assert read_table(written(text, name), "size").to_dict("list") == {
        "id": ["007", "NA", "9"],
        "size": ["1.50", "-20.25", ""],
        "note": ["a, b", "café", "c"],
    }


def test_rows_keep_their_numbers_from_chunk_to_chunk(monkeypatch):
    monkeypatch.setattr(table_files, "CHUNK", 2)
    frame = read_table(written("Title,,\ncode,n,m\n01,1,1\n02,2,2\n\n03,3,3\nx,4,4\n"))
    assert frame["code"].to_dict() == {3: "01", 4: "02", 6: "03", 7: "x"}


@pytest.mark.parametrize("between", [0, 1, 50])
@pytest.mark.parametrize("closing", ['a nail of 5"', 'and "shut" again', "never shut"])
def test_a_stray_quote_in_a_tsv_is_text(between, closing):
    texts = ['"open', *["x, y"] * between, closing, "last"]
    for line in ("{}\tno", "no\t{}"):
        frame = read_table(written("\n".join(map(line.format, ["text", *texts])), "t.tsv"))
        assert list(frame["text"]) == texts


@pytest.mark.parametrize("separator", ["\t", ","])
def test_cells_that_a_program_quoted_are_unquoted(separator):
    frame = pd.DataFrame({"a": ["1", "2"], "text": ['two, or\nthree, "x"\nlines', '"quoted"'], "b": ["3", "4"]})
    frame.to_csv("t.csv", sep=separator, index=False)
    assert read_table(Path("t.csv")).to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
@pytest.mark.parametrize("first", ["so; so", "plain, text", "a|b", '"open'])
def test_a_file_of_one_column_is_never_cut_and_keeps_its_empty_cells(name, first):
    texts = [first, "", "good; or bad", "", "fine; or not"]
    (frame,) = read_chunks(written("\n".join(["Text", *texts, "", ""]), name), "text", alone=True)
    assert frame.to_dict("list") == {"Text": texts}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of column names"),
        ("a,b\n", "has no rows"),
        ("ab,AB\n1,2\n", "two columns named ab"),
        ("a,b\n1,2\n3,4,5,6\n7,8\n", "as a table"),
        ("a,b,c\nfirst,1,2,3\n", "a name for every column"),
        ("a,b\ncafé,2\n", "--data.encoding"),
        ('a,b\n1,x\n2,"open\n' + "3,x\n" * 20 + '4,a 5"\n', "line 3 of t.csv opens a quote"),
        ('a,b\n1,"open\n2,x\n3,"y, z"\n', "line 2 of t.csv opens a quote"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_table(written(text, encoding="cp1252"))


def test_a_table_beyond_the_memory_is_refused_before_it_is_read_whole(monkeypatch):
    monkeypatch.setattr(table_files, "CHUNK", 200)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=40_000))
    with pytest.raises(InputError, match=r"the first (1,)?\d{3} rows of t.csv alone would take .* of memory"):
        read_table(written("a,b\n" + "1,2\n" * 10_000))


def test_a_mistyped_column_gets_the_nearest_name():
    frame = read_table(written(CLEAN))
    assert column_of(frame, " SIZE").name == "size"
    with pytest.raises(InputError, match="no column sise; did you mean size"):
        column_of(frame, "sise")
