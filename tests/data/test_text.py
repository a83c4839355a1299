import bz2
import gzip
import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest

import project
from project.data import text
from project.data.readers import decoding
from project.data.text import Text

from tests.helpers import assert_same_run, interrupted_in, small
from tests.made_up import prose

CLEAN = prose() + "😀\n"


def read(data):
    return bytes(data.info.vocabulary[token] for token in np.concatenate(list(data.splits.values())))


@pytest.mark.parametrize("block", [7, 1 << 22])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_marked_file_reads_as_the_clean_one(encoding, newline, block, monkeypatch):
    for module in (decoding, text):
        monkeypatch.setattr(module, "BLOCK", block)
    Path("clean.txt").write_bytes(CLEAN.encode())
    Path("saved.txt").write_text("\ufeff" + CLEAN, encoding=encoding, newline=newline)
    assert read(Text("saved.txt")) == CLEAN.encode()
    assert Text("saved.txt").info == Text("clean.txt").info


def test_such_a_file_gives_the_same_run_from_an_awkward_path(files, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("mon livre é.txt").write_text(prose(), encoding="utf-16", newline="\r\n")
    run = project.fit("text", small("text", files) | {"data.path": "~/mon livre é.txt"})
    assert run.config["data"]["init_args"]["path"] == str(tmp_path / "mon livre é.txt")
    assert_same_run(run, project.fit("text", small("text", files)))


def test_a_folder_is_joined_in_order_split_and_covered_by_the_vocabulary():
    Path("books/b").mkdir(parents=True)
    for name, content in {
        "a.txt": "a" * 90,
        "b/c.txt": "b" * 5,
        "d.md": "zzzzz",
        ".DS_Store": "\0",
        "Thumbs.db": "\0",
    }.items():
        Path("books", name).write_text(content)
    data = Text("books")
    assert {name: part.tolist() for name, part in data.splits.items()} == {
        "train": [0] * 90,
        "val": [1] * 5,
        "test": [2] * 5,
    }
    assert bytes(data.info.vocabulary) == b"abz"


def test_a_character_cut_off_by_the_end_is_dropped():
    Path("cut.txt").write_bytes(CLEAN.encode()[:-2])
    assert read(Text("cut.txt")) == prose().encode()


def test_other_encodings_have_two_ways_out(refused, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK", 16)
    Path("old.txt").write_bytes(content := b"x" * 31 + prose().replace("\n", "\r\n").encode("cp1252"))
    message = refused("fit", "--config", "text", "--data.path", "old.txt")
    assert all(
        part in message for part in ("old.txt", f"offset {content.index(0xE9)}\n", "--data.encoding", "--data.raw true")
    )
    assert read(Text("old.txt", encoding="cp1252")) == b"x" * 31 + prose().encode()
    assert read(Text("old.txt", raw=True)) == content


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b"a", "too short"),
        (b"ab" * 500, "too short"),
        ("plain".encode("utf-16-le"), "NUL at byte offset 1"),
    ],
)
def test_a_file_that_cannot_be_trained_on_is_named(content, message, refused):
    if content is not None:
        Path("book.txt").write_bytes(content)
    printed = refused("fit", "--config", "text", "--data.path", "book.txt")
    assert message in printed and "book.txt" in printed


def test_preparation_is_cached_by_content(capsys):
    Path("one.txt").write_text("abc" * 50)
    first = Text("one.txt").info
    assert Text(shutil.copy("one.txt", "two.txt")).info == first
    assert capsys.readouterr().err.count("preparing") == 1
    Path("one.txt").write_text("abd" * 50)
    assert read(Text("one.txt")) == b"abd" * 50


@pytest.mark.slow
def test_changed_data_is_refused_and_moved_data_is_not(files, refused, cli):
    with interrupted_in(2):
        project.fit(
            "text", small("text", files, run_dir="run") | {"data.path": shutil.copy(files / "corpus.txt", "book.txt")}
        )
    Path("book.txt").write_text(prose(seed=1), encoding="utf-8")
    assert "has changed since the run began" in refused("resume", "run")
    assert "has changed since the run began" in refused("test", "run", "--data.eval_batch_size", 2)
    Path("book.txt").write_text(prose().upper(), encoding="utf-8")
    assert "differs in its" in refused("test", "run", "--data.path", "book.txt")
    cli("resume", "run", "--data.path", files / "corpus.txt")
    assert_same_run("run", project.fit("text", small("text", files)))


def test_shakespeare_has_nanogpts_split(sample):
    _, _, data = project.build("shakespeare", {"data.path": sample("tinyshakespeare.txt")})
    assert (data.info.inputs, data.info.sizes) == (65, {"train": 1_003_854, "val": 111_540})


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_a_compressed_text_reads_as_the_clean_one(suffix, library, refused):
    (file := Path(f"book.txt.{suffix}")).write_bytes(packed := library.compress(CLEAN.encode()))
    assert read(Text(file)) == CLEAN.encode()
    file.write_bytes(packed[:-20])
    assert f"cannot read {file.absolute()}" in refused("fit", "--config", "text", "--data.path", file)


@pytest.mark.parametrize(("kind", "name"), [("zip", ".zip"), ("gztar", ".tar")])
def test_an_archive_is_named_as_such(kind, name, files, refused):
    archive = shutil.make_archive("books", kind, files, "corpus.txt")
    assert f"it is a {name} file" in refused("fit", "--config", "text", "--data.path", archive)


RECORDS = [{"id": 1, "text": 'a "café"\nsat\u2028on'}, {"text": None}, {"text": "the 😀 mat\r\n"}] * 9


@pytest.mark.parametrize("name", ["a.jsonl", "a.NDJSON", "a.json", "a.jsonl.gz"])
@pytest.mark.parametrize("escaped", [True, False])
def test_json_records_give_their_text(name, escaped, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK", 16)
    content = ("\ufeff" + "\r\n\r\n".join(json.dumps(record, ensure_ascii=escaped) for record in RECORDS)).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read(Text(name)).decode() == 'a "café"\nsat\u2028on\n\nthe 😀 mat\n\n' * 9
    assert read(Text(name, field=None)).startswith(b'{"id": 1')


def test_json_among_other_files_is_a_text_itself():
    Path("code").mkdir()
    Path("code/a.json").write_text('{"name": 1}\n' * 9)
    Path("code/b.py").write_text("pass\n" * 9)
    assert read(Text("code")) == b'{"name": 1}\n' * 9 + b"pass\n" * 9


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"body": "a"}', "its fields are: body"), ('{"text": [1]}', "no text"), ('{"text": "a', "no JSON record")],
)
def test_a_record_without_a_text_is_named(line, message, refused):
    Path("a.jsonl").write_text(f'{{"text": "a"}}\n{line}\n')
    printed = refused("fit", "--config", "text", "--data.path", "a.jsonl")
    assert message in printed and "line 2 of" in printed and "--data.field" in printed


@pytest.mark.parametrize(
    ("recipe", "setting"), [("text", "--data.split=[.nan, 0.1, 0.1]"), ("image_folder", "--data.val_fraction=.nan")]
)
def test_a_share_that_is_nan_is_refused(recipe, setting, files, refused):
    assert "nan" in refused("fit", "--config", recipe, "--data.path", small(recipe, files)["data.path"], setting)
