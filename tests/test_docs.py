import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import project
from project.core.settings.compose import PACKAGE, ROOT, recipes

from benchmarks import paper
from tests.helpers import run_process
from tests.made_up import flats

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", (ROOT / "docs" / page).read_text(), flags=re.DOTALL)


def section(title):
    return PAGES[0].read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def table_rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("| ")]


def test_the_readmes_speeds_are_rows_of_the_performance_page():
    source = {(row[0], row[-1]) for row in table_rows((ROOT / "docs/reference/performance.md").read_text())}
    headlines = {tuple(row) for row in table_rows(section("Speed"))[1:]}
    assert headlines and not headlines - source


def test_the_readmes_results_are_from_the_recipes_headers():
    examples = [row[-1].split(": ", 1) for row in table_rows(section("Recipes"))[1:] if row[-1]]
    assert examples
    for name, result in examples:
        assert result in recipes()[name.strip("`")].read_text().replace("\n# ", " ")


@pytest.mark.parametrize("recipe", recipes())
def test_a_recipe_is_in_the_readme_and_has_a_test(recipe):
    assert f"`{recipe}`" in section("Recipes")
    assert (ROOT / f"tests/recipes/{recipe}.yaml").is_file()


def anchors(page):
    """As GitHub makes them."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_both_indexes_link_the_page(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for index in (ROOT / "README.md", ROOT / "docs/README.md"):
        assert page.name == "README.md" or f"({page.relative_to(index.parent)})" in index.read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_site_has_the_docstrings_and_fails_on_a_broken_link(capsys):
    pytest.importorskip("sphinx")
    pages = Path(shutil.copytree(ROOT / "docs", "pages"))
    with open(pages / "guides/runs.md", "a") as page:
        page.write("\n[a page](nowhere.md) and [a heading](resuming.md#no-such-heading)\n")
    assert runpy.run_path(str(pages / "build.py"))["build"](pages, Path("site")) == 1
    complaints = capsys.readouterr().err
    assert "nowhere" in complaints and "no-such-heading" in complaints
    assert "Called with the parameter groups" in Path("site/reference/python.html").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_examples_of_ones_own_code_learn():
    shutil.copytree(PACKAGE, "project")
    for block in blocks("tutorials/your-own.md", "python|yaml"):
        (file := Path(block.split()[1])).parent.mkdir(exist_ok=True)
        file.write_text(block)
    commands = "".join(blocks("tutorials/your-own.md", "bash"))
    done = run_process("bash", "-ec", commands.replace("python ", f'"{sys.executable}" '))
    assert (done.returncode, done.stderr) == (0, "")
    assert project.Run("runs/mine").summary["final"]["val/loss"] < 0.1
    assert Image.open("runs/visits/curves.png").size == (600, 400)
    losses = list(project.Run("runs/visits").metrics["val/loss"].dropna())
    assert losses[-1] < losses[0] and np.load("visits.npz")["predictions"].shape == (500, 1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_tutorial_runs(cli, sample):
    Path("data").mkdir()
    shutil.copy(sample("tinyshakespeare.txt"), "data")
    for line in "".join(blocks("tutorials/first-run.md", "bash")).replace("\\\n", "").splitlines():
        cli(*shlex.split(line)[3:])
    exec(*blocks("tutorials/first-run.md", "python"), made := {})
    assert made["logits"].shape == (1, 16, 65) and len(project.compare("runs/rates", by_seed=True)) == 2


def test_the_python_example_runs():
    exec(blocks("guides/notebooks.md", "python")[-1], {})
    assert list(project.compare()["step"]) == [100]


@pytest.mark.slow
def test_the_manual_of_tables_runs(files, cli):
    shutil.copy(files / "flats.csv", "flats.csv")
    flats(9, seed=1).drop(columns="rent").to_csv("new.csv", index=False)
    for line in "".join(blocks("tutorials/tables.md", "bash")).replace("\\\n", "").splitlines():
        words = line.split()[3:]
        cli(*words, *["--trainer.max_steps", 4] * (words[0] == "fit"))
    exec(*blocks("tutorials/tables.md", "python"), made := {})
    pd.testing.assert_frame_equal(made["predicted"], pd.read_csv("rents.csv", dtype={"flat": str}), check_dtype=False)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_papers_tutorial_runs_at_equal_operations(files):
    page = paper.PAGE.read_text(encoding="utf-8")
    paper.follow(page.replace("1.5e12", "3e10").replace("0,1,2", "0,1"), files / "corpus.txt")
    table = project.compare("runs/paper", metric="test/bpb")
    assert set(table["variant"]) == paper.scores(page).keys() == paper.scores(Path("results.md").read_text()).keys()
    assert list(table["test/bpb runs"]) == [2] * 3 and list(table["operations"]) == pytest.approx([3e10] * 3, rel=0.1)
    assert Image.open("figure.png").width == Image.open(paper.PAGE.with_name("paper.png")).width


def test_the_papers_network_carries_its_whole_state():
    exec(*blocks("tutorials/paper.md", "python"), made := {})
    network, tokens = made["Hawk"](9, 9, width=8), torch.randint(9, (2, 12))
    first, state = network(tokens[:, :5], network.initial_state(2))
    whole, _ = network(tokens, network.initial_state(2))
    torch.testing.assert_close(torch.cat([first, network(tokens[:, 5:], state)[0]], 1), whole)
