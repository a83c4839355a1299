"""The few files that list what a project has, and its README."""

import re
import tomllib

from project.core.settings.compose import ROOT
from project.scaffold.manual import Manual
from project.scaffold.selection import OLD, Selection
from project.scaffold.starts import SAMPLES, easiest_first, sample_settings, start, summary

CHECKERS = ("import-linter", "mypy", "pytest", "pytest-xdist", "ruff", "types-PyYAML")
IMPORTED_AS = {"scikit-learn": "sklearn"}

README = """\
# {name}

Experiments in PyTorch Lightning. A run is described by one YAML file and kept in one folder, and a stopped run resumes
where it was. It needs Python 3.11 or newer, on Linux or macOS.

```bash
make run     # creates .venv, installs, and trains `{first}` for a few steps
make test    # runs the tests; `make lint` checks style and types, and `make format` fixes the style
```

Then train a whole run. Press Ctrl-C when you like, and `resume` goes on.{samples}

```bash
source .venv/bin/activate
python -m {name}.cli fit --config {start} --run_dir runs/first
python -m {name}.cli resume runs/first
python -m {name}.cli --help
```

Your research goes into `{name}/networks/`, `{name}/tasks/` and `{name}/data/`. The rest of the package is
machinery, which serves any LightningModule. The tests cover the research, and resume each recipe; the machinery's own
tests are in the template that this project was made from.

## Recipes

A recipe is a config in `configs/`, with its cost and result in its header. It names classes, so trust one as you would
trust code.

| recipe | trains |
|---|---|
{recipes}

## Manual

| page | covers |
|---|---|
{pages}
"""


def without_lines(text: str, pattern: str) -> str:
    return re.sub(rf"^.*(?:{pattern}).*\n", "", text, flags=re.MULTILINE)


def extras(selection: Selection) -> dict[str, list[str]]:
    """An extra stays if the package tells a user to install it, and a library for the tests if one of them names it."""
    offered = tomllib.loads(selection.text("pyproject.toml"))["project"]["optional-dependencies"]
    code = {
        top: "".join(selection.text(path) for path in selection.kept if path.startswith(f"{top}/"))
        for top in (OLD, "tests")
    }
    named = code["tests"].lower().replace("parquet", "pyarrow")
    wanted = {*re.findall(r'"\.\[(\w+)\]"', code[OLD]), "notebooks"}
    dev = [name for name in offered["dev"] if name in CHECKERS or IMPORTED_AS.get(name, name) in named]
    return {name: libraries for name, libraries in offered.items() if name in wanted} | {"dev": dev}


def pyproject(selection: Selection, kept: dict[str, list[str]]) -> str:
    text = re.sub(
        "(?m)^description = .*", 'description = "Experiments in Lightning."', selection.text("pyproject.toml")
    )
    table = "".join(f"{name} = {libraries}\n".replace("'", '"') for name, libraries in kept.items())
    text = re.sub(r"(?<=optional-dependencies\]\n)(.+\n)+", table, text)
    text = without_lines(text, "/_template/(?!configs)")
    return text.replace(" and for `new`", "").replace(', "benchmarks"', "")


def constraints(selection: Selection, kept: dict[str, list[str]]) -> str:
    offered = tomllib.loads(selection.text("pyproject.toml"))["project"]["optional-dependencies"]
    gone = {*re.findall(r"'([\w-]+)", str([*offered.values()]))} - {*re.findall(r"'([\w-]+)", str([*kept.values()]))}
    lines = selection.text("constraints.txt").splitlines(keepends=True)
    return "".join(line for line in lines if line.partition("==")[0] not in gone)


def makefile(selection: Selection, kept: dict[str, list[str]]) -> str:
    text = selection.text("Makefile").replace("-m benchmarks gpu", "-m pytest -m gpu")
    for target in ["bench"] if "tests/test_gpu.py" in selection.kept else ["bench", "gpu"]:
        text = re.sub(rf"(?m)^{target}:.*\n(\t.*\n)+\n|(?<= ){target} ", "", text)
    text = re.sub(r"(?<=RECIPE \?= ).*", f"{start(easiest_first(selection.recipes)[0])} --config debug", text)
    return re.sub(r'(?<="\.\[)[\w,]+', ",".join(sorted(kept)), text)


def lazy_names(selection: Selection, path: str) -> str:
    """A package's `__init__`, without the names whose modules are left out."""
    lines = selection.text(path).splitlines(keepends=True)
    text = "".join(line for line in lines if selection.modules_in(line) <= selection.kept)
    return text if selection.modules_in(text) else lines[0]


def readme(name: str, selection: Selection, manual: Manual) -> str:
    first = easiest_first(selection.recipes)[0]
    rows = re.findall(r"(?m)^\| (\[.*?\]\((docs/.*?)\)) \| (.*) \|$", (ROOT / "README.md").read_text(encoding="utf-8"))
    samples = f" `{SAMPLES}/` holds a little made-up data\nin the right form; give `--data.path` your own."
    return README.format(
        name=name,
        first=first,
        start=start(first),
        samples=samples if sample_settings(first) else "",
        recipes="\n".join(f"| `{recipe}` | {summary(recipe)} |" for recipe in selection.recipes),
        pages="\n".join(
            f"| {link} | {manual.listing(covers)} |" for link, page, covers in rows if page in manual.pages
        ),
    )


def edited(name: str, selection: Selection, manual: Manual) -> dict[str, str]:
    kept = extras(selection)
    entries = '"new": "'
    return {
        "README.md": readme(name, selection, manual),
        "pyproject.toml": pyproject(selection, kept),
        "constraints.txt": constraints(selection, kept),
        "Makefile": makefile(selection, kept),
        ".ci/run": "#!/usr/bin/env bash\n# Every check, on a fresh clone.\n"
        + 'exec make -C "$(dirname "$0")/.." test lint\n',
        f"{OLD}/cli.py": without_lines(selection.text(f"{OLD}/cli.py"), entries),
        f"{OLD}/data/__init__.py": lazy_names(selection, f"{OLD}/data/__init__.py"),
    }
