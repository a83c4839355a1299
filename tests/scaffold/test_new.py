"""What `new` writes. `.ci/installed` runs the checks of such a project."""

import json
import re
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from project.core.errors import Interrupted
from project.core.settings.compose import PACKAGE, ROOT, recipes
from project.core.template import template_version
from project.scaffold import writing
from project.scaffold.selection import Selection
from project.scaffold.starts import sample_settings, start, write_samples
from project.scaffold.writing import files_in, renamed, template_files

from tests.helpers import run_process


def test_it_keeps_what_the_recipe_needs_and_changes_only_the_name_in_it(cli, monkeypatch):
    monkeypatch.setattr(writing, "reformat", lambda folder, paths: None)
    cli("new", "our_lab", "--keep", "text_lstm")
    files = files_in(Path("our_lab"), "**/*")
    assert {"our_lab/networks/lstm.py", "tests/data/test_tape.py", "tests/test_recipes.py"} <= files.keys()
    assert not {"our_lab/networks/gpt.py", "our_lab/data/cifar.py", "tests/data/test_cifar.py"} & files.keys()
    assert [path.stem for path in Path("our_lab/configs").glob("*.yaml")] == ["text_lstm"]
    assert b"our_lab.cli fit --config text_lstm --data.path samples/corpus.txt" in files["README.md"]
    assert files_in(ROOT, "docs/**/*").keys() <= files.keys()
    own = ("our_lab/cli.py", "our_lab/data/__init__.py", "our_lab/template.json", "README.md")
    for path, content in files.items():
        if path not in (*own, "own.mk", ".template-base") and not path.startswith("samples/"):
            original = (ROOT / path.replace("our_lab", "project")).read_bytes()
            assert content.replace(b"our_lab", b"project") == original, path
        assert not re.search(rb"(from|import( \w+,)*|-m|class_path:) project\b(?!\.cli new)", content), path
    record = json.loads(files["our_lab/template.json"])
    assert (record["name"], record["keep"]) == ("our_lab", ["text_lstm"])
    assert record["version"].startswith(template_version())


@pytest.mark.slow
def test_a_project_in_plain_lightning_has_the_core_byte_for_byte_and_no_task_and_trains(cli, files):
    cli("new", "a_lab_with_a_rather_long_name", "--keep", "gan")
    package = Path("a_lab_with_a_rather_long_name/a_lab_with_a_rather_long_name")
    assert files_in(package, "core/**/*") == files_in(PACKAGE, "core/**/*")
    assert [path.name for path in sorted(package.glob("tasks/*.py"))] == ["__init__.py", "gan.py"]
    assert '"new"' not in (package / "cli.py").read_text() and (package.parent / "tests/test_recipes.py").exists()
    words = ["--config", "gan", "--config", "debug", "--model.side", 12, "--data.path", files / "idx"]
    done = run_process(sys.executable, "-P", "-m", f"{package.name}.cli", "fit", *words, PYTHONPATH=package.name)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("keep", ["gan", "deep_mlp", "text_finetune", "table_classifier fashion_mnist", ""])
def test_no_code_imports_what_is_left_out(keep):
    files = Selection("lab", keep.split(), template_files("lab"), previous={}).contents()
    for path, content in files.items():
        if path.endswith(".py"):
            for module in re.findall(r"(?m)^ *from ((?:lab|tests|benchmarks)[\w.]*) import", content.decode()):
                assert {module.replace(".", "/") + ending for ending in (".py", "/__init__.py")} & files.keys(), path
    assert b"benchmarks" not in files["Makefile"], "such a target belongs in own.mk"


def test_files_are_picked_by_every_form_of_import_and_by_nothing_else():
    template = {
        "configs/r.yaml": "model: lab.tasks.a.A  # unlike lab.networks.unused.Net",
        "lab/api.py": "",
        "lab/tasks/a.py": '"""See lab.networks.unused."""\nfrom . import b\ndef f():\n    import lab.networks.c as c',
        "lab/tasks/b.py": "from ..networks.deep import (\n    d,\n)\nfrom lab.data import Lazy",
        "lab/data/__init__.py": 'HOMES = {\n    "Lazy": "lab.data.lazy",\n    "Other": "lab.data.other",\n}\n',
        **dict.fromkeys(["lab/networks/c.py", "lab/networks/deep/__init__.py", "lab/networks/deep/d.py"], ""),
        **dict.fromkeys(["lab/data/lazy.py", "lab/core/table.json", "docs/guides/page.md", "tests/helper.py"], ""),
        "tests/tasks/test_a.py": "from tests import helper\nfit('r')",
    }
    left_out = {
        **dict.fromkeys(["lab/networks/unused.py", "lab/data/other.py", "tests/core/test_core.py"], ""),
        "configs/other.yaml": "model: lab.networks.unused.Net",
        "tests/tasks/test_recipe.py": "fit('other')",
        "tests/tasks/test_class.py": "fit({'model': 'lab.networks.unused.Net'})",
        "tests/tasks/test_helped.py": "import tests.far",
        "tests/far.py": "import lab.data.other",
    }
    encoded = {path: text.encode() for path, text in (template | left_out).items()}
    files = Selection("lab", ["r"], encoded, previous={}).contents()
    assert files.keys() == template.keys()
    assert files["lab/data/__init__.py"] == b'HOMES = {\n    "Lazy": "lab.data.lazy",\n}\n'


def test_the_name_changes_only_where_it_means_the_package():
    same = b"[project.scripts] wandb.project, a project. `project.cli new x`"
    text = b'import project\nfrom project import fit; project.Run "project" ../project/data/ "project[hf]" '
    assert renamed(text + same, "lab") == text.replace(b"project", b"lab") + same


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


@pytest.mark.parametrize(
    ("target", "fault", "status"),
    [("far/down/lab", OSError(28, "No space left"), 2), ("empty", Interrupted(signal.SIGTERM), 143)],
)
def test_a_failure_or_a_signal_leaves_nothing_behind(target, fault, status, cli, monkeypatch):
    Path("empty").mkdir()
    before, copytree = set(Path().rglob("*")), shutil.copytree

    def partly(*args, **kwargs):
        copytree(*args, **kwargs)
        raise fault

    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    monkeypatch.setattr(shutil, "copytree", partly)
    cli("new", target, "--keep", "gan", status=status)
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("name", ["my-lab", "2lab", "class", "torch", "tests", "café"])
def test_a_name_that_cannot_be_imported_is_refused(name, refused):
    assert name in refused("new", name) and not Path(name).exists()


def test_a_folder_with_files_and_an_unknown_recipe_are_refused(refused):
    assert "did you mean deep_mlp?" in refused("new", "lab", "--keep", "deepmlp")
    Path("lab").mkdir()
    Path("lab/notes.txt").write_text("mine")
    assert "not an empty folder" in refused("new", "lab") and files_in(Path("lab"), "**/*") == {"notes.txt": b"mine"}
