"""What `new` writes. `.ci/installed` runs the checks of such a project."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from project.core.settings.compose import ROOT, recipes
from project.scaffold import create
from project.scaffold.manual import MARK, Manual
from project.scaffold.selection import Selection
from project.scaffold.starts import sample_settings, start, write_samples

from tests.helpers import run_process


def written(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text(errors="replace") for path in files}


def extras(files):
    return tomllib.loads(files["pyproject.toml"])["project"]["optional-dependencies"].keys()


def test_it_keeps_what_the_recipe_needs_and_changes_only_the_name_in_it(cli, monkeypatch):
    monkeypatch.setattr(create, "reformat", lambda folder: False)
    assert "make format run" in cli("new", "our_lab", "--keep", "text_lstm")
    files = written("our_lab")
    assert {"our_lab/networks/lstm.py", "our_lab/commands/generate.py", "tests/data/test_tape.py"} <= files.keys()
    assert not {"our_lab/networks/gpt.py", "our_lab/data/cifar.py", "tests/data/test_cifar.py"} & files.keys()
    assert [path.stem for path in Path("our_lab/configs").glob("*.yaml")] == ["text_lstm"]
    assert "our_lab.cli fit --config text_lstm --data.path samples/corpus.txt" in files["README.md"]
    assert "hf" in extras(files) and "parquet" not in extras(files)
    assert "docs/resuming.md" in files and not {"docs/tables.md", "docs/performance.md"} & files.keys()
    for name, text in files.items():
        if name.endswith((".py", ".yaml")) and name not in ("our_lab/cli.py", "our_lab/data/__init__.py"):
            assert text.replace("our_lab", "project") == (ROOT / name.replace("our_lab", "project")).read_text(), name
        assert not re.search(r"(from|import( \w+,)*|-m|class_path:) project\b", text), name


@pytest.mark.slow
def test_a_project_in_plain_lightning_has_no_task_and_no_data_module_and_trains(cli, files):
    cli("new", "lab", "--keep", "gan")
    code = written("lab")
    assert not re.search(r"class (Task|DataModule)\b", "".join(code.values()))
    assert [name for name in code if name.endswith(".ipynb")] == ["notebooks/own_module.ipynb"]
    assert "hf" not in extras(code) and not re.search('"(new|generate)"', code["lab/cli.py"])
    words = ["--config", "gan", "--config", "debug", "--model.side", 12, "--data.path", files / "idx"]
    done = run_process(sys.executable, "-P", "-m", "lab.cli", "fit", *words, PYTHONPATH="lab")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("keep", ["gan", "deep_mlp", "text_finetune", "table_classifier fashion_mnist", ""])
def test_nothing_that_is_written_names_what_is_left_out(keep, cli):
    cli("new", "lab", *(["--keep", *keep.split()] if keep else []))
    files = written("lab")
    assert not any(name.startswith(("benchmarks", "lab/tools/new", "lab/commands/new")) for name in files)
    for name, text in files.items():
        indent = " *" if name.startswith("lab/") else ""
        for module in re.findall(rf"(?m)^{indent}from ((?:lab|tests|benchmarks)[\w.]*) import", text):
            assert {module.replace(".", "/") + ending for ending in (".py", "/__init__.py")} & files.keys(), name
        if name.endswith(".md"):
            assert all(Path("lab", name).parent.joinpath(to).exists() for to in re.findall(r"\]\(([\w./-]+)[#)]", text))
            assert {*re.findall(r"--config (\w+)", text)} & recipes().keys() <= {*(keep.split() or recipes())}, name
            assert all(f"lab/commands/{word}.py" in files for word in re.findall(r"lab\.cli ([a-z]+)", text)), name
            assert name == "README.md" or f"({name})" in files["README.md"]
        assert not re.search("make bench|-m benchmarks", text), name


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["image_folder", "npz_regressor", "table_classifier", "text_lstm"])
def test_a_recipe_that_takes_the_users_data_starts_on_its_sample(recipe, cli):
    write_samples([recipe], Path())
    cli("fit", "--config", *shlex.split(start(recipe)), "--trainer.max_steps", 1, "--trainer.accelerator", "cpu")


def test_every_recipe_that_asks_for_data_has_a_sample():
    write_samples(recipes(), Path())
    for recipe, file in recipes().items():
        if "add --data.path" in file.read_text():
            assert Path(sample_settings(recipe)["data.path"]).exists(), recipe


PAGE = """# Title

It is `deep_mlp`. Both `deep_mlp` and `gan` train. The examples use this run:

```bash
python -m project.cli fit --config deep_mlp --run_dir runs/a --model.optimizer.lr 1
```

This one has a schedule:

```bash
python -m project.cli fit --config deep_mlp --run_dir runs/b --model.schedule.warmup 0
python -m project.cli test runs/b
```

| recipe | is |
|---|---|
| `deep_mlp` | fast |
| `gan` | [plain](tables.md) |

## `generate`

Gone.

## Tasks
<!-- for: tasks/base.py -->

Gone.
"""


def test_a_page_loses_what_does_not_apply_and_its_examples_take_a_kept_recipe():
    assert Manual(Selection(["gan"])).page(PAGE).split("\n\n") == [
        "# Title",
        "Both `deep_mlp` and `gan` train. The examples use this run:",
        "```bash\npython -m project.cli fit --config gan --run_dir runs/a --model.lr 1\n```",
        "| recipe | is |\n|---|---|\n| `gan` | plain |\n",
    ]


def test_with_all_recipes_a_page_stays_as_it_is_and_its_marks_name_files():
    manual = Manual(Selection(list(recipes())))
    assert manual.page(PAGE) == MARK.sub("", PAGE)
    for page in (ROOT / "docs").glob("*.md"):
        for names in MARK.findall(page.read_text()):
            assert all(map(manual.files_named, names.split())), page


@pytest.mark.parametrize("name", ["my-lab", "2lab", "class", "torch", "tests", "café"])
def test_a_name_that_cannot_be_imported_is_refused(name, refused):
    assert name in refused("new", name) and not Path(name).exists()


def test_a_folder_with_files_and_an_unknown_recipe_are_refused(refused):
    assert "did you mean deep_mlp?" in refused("new", "lab", "--keep", "deepmlp")
    Path("lab").mkdir()
    Path("lab/notes.txt").write_text("mine")
    assert "not an empty folder" in refused("new", "lab") and written("lab") == {"notes.txt": "mine"}
