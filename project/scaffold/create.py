"""Writing a new project's files, under its own name."""

import keyword
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from project.core.errors import InputError, suggestion
from project.core.runs.files import writing
from project.core.settings.compose import PACKAGE, recipes
from project.scaffold.edits import edited
from project.scaffold.manual import Manual
from project.scaffold.selection import FOLDERS, OLD, RESEARCH, Selection, matches
from project.scaffold.starts import SAMPLES, write_samples


@dataclass
class Written:
    research: int  # lines
    machinery: int
    pages: int
    formatted: bool


def check(folder: Path, keep: Sequence[str]) -> None:
    name = folder.name
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_]*[A-Za-z0-9])?", name) or keyword.iskeyword(name):
        raise InputError(
            f"{name!r} is not a valid package name; use letters, digits and inner underscores, such as my_lab"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder; pick another name")
    spec = find_spec(name)
    if name in (*FOLDERS, SAMPLES, "data", "runs") or name != OLD and spec and spec.origin:
        raise InputError(f"{name} is already the name of a module or of one of the folders; pick another")
    unknown = [recipe for recipe in keep if recipe not in recipes()]
    if unknown:
        raise InputError(f"there is no recipe {unknown[0]}{suggestion(unknown[0], recipes(), cutoff=0)}")


def rename(text: str, new: str) -> str:
    """Only where the word means the package: it is also English, a W&B setting, and a table of pyproject.toml."""
    members = "|".join([path.stem for path in PACKAGE.iterdir()] + sys.modules[OLD].__all__)
    uses = (
        rf'(?<![\w./-]){OLD}(?=\.(?:{members})\b|/| import )|(?<=import ){OLD}\b|(?<="){OLD}(?=")|(?<=\.\./){OLD}(?=/)'
    )
    return re.sub(uses, new, text)


def reformat(folder: Path) -> bool:
    """A name of another length moves the places at which lines are broken."""
    if not find_spec("ruff"):
        return False
    for words in (["check", "--select", "I", "--fix"], ["format"]):
        subprocess.run([sys.executable, "-m", "ruff", *words, "--quiet", "--no-cache", "."], cwd=folder, check=False)
    return True


def create(folder: Path, keep: Sequence[str]) -> Written:
    check(folder, keep)
    name, selection = folder.name, Selection(list(dict.fromkeys(keep or recipes())))
    manual = Manual(selection)
    contents = {path: selection.files[path].read_bytes() for path in [*selection.kept, *manual.pictures]}
    contents |= {path: text.encode() for path, text in (manual.pages | edited(name, selection, manual)).items()}
    with writing(folder, InputError):
        for path, content in contents.items():
            target = folder / re.sub(rf"^{OLD}/", f"{name}/", path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(rename(content.decode(errors="surrogateescape"), name).encode(errors="surrogateescape"))
            if content.startswith(b"#!"):
                target.chmod(0o755)
        write_samples(selection.recipes, folder)
    lines = {path: content.count(b"\n") for path, content in contents.items() if path.startswith(f"{OLD}/")}
    research = sum(count for path, count in lines.items() if matches(path, RESEARCH))
    return Written(research, sum(lines.values()) - research, len(manual.pages), reformat(folder))
