"""A project of the user's own: these files under another package name, without what the kept recipes do not need."""

import keyword
import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from project.errors import InputError, suggestion
from project.run.files import writing
from project.settings.compose import PACKAGE, ROOT, recipes

__all__: list[str] = []

OLD = PACKAGE.name
COPIED = ("pyproject.toml", "constraints.txt", "Makefile", ".gitignore", ".pre-commit-config.yaml", ".ci", ".github")
COPIED_IF_USABLE = ("configs", "tests", "benchmarks", "notebooks")
OPTIONAL = tuple(f"{OLD}/{folder}/" for folder in ("networks", "data", "tasks"))
NEVER = ("docs", "fixtures", "installed")  # they describe and check the template's own releases

README = """\
# {name}

```bash
make test    # creates .venv, installs, and runs the tests
source .venv/bin/activate
python -m {name}.cli recipes
python -m {name}.cli fit --config {first}
python -m {name}.cli --help
```

| to add | write | and name it in a recipe as |
|---|---|---|
| a network | an `nn.Module` in `{name}/networks/`, built as `Network(inputs, outputs, ...)` | `model.network` |
| data | a subclass of `SampleData` with a `load` method, in `{name}/data/` | `data` |
| a task | a subclass of `Task` with a `loss` method, in `{name}/tasks/` | `model` |

The recipes are in `configs/`: {recipes}. A config names classes, so trust one as you would trust code.
"""


def template_files() -> dict[str, Path]:
    """By their path in a checkout."""
    tops = {OLD: PACKAGE} | {name: ROOT / name for name in COPIED + COPIED_IF_USABLE}
    found = {
        Path(name, file.relative_to(top)).as_posix(): file
        for name, top in tops.items()
        for file in ([top] if top.is_file() else sorted(top.rglob("*")))
    }
    unwanted = {*NEVER, "__pycache__", "_template", ".ipynb_checkpoints", ".DS_Store", "runs", "wandb"}
    return {
        name: file
        for name, file in found.items()
        if file.is_file() and not unwanted & set(name.split("/")) and not name.startswith("notebooks/data/")
    }


def needs(text: str, files: dict[str, Path]) -> set[str]:
    """The files that a text imports or names: dotted paths, `from a import b`, and recipes' names in quotes."""
    dotted = re.findall(rf"\b(?:{OLD}|tests|benchmarks)(?:\.\w+)+", text)
    for module, names in re.findall(r"from ([\w.]+) import \(?([\w, ]+)", text):
        dotted += [f"{module}.{name.strip()}" for name in names.split(",")]
    paths = {
        "/".join(parts[:end]) + ".py"
        for parts in (name.split(".") for name in dotted)
        for end in range(2, len(parts) + 1)
    }
    quoted = set(re.findall(r'(?<=")\w+(?=\\?")', text))
    return (paths | {f"configs/{word}.yaml" for word in quoted}) & files.keys() | quoted & set(NEVER)


def select(files: dict[str, Path], keep: Sequence[str]) -> list[str]:
    texts = {name: file.read_text(encoding="utf-8", errors="replace") for name, file in files.items()}
    needed = {name: needs(text, files) for name, text in texts.items()}
    dropped_recipes = {f"configs/{name}.yaml" for name in recipes() if name not in keep}
    extras = {name for name in files if name.startswith(("tests/", "benchmarks/", "notebooks/", "configs/sweeps/"))}

    # The package: its core, the kept recipes, the tests' shared parts, and all that these lead to.
    kept = (
        {name for name in files if not name.startswith(OPTIONAL) or name.endswith("__init__.py")}
        - extras
        - dropped_recipes
    )
    kept.add("tests/conftest.py")
    while more := {need for name in kept for need in needed[name] if need.endswith(".py")} - kept:
        kept |= more
    # The rest goes along if all that it names has.
    kept |= extras
    while unusable := {name for name in kept & extras if not needed[name] <= kept}:
        kept -= unusable
    return sorted(kept)


def rename(text: str, new: str) -> str:
    """Only where the word means the package: it is also English, a W&B setting, and a table of pyproject.toml."""
    members = "|".join([path.stem for path in PACKAGE.iterdir()] + sys.modules[OLD].__all__)
    uses = rf'(?<![\w./-]){OLD}(?=\.(?:{members})\b|/| import )|(?<=import ){OLD}\b|(?<="){OLD}(?=")'
    return re.sub(uses, new, text)


def create(folder: Path, keep: Sequence[str]) -> int:
    """Returns the number of files written."""
    name, keep = folder.name, list(keep or recipes())
    if not (name.isascii() and name.isidentifier() and name[0].isalpha() and name[-1] != "_") or keyword.iskeyword(
        name
    ):
        raise InputError(
            f"{name!r} is not a valid package name; use letters, digits and inner underscores, such as my_lab"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder; pick another name")
    spec = find_spec(name)
    if name in (*COPIED_IF_USABLE, "data", "runs", "docs") or name != OLD and spec and spec.origin:
        raise InputError(f"{name} is already the name of a module or of one of the folders; pick another")
    if unknown := [recipe for recipe in keep if recipe not in recipes()]:
        raise InputError(f"there is no recipe {unknown[0]}{suggestion(unknown[0], recipes(), cutoff=0)}")
    files = template_files()
    chosen = select(files, keep)
    with writing(folder, InputError):
        for path in chosen:
            target = folder / re.sub(rf"^{OLD}/", f"{name}/", path)
            target.parent.mkdir(parents=True, exist_ok=True)
            content = files[path].read_bytes().decode(errors="surrogateescape")
            target.write_bytes(rename(content, name).encode(errors="surrogateescape"))
            if content.startswith("#!"):
                target.chmod(0o755)
        (folder / "README.md").write_text(README.format(name=name, first=keep[0], recipes=", ".join(keep)))
    return len(chosen) + 1
