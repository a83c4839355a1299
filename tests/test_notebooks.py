"""Every notebook runs from top to bottom, in a real kernel. Made-up files stand in for the downloads."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import project
from project.settings.compose import ROOT

from tests import made_up


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_shows_a_picture_and_its_loss_falls(path):
    made_up.write_idx(Path("data/fashion-mnist"))
    Path("data/tinyshakespeare.txt").write_text("ROMEO:\n" + made_up.prose(6000), encoding="utf-8")
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "Warning:" not in str(outputs)
    for config in list(Path("runs").rglob("config.yaml")) or pytest.fail("it left no run"):
        losses = list(project.Run(config.parent).metrics["train/loss"])
        assert losses[-1] < losses[0]
