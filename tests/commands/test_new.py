"""What `new` writes. `.ci/installed` runs the checks of such a project."""

import re
from pathlib import Path

import pytest

from project.settings.compose import ROOT, recipes


def written(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


def test_it_keeps_what_the_recipe_needs_and_changes_only_the_name(cli):
    cli("new", "our_lab", "--keep", "text_lstm")
    files = written("our_lab")
    assert {"our_lab/networks/lstm.py", "our_lab/data/text.py", "tests/data/test_tape.py"} <= files.keys()
    assert not {"our_lab/networks/gpt.py", "our_lab/data/cifar.py", "tests/data/test_cifar.py"} & files.keys()
    assert [path.stem for path in Path("our_lab/configs").glob("*.yaml")] == ["text_lstm"]
    assert not Path("our_lab", "docs").exists() and "our_lab.cli fit --config text_lstm" in files.pop("README.md")
    for name, text in files.items():
        assert text.replace("our_lab", "project") == (ROOT / name.replace("our_lab", "project")).read_text(), name
        assert not re.search(r"(from|import( \w+,)*|-m|class_path:) project\b", text), name


@pytest.mark.parametrize("recipe", recipes())
def test_nothing_that_is_written_imports_what_is_left_out(recipe, cli):
    cli("new", "lab", "--keep", recipe)
    files = written("lab")
    for name, text in files.items():
        for module in re.findall(r"^\s*from ((?:lab|tests|benchmarks)[\w.]*) import", text, flags=re.MULTILINE):
            assert {module.replace(".", "/") + ending for ending in (".py", "/__init__.py")} & files.keys(), name
    assert f"tests/recipes/{recipe}.yaml" in files


@pytest.mark.parametrize("name", ["my-lab", "2lab", "class", "torch", "tests", "café"])
def test_a_name_that_cannot_be_imported_is_refused(name, refused):
    assert name in refused("new", name) and not Path(name).exists()


def test_a_folder_with_files_and_an_unknown_recipe_are_refused(refused):
    assert "did you mean deep_mlp?" in refused("new", "lab", "--keep", "deepmlp")
    Path("lab").mkdir()
    Path("lab/notes.txt").write_text("mine")
    assert "not an empty folder" in refused("new", "lab") and written("lab") == {"notes.txt": "mine"}
