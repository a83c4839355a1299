"""A stopped run of each released format, which every later version must open and finish. Never regenerate one."""

import json
import shutil
from pathlib import Path

import pytest

import project
from project.run.folder import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_opens_and_ends_as_it_would_have(version, cli):
    run = project.Run(shutil.copytree(FIXTURES / f"format_{version}", "run"))
    expected = json.loads((FIXTURES / f"format_{version}.json").read_text())
    assert (run.summary["status"], list(project.compare(run)["step"])) == ("interrupted", [5])
    assert cli("generate", "run", "--prompt", "the", "--length", 9).startswith("the")
    cli("resume", "run", "--data.path", FIXTURES / "corpus.txt")
    assert list(run.metrics["train/loss"]) == pytest.approx(expected["losses"], rel=1e-4)
    assert run.summary["final"] == pytest.approx(expected["final"], rel=1e-4)
