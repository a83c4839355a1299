import shutil
import sys
import venv
from pathlib import Path

import pytest

from project.core.settings.compose import ROOT

from tests.helpers import run_process

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def make(*words):
    return run_process("make", "--file", ROOT / "Makefile", *words, MAKEFLAGS="", PYTHON=sys.executable)


def other_python(path, version):
    """This Python, claiming to be another version."""
    code = f"import sys; sys.version_info = {version}; exec(sys.argv[2])"
    Path(path).unlink(missing_ok=True)
    Path(path).write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{code}" "$@"\n')
    Path(path).chmod(0o755)
    return f"PYTHON=./{path}"


@pytest.fixture(autouse=True)
def installed():
    venv.create(".venv", symlinks=True)
    for name in ("pyproject.toml", "constraints.txt", ".venv/.all"):
        Path(name).touch()


def remakes(*words):
    planned = make("--dry-run", "install", *words).stdout
    assert ("-m venv" in planned) == ("pip install" in planned)
    return "-m venv" in planned


def test_a_venv_is_kept_unless_another_version_is_asked_for():
    assert not remakes() and not remakes(f"PYTHON={sys.executable}")
    assert remakes(other_python("newer", (3, 99)))


def test_a_venv_whose_python_is_too_old_or_gone_is_made_anew():
    other_python(".venv/bin/python", (3, 9))
    assert remakes()
    Path(".venv/bin/python").unlink()
    assert remakes()


def test_a_python_that_is_too_old_is_refused_and_the_venv_stays():
    done = make("install", other_python("old", (3, 9)))
    assert done.returncode == 2 and "not Python 3.11.4 or newer" in done.stderr and Path(".venv/.all").exists()
