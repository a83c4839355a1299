"""The part of a project that is the user's from the start: a README, the recipe of `make run`, and data to try it on."""

import re
import runpy
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from project.core.settings.compose import ROOT, compose, recipes

SAMPLES = "samples"  # the folder of a new project's made-up data

README = """\
# {name}

Experiments in PyTorch Lightning. A run is described by one YAML file and kept in one folder, and a stopped run resumes
where it was. It needs Python 3.11.4 or newer, on Linux or macOS.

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

Your research goes into `{name}/networks/`, `{name}/tasks/` and `{name}/data/`.
The machinery in `{name}/core/` serves any LightningModule. The [manual](docs/README.md) covers both.

To bring in the template's later changes, commit your work and run `python -m {name}.cli upgrade --from SOURCE`,
with a checkout of the template or its git URL. Your edits stay.

## Recipes

A recipe is a config in `configs/`, with its cost and result in its header. It names classes, so trust one as you would
trust code.

| recipe | trains |
|---|---|
{recipes}
"""

OWN_TARGETS = """\
# The Makefile includes this file, which is for your own targets.
RECIPE ?= {start} --config debug

.PHONY: gpu
gpu: install
\t$(BIN)/python -m pytest -m gpu
"""


def summary(recipe: str) -> str:
    return recipes()[recipe].read_text(encoding="utf-8-sig").partition("\n")[0].lstrip("# ")


def sample_settings(recipe: str) -> dict[str, str]:
    """What the recipe's first line tells a user to add, with the values that its test gives."""
    small = ROOT / "tests" / "recipes" / f"{recipe}.yaml"
    if "--data.path" not in summary(recipe) or not small.is_file():
        return {}
    tested = compose(small)
    settings = {key: str(tested[key]) for key in re.findall(r"--(data\.\w+)", summary(recipe)) if key in tested}
    return settings | {"data.path": f"{SAMPLES}/{Path(tested['data.path']).name}"}


def start(recipe: str) -> str:
    """The words after `--config`."""
    return " ".join([recipe, *(f"--{key} {value}" for key, value in sample_settings(recipe).items())])


def easiest_first(names: Iterable[str]) -> list[str]:
    """A recipe that makes its own data comes before one that downloads it, or downloads a model."""

    def trouble(recipe: str) -> tuple[bool, bool]:
        settings = compose(recipe)
        local = bool(sample_settings(recipe)) or ".synthetic." in str(settings.get("data"))
        return bool(settings.get("model.network.pretrained")), not local

    return sorted(names, key=trouble)


def write_samples(names: Iterable[str], folder: Path) -> None:
    wanted = {settings["data.path"] for settings in map(sample_settings, names) if settings}
    if not wanted:
        return
    with tempfile.TemporaryDirectory() as scratch:
        made = runpy.run_path(str(ROOT / "tests" / "made_up.py"))["write_all"](Path(scratch), scale=5)
        (folder / SAMPLES).mkdir()
        for path in wanted:
            shutil.move(made / Path(path).name, folder / path)
        if f"{SAMPLES}/books_16384" in wanted:  # Languini keeps its lists beside the folder
            for file in made.glob("file_list_*"):
                shutil.move(file, folder / SAMPLES)


def write_users_part(folder: Path, names: Sequence[str]) -> None:
    first = easiest_first(names)[0]
    samples = f" `{SAMPLES}/` holds a little made-up data\nin the right form; give `--data.path` your own."
    readme = README.format(
        name=folder.name,
        first=first,
        start=start(first),
        samples=samples if sample_settings(first) else "",
        recipes="\n".join(f"| `{name}` | {summary(name)} |" for name in names),
    )
    (folder / "README.md").write_text(readme, encoding="utf-8")
    (folder / "own.mk").write_text(OWN_TARGETS.format(start=start(first)), encoding="utf-8")
    write_samples(names, folder)
