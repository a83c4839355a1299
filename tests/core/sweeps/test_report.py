"""The table and the figure of `compare`, from run folders that are written by hand."""

import csv
import json
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats as scipy

import project
from project.core.runs.folder import write_config
from project.core.runs.metrics import read_curves
from project.core.settings.compose import nest
from project.core.sweeps.compare import Comparison
from project.core.sweeps.figure import draw
from project.core.sweeps.table import Table

from tests.helpers import run_process

AWKWARD = ["[a]_b & 50% {#1}", "*x* | $y$ <b> `z` ~^\\", "=1+1--é"]


def stored(variant, seed, value, status="finished", steps=(10, 20), settings=None, tested=True, counted=True):
    """A run whose `val_loss` falls by one a row, down to `value`."""
    folder = Path("all", str(len(list(Path("all").glob("*")))))
    write_config(folder, nest({"model": "lab.Module", "variant": variant, "seed_everything": seed} | (settings or {})))
    rows = [
        {"step": step, "val_loss": value + len(steps) - number, "train/examples": 8 * step, "odd": value}
        | ({"speed/total_flops": 1e9 * step, "speed/total_seconds": step * (1 + seed)} if counted else {})
        for number, step in enumerate(steps, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    summary = {"status": status, "step": steps[-1], "train_seconds": 12.0, "parameters": 1234, "final": {}}
    summary |= {"metrics": rows[-1] | ({"test_acc": value / 10} if tested else {}), "best": {"val_loss": value}}
    (folder / "summary.json").write_text(json.dumps(summary | {"main_metric": "val_loss", "higher_is_better": False}))
    for name in ("metadata.json", "data.json"):
        (folder / name).write_text("{}")
    return folder


def variants(**values):
    for name, each in values.items():
        for seed, value in enumerate(each):
            stored(name, seed, value)


def table(*metrics):
    return {row["variant"]: row for row in Table(Comparison(["all"]), metrics).rows()}


def test_a_row_has_the_mean_the_interval_and_the_cost(cli):
    a, b = [1.0, 2.0, 4.0], [1.11, 2.1, 4.12]  # far inside each other's intervals, but apart on each seed
    variants(b=b, a=a)
    printed = cli("compare", "all", "--metric", "val_loss", "--metric", "test_acc", "--table", "t.csv")
    first, second = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert (first["variant"], first["val_loss best"], second["val_loss best"]) == ("a", "True", "False")
    assert (first["test_acc best"], second["test_acc best"]) == ("False", "True")
    keys = ["val_loss mean", "val_loss interval", "val_loss p", "runs", "parameters", "operations", "seconds"]
    expected = [7 / 3, scipy.t.ppf(0.975, 2) * scipy.sem(a), scipy.ttest_rel(a, b).pvalue, 3, 1234, 2e10, 12]
    assert [float(first[key]) for key in keys] == pytest.approx(expected)
    assert all(text in printed for text in ("2.3 ± 3.8 *", "1.23k", "20G", "val_loss: a is better than b"))


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [([1, 2, 3], [1.5, 1.8, 3.1], "p = 0.58"), ([1], [5], "fewer than two seeds"), ([5, 5.1, -20], [4, 4.1], "behind")],
)
def test_a_best_that_is_not_told_apart_is_not_marked(cli, a, b, reason):
    variants(a=a, b=b)
    cli("compare", "all", "--table", "t.md")
    text = Path("t.md").read_text()
    assert "**" not in text and "a is not told apart from b" in text and reason in text


def test_folds_are_not_taken_for_independent_samples(cli):
    a, b = [1.0, 2.0, 3.0], [1.3, 2.4, 3.6]
    for fold in range(3):
        for name, values in [("a", a), ("b", b)]:
            stored(name, 0, values[fold], settings={"data.fold": fold, "data.folds": 3})
    row = table()["a"]
    assert scipy.ttest_rel(a, b).pvalue < 0.05 < row["val_loss p"]
    assert (row["val_loss mean"], row["val_loss interval"], row["val_loss best"]) == (2, None, False)
    assert "Folds are not independent" in cli("compare", "all", "--plot", "p.png")


def test_the_direction_of_an_unknown_metric_is_asked_for(cli):
    variants(a=[1, 2], b=[3, 4.01])
    assert "ask for odd:min or odd:max" in cli("compare", "all", "--metric", "odd")
    assert table("odd:max")["b"]["odd best"] and table("odd:min")["a"]["odd best"]


def test_what_is_missing_is_said_and_never_averaged(cli):
    variants(a=[1, 2])
    stored("a", 2, 100, status="failed")
    stored("a", 3, 3, tested=False, counted=False)
    stored("b", 0, 0, status="interrupted")
    (stored("b", 1, 0) / "summary.json").write_text("{")
    rows = table("val_loss", "test_acc")
    assert [rows["a"][key] for key in ("val_loss mean", "runs", "missing", "test_acc runs")] == [2, 3, 1, 2]
    assert rows["a"]["operations"] is rows["b"]["val_loss mean"] is None
    cli("compare", "all", "--metric", "test_acc", "--table", "t.tex")
    said = ["3 of 4", "(n=2)", "0 of 1", r"1 failed, 1 without test\_acc", "b: 1 interrupted", "cannot be read: 5"]
    assert [text for text in said if text not in Path("t.tex").read_text()] == []


def test_rows_are_named_by_the_variant_and_by_what_differs_within_it():
    for name, width in [("small", 8), ("large", 64)]:
        for rate in (0.1, 0.2):
            stored(name, 0, width + rate, settings={"model.width": width, "model.lr": rate})
    assert list(table()) == ["small lr=0.1", "small lr=0.2", "large lr=0.1", "large lr=0.2"]


def test_without_a_variant_a_class_names_its_row():
    for number, name in enumerate(["lab.networks.LSTM", "lab.networks.GPT"]):
        stored(None, 0, number, settings={"model.network": name, f"model.network.size_{number}": 4})
    assert list(table()) == ["network=LSTM size_0=4", "network=GPT size_1=4"]


def test_names_stay_text_in_markdown_and_csv(cli):
    variants(**{name: [number, number + 0.1] for number, name in enumerate(AWKWARD)})
    cli("compare", "all", "--table", "t.md", "--plot", "p.svg")
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(Path("t.md").read_text())
    first_cells = [tokens[at + 2].children for at, token in enumerate(tokens) if token.type == "tr_open"][1:]
    assert [[(part.type, part.content) for part in cell] for cell in first_cells] == [[("text", x)] for x in AWKWARD]
    cli("compare", "all", "--table", "t.csv")
    assert [row[0] for row in csv.reader(Path("t.csv").read_text().splitlines())][1:] == [*AWKWARD[:2], "'=1+1--é"]


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler")
def test_latex_compiles_and_shows_the_names(cli):
    variants(**{name: [number, number + 0.1] for number, name in enumerate(AWKWARD)})
    cli("compare", "all", "--table", "t.tex", "--plot", "p.pdf")
    body = r"\begin{table}\input{t}\end{table}\includegraphics{p}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    assert run_process("pdflatex", "-halt-on-error", "-interaction=batchmode", "paper").returncode == 0
    text = run_process("pdftotext", "-layout", "paper.pdf", "-").stdout
    assert all(text.count(part) >= 2 for part in ("& 50% {#1}", "*x* | $y$ <b>", "=1+1--"))  # table and legend


@pytest.mark.parametrize(
    ("x", "expected"), [("step", [10, 20]), ("samples", [80, 160]), ("seconds", [20, 40]), ("flops", [1e10, 2e10])]
)
def test_the_figure_has_the_mean_and_the_interval_of_the_finished_runs(x, expected):
    values = [1.0, 2.0, 4.0]
    variants(a=values[:2], b=[7, 8, 9])
    stored("a", 2, values[2] - 1, steps=(10, 20, 30))  # the others did not get so far
    stored("a", 3, 100, status="failed")
    figure = draw(Table(Comparison(["all"])), x)
    (axes,) = figure.axes
    line, other = axes.lines
    assert line.get_xydata() == pytest.approx(np.array([expected, [10 / 3, 7 / 3]]).T)
    half = scipy.t.ppf(0.975, 2) * scipy.sem(values)
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((7 / 3 - half, 10 / 3 + half))
    assert [text.get_text() for text in figure.legends[0].texts] == ["a (3 of 4 runs)", "b"]
    assert line.get_linestyle() != other.get_linestyle() and line.get_marker() != other.get_marker()


def test_a_test_figure_is_a_point_and_a_run_without_a_count_is_not_drawn_against_one(refused):
    stored("old", 0, 1, counted=False)
    assert "--x step" in refused("compare", "all", "--plot", "p.png", "--x", "flops")
    variants(new=[2, 4])
    figure = draw(Table(Comparison(["all"]), ["test_acc"]), "flops")
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[2e10, pytest.approx(0.3)]]]
    assert [text.get_text() for text in figure.legends[0].texts] == ["new", "old (0 of 1 runs)"]


@pytest.mark.parametrize(
    "plot", [lambda run: draw(Table(Comparison([run])), "step"), lambda run: project.Run(run).plot()]
)
def test_a_plot_takes_less_memory_than_the_file_of_metrics(plot):
    plot(stored("a", 0, 1))  # imports, and the cache of fonts
    folder = stored("a", 0, 1, steps=range(1, 30_001))
    tracemalloc.start()
    (line,) = plot(folder).axes[0].lines
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (folder / "metrics.jsonl").stat().st_size / 2
    assert line.get_xydata().sum(axis=1) == pytest.approx(30_001)


def test_curves_are_what_json_reads_without_a_torn_row():
    names = ["loss", "val/loss", "loss: 1, é}", "loss_2"]
    rows = [{"step": step} | {name: (-7.3) ** (step - 9 * n) for n, name in enumerate(names)} for step in range(9)]
    Path("metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + json.dumps(rows[0])[:-3])
    found = read_curves(Path(), [*names, "absent"], "loss_2")
    assert {name: curve.tolist() for name, curve in found.items()} == {
        name: [[row["step"], row["loss_2"], row[name]] for row in rows] for name in names
    }


def test_python_writes_the_commands_table_and_figure(cli):
    variants(a=[1, 2], b=[3, 4.01])
    cli("compare", "all", "--metric", "test_acc", "--table", "cli.tex", "--plot", "cli.png", "--x", "flops")
    rows = project.compare("all", metric="test_acc", table="own.tex", plot="own.png", x="flops")
    assert list(rows["variant"]) == ["b", "a"] and list(rows["test_acc mean"]) == pytest.approx([0.3505, 0.15])
    assert all(Path(f"own.{kind}").read_bytes() == Path(f"cli.{kind}").read_bytes() for kind in ("tex", "png"))
    with pytest.raises(project.InputError, match="^x= is one of step"):
        project.compare("all", plot="own.png", x="epochs")


def test_bad_input_is_refused_before_anything_is_written(refused):
    variants(a=[1, 2])
    assert "did you mean val_loss" in refused("compare", "all", "--metric", "val_los", "--table", "t.md")
    assert "`test`" in refused("compare", "all", "--metric", "test_loss", "--table", "t.md")
    assert ".tex" in refused("compare", "all", "--table", "t.xlsx", "--plot", "t.png")
    assert ".svg" in refused("compare", "all", "--table", "t.md", "--plot", "t.gif")
    assert not list(Path().glob("t.*"))


@pytest.mark.slow
def test_torch_is_not_imported():
    variants(a=[1, 2])
    words = ["compare", "all", "--table", "t.tex", "--plot", "p.pdf"]
    code = f"import sys, project.cli; sys.exit(project.cli.main({words}) or 'torch' in sys.modules)"
    assert run_process(sys.executable, "-c", code).returncode == 0 and Path("p.pdf").exists()
