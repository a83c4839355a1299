import errno
import os
from pathlib import Path

import pytest

from project.core.errors import InputError
from project.core.runs.outputs import output


def write(name, text, *beside):
    with output(Path(name), *beside) as partial:
        for file in (partial, *map(partial.with_name, beside)):
            file.write_text(text)


def contents(folder="out"):
    return {file.name: file.read_text() for file in Path(folder).iterdir()}


def test_an_earlier_output_is_replaced_and_keeps_its_mode():
    write("out/model", "old", "model.json")
    os.chmod("out/model", 0o600)
    Path("out").rename("moved")
    write("moved/model", "new", "model.json")
    assert contents("moved") == {"model": "new", "model.json": "new"}
    assert Path("moved/model").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("edited", ["model", "model.json"])
def test_what_we_did_not_write_is_refused_before_the_work(edited):
    write("out/model", "old", "model.json")
    Path("out", edited).write_text("my notes")
    with pytest.raises(InputError, match=f"{edited} exists"), output(Path("out/model"), "model.json"):
        pytest.fail("the work began")
    assert contents() == {"model": "old", "model.json": "old", edited: "my notes"}


def test_a_full_disk_leaves_all_the_old_files():
    write("out/model", "old", "model.json")
    with pytest.raises(InputError, match="No space"), output(Path("out/model"), "model.json") as partial:
        partial.write_text("new")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert contents() == {"model": "old", "model.json": "old"}


def test_two_writers_do_not_mix():
    with output(Path("out/rows")) as partial, partial.open("w") as first:
        first.write("a" * 10_000)
        write("out/rows", "b" * 30_000)
        first.write("a")
    assert contents() == {"rows": "a" * 10_001}


def test_a_folder_is_replaced_whole_unless_it_holds_a_file_of_the_users():
    def export(name):
        with output(Path("out")) as partial:
            partial.mkdir()
            (partial / name).write_text(name)

    export("first")
    export("second")
    Path("out/README.md").write_text("mine")
    with pytest.raises(InputError, match="README.md exists"):
        export("third")
    assert contents() == {"second": "second", "README.md": "mine"}
