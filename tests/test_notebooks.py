"""Every notebook runs from top to bottom, in a real kernel. Made-up files stand in for the downloads."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import project
from project.core.settings.compose import ROOT

from tests import made_up

pytestmark = pytest.mark.slow

each_notebook = pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)


def check_outputs(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    texts = "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)
    assert "Warning:" not in texts and not re.search(r"(?<![\w.])/\w+/\w", texts) and "\nFalse" not in texts


@each_notebook
def test_it_is_stored_as_run_with_a_picture_and_without_a_machines_paths(path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), "run `make notebooks`"
    check_outputs(notebook)


@each_notebook
def test_it_runs_shows_a_picture_and_its_loss_falls(path):
    made_up.write_idx(Path("data/fashion-mnist"))
    Path("data/tinyshakespeare.txt").write_text("ROMEO:\n" + made_up.prose(6000), encoding="utf-8")
    check_outputs(runpy.run_path(str(ROOT / "notebooks/refresh.py"))["executed"](path, Path.cwd()))
    for config in list(Path("runs").rglob("config.yaml")) or pytest.fail("it left no run"):
        losses = list(project.Run(config.parent).metrics["train/loss"].dropna())
        assert losses[-1] < losses[0]


def test_a_run_shows_its_summary_and_curves_as_a_cells_result(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda *parts: shown.extend(parts))
    run = project.fit("toy.yaml", {"run_dir": "<b>"})
    run._ipython_display_()
    table, curves = shown
    assert float(table.loc["val/loss", "step 10"]) == pytest.approx(run.summary["final"]["val/loss"], rel=1e-4)
    assert "&lt;b&gt;: finished" in table._repr_html_() and curves._repr_png_().startswith(b"\x89PNG")


def test_the_guides_day_runs_in_a_kernel_and_an_edited_class_is_another_setting():
    guide = (ROOT / "docs/guides/notebooks.md").read_text()
    define, train, *others = re.findall(r"(?s)```python\n(.*?)```", guide)
    again = "project.fit(overrides={'trainer.max_epochs': 8, 'seed_everything': 1}, model=Net, **data)"
    count = "print(len(project.compare('runs', by_seed=True)))"
    cells = [define, train, *others, count, define.replace("mse_loss", "l1_loss"), again, count, "run.test()"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=600, allow_errors=True).execute()
    outputs = [cell.outputs for cell in notebook.cells]
    (error,) = [output for cell in outputs for output in cell if output.output_type == "error"]
    assert len(error.traceback) == 1 and ".test(model=..., dataloaders=...)" in error.traceback[0]
    assert [outputs[-5][0].text, outputs[-2][0].text] == ["2\n", "3\n"]
    (picture,) = [output.data for output in outputs[1] if "image/svg+xml" in output.get("data", {})]
    assert "step 100/100" in picture["text/plain"] and "python -m" not in nbformat.writes(notebook)
