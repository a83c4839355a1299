"""`upgrade`, between a copy of this template and a project that the copy has written."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from project.core import upgrading
from project.core.errors import InputError, RunError
from project.core.runs.git import git
from project.core.settings.compose import ROOT
from project.scaffold.writing import files_in

from tests.helpers import assert_same_run, run_process

pytestmark = pytest.mark.slow
LAB, TEMPLATE = Path("lab"), Path("template")
NETWORK = "networks/dcgan.py"


def commit(folder, later=0):
    """The template's commits need an order in time."""
    git("init", "--quiet", cwd=folder)
    git("add", "--all", cwd=folder)
    date = {"GIT_COMMITTER_DATE": f"{1_700_000_000 + later} +0000"}
    git("-c", "user.name=A", "-c", "user.email=a@localhost", "commit", "-m", "Work", cwd=folder, env=date)


def append(file, text):
    file.write_text(file.read_text() + text)


def upgrade(project=LAB, source=TEMPLATE):
    return upgrading.upgrade(project.absolute() / "lab", str(source))


def contents(folder):
    return {path: content for path, content in files_in(folder, "**/*").items() if not path.startswith(".git/")}


def new(template, folder, *keep):
    done = run_process(sys.executable, "-PBm", "project.cli", "new", folder, "--keep", *keep, PYTHONPATH=str(template))
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """The template had uncommitted work at `new`, so no commit of it can give the base."""
    folder = tmp_path_factory.mktemp("generated")
    parts = ["project/**/*", "configs/**/*", "tests/*.py", "tests/recipes/*", "pyproject.toml", ".gitignore", ".ci/run"]
    for path in files_in(ROOT, *parts):
        (folder / TEMPLATE / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, folder / TEMPLATE / path)
    commit(folder / TEMPLATE)
    append(folder / TEMPLATE / "project" / NETWORK, "\n\n# Not committed\n")
    new(folder / TEMPLATE, folder / LAB, "gan")
    commit(folder / LAB)
    return folder


@pytest.fixture(autouse=True)
def copied(generated):
    """Git knows nobody, and has none of this machine's settings."""
    shutil.copytree(generated, ".", dirs_exist_ok=True)
    Path("gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    os.environ.update(GIT_CONFIG_GLOBAL=os.path.abspath("gitconfig"), GIT_CONFIG_NOSYSTEM="1")


def test_generate_edit_train_upgrade_resume():
    new(TEMPLATE.absolute(), "deep/lab", "deep_mlp")
    project = Path("deep/lab")
    network = project / "lab/networks/deep_mlp.py"
    network.write_text("# Mine\n" + network.read_text())
    commit(project)
    script = """if True:
        import lab
        from tests.helpers import interrupted_in, small
        lab.fit("deep_mlp", small("deep_mlp", None, run_dir="whole"))
        with interrupted_in(3):
            lab.fit("deep_mlp", small("deep_mlp", None, run_dir="stopped"))
    """

    def python(*words):
        done = run_process(sys.executable, *words, PYTHONPATH=str(project))
        assert done.returncode == 0, done.stderr
        return done.stdout

    python("-c", script)
    for path in ("networks/deep_mlp.py", "core/errors.py", "networks/gpt.py"):
        append(TEMPLATE / "project" / path, "\n\nFIXED = True\n")
    commit(TEMPLATE, later=1)
    version = git("rev-parse", "HEAD", cwd=TEMPLATE)[:7]
    said = python("-m", "lab.cli", "upgrade", "--from", TEMPLATE.absolute().as_uri())
    assert f"+g{version}, which changes 2 " in said
    assert network.read_text().startswith("# Mine\n") and network.read_text().endswith("FIXED = True\n")
    assert not git("status", "--porcelain", cwd=project)
    assert files_in(project / "lab", "core/**/*") == files_in(TEMPLATE / "project", "core/**/*")
    assert version in python("-c", "from lab.core.template import *; print(template_version())")
    python("-m", "lab.cli", "resume", "stopped")
    assert_same_run("whole", "stopped")


def test_with_nothing_for_the_project_nothing_changes():
    append(TEMPLATE / "project/networks/gpt.py", "# Not kept\n")
    commit(TEMPLATE, later=1)
    before = contents(LAB)
    assert upgrade().changed == []
    assert contents(LAB) == before and git("rev-list", "--count", "HEAD", cwd=LAB) == "1"


def test_added_removed_and_renamed_files_arrive_and_what_the_user_deleted_stays_deleted():
    append(LAB / "lab" / NETWORK, "# Mine\n")
    (LAB / "configs/overlays/gpu.yaml").unlink()
    (LAB / "configs/mine.yaml").write_text("seed: 1\n")
    commit(LAB)
    (TEMPLATE / "project" / NETWORK).rename(TEMPLATE / "project/networks/pair.py")
    task = TEMPLATE / "project/tasks/gan.py"
    task.write_text(task.read_text().replace("networks.dcgan", "networks.pair"))
    (TEMPLATE / "project/core/added.py").write_text("A = 1\n")
    (TEMPLATE / "configs/overlays/ddp.yaml").unlink()
    append(TEMPLATE / "configs/overlays/gpu.yaml", "# Changed\n")
    merge = upgrade()
    assert (merge.conflicts, merge.left_deleted) == ([], ["configs/overlays/gpu.yaml"])
    files = contents(LAB)
    assert files["lab/networks/pair.py"].endswith(b"# Mine\n") and {"lab/core/added.py", "configs/mine.yaml"} <= {
        *files
    }
    assert not {f"lab/{NETWORK}", "configs/overlays/ddp.yaml", "configs/overlays/gpu.yaml"} & files.keys()
    assert not git("status", "--porcelain", cwd=LAB) and not git("rev-list", "--merges", "HEAD", cwd=LAB)


def test_a_clash_can_be_aborted_or_resolved_and_does_not_come_back_even_in_a_squashed_history():
    append(LAB / "lab" / NETWORK, "# Mine\n")
    commit(LAB)
    before = contents(LAB)
    append(TEMPLATE / "project" / NETWORK, "# Theirs\n")
    (TEMPLATE / "project/core/added.py").write_text("A = 1\n")
    assert upgrade().conflicts == [f"lab/{NETWORK}"]
    assert "<<<<<<< HEAD\n# Mine\n=======\n# Theirs\n" in (LAB / "lab" / NETWORK).read_text()
    with pytest.raises(InputError, match="uncommitted"):
        upgrade()
    git("merge", "--abort", cwd=LAB)
    assert contents(LAB) == before
    assert upgrade().conflicts == [f"lab/{NETWORK}"]
    git("checkout", "--ours", f"lab/{NETWORK}", cwd=LAB)
    commit(LAB)
    shutil.rmtree(LAB / ".git")
    commit(LAB)
    git("clone", LAB, "clone", cwd=Path())
    append(TEMPLATE / "project/core/added.py", "B = 2\n")
    merge = upgrade(Path("clone"))
    assert (merge.changed, merge.conflicts) == (["lab/core/added.py"], [])
    assert Path("clone/lab", NETWORK).read_text().endswith("# Mine\n")


def test_in_a_subfolder_it_leaves_the_rest_of_the_repository_alone():
    shutil.rmtree(LAB / ".git")
    project, twin = Path("all/my work/lab"), Path("all/twin")
    for folder in (project, twin):
        shutil.copytree(LAB, folder)
    (project / "configs/overlays/gpu.yaml").unlink()  # the twin's is not where it has moved to
    commit(Path("all"))
    append(twin / "README.md", "Unfinished\n")
    before = contents(twin)
    for path in ("project/core/errors.py", "configs/overlays/gpu.yaml"):
        append(TEMPLATE / path, "# Fixed\n")
    assert upgrade(project).left_deleted == ["configs/overlays/gpu.yaml"]
    assert (project / "lab/core/errors.py").read_text().endswith("# Fixed\n") and contents(twin) == before
    assert git("status", "--porcelain", cwd=project) == " M twin/README.md"


def test_a_recipe_that_the_template_drops_stays_and_one_that_the_user_lists_arrives(capfd):
    before = contents(LAB)
    for path in ("configs/gan.yaml", "tests/recipes/gan.yaml", "project/tasks/gan.py", f"project/{NETWORK}"):
        (TEMPLATE / path).unlink()
    append(TEMPLATE / "project/data/clothes.py", "\n\nFIXED = True\n")
    assert upgrade().changed == ["lab/data/clothes.py"] and "recipe gan" in capfd.readouterr().out
    record = LAB / "lab/template.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"keep": ["gan", "deep_mlp"]}))
    commit(LAB)
    assert not upgrade().conflicts
    assert before.keys() | {"configs/deep_mlp.yaml", "lab/networks/deep_mlp.py"} <= contents(LAB).keys()


def test_code_that_a_recipe_no_longer_uses_stays_for_the_stored_runs():
    shutil.copy(TEMPLATE / "configs/deep_mlp.yaml", TEMPLATE / "configs/gan.yaml")
    append(TEMPLATE / "project" / NETWORK, "# Fixed\n")
    upgrade()
    assert (LAB / "lab" / NETWORK).read_text().endswith("# Fixed\n") and (LAB / "lab/networks/deep_mlp.py").exists()


def test_a_commit_that_a_hook_refuses_is_left_to_the_user():
    hook = LAB / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    append(TEMPLATE / "project/core/errors.py", "# Fixed\n")
    with pytest.raises(RunError, match="finish with `git commit`"):
        upgrade()
    assert "M  lab/core/errors.py" in git("status", "--porcelain", cwd=LAB)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: append(LAB / "README.md", "Mine\n"), "uncommitted work in README.md"),
        (lambda: (LAB / "lab/networks/mine.py").touch(), "uncommitted work in lab/networks/mine.py"),
        (lambda: git("rm", "own.mk", cwd=LAB), "uncommitted work in own.mk"),
        (lambda: shutil.rmtree(LAB / ".git"), "git init"),
        (lambda: shutil.rmtree(TEMPLATE), "neither a checkout of the template nor its git URL"),
        (lambda: (shutil.rmtree(TEMPLATE / "project/scaffold"), commit(TEMPLATE)), "is not the template"),
        (lambda: commit(TEMPLATE, later=-1), "older than this project's"),
        (lambda: ((LAB / ".template-base").write_text("?"), commit(LAB)), "damaged"),
    ],
)
def test_what_is_refused_changes_nothing(spoil, message, capfd):
    append(TEMPLATE / "project/core/errors.py", "# Fixed\n")
    spoil()
    before = contents(LAB)
    with pytest.raises(InputError) as refusal:
        upgrade()
    assert message in f"{refusal.value}{capfd.readouterr().err}" and contents(LAB) == before


def test_the_template_itself_is_told_to_pull(refused):
    assert "git pull" in refused("upgrade", "--from", TEMPLATE)
