"""How to start a recipe without data of the user's own."""

import re
import runpy
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from project.core.settings.compose import ROOT, compose, recipes

SAMPLES = "samples"  # the folder of a new project's made-up data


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
