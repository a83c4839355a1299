"""Which of the template's files a new project gets. Each is known by its path in a checkout."""

import json
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path

from project.core.settings.compose import PACKAGE, ROOT, compose

OLD = PACKAGE.name
AROUND = ("pyproject.toml", "constraints.txt", "Makefile", ".gitignore", ".pre-commit-config.yaml", ".ci", ".github")
FOLDERS = ("configs", "docs", "notebooks", "tests")
FOR_NOTEBOOKS = ("notebooks/refresh.py", "notebooks/.gitignore")
LITTER = ("__pycache__", "_template", ".ipynb_checkpoints", ".DS_Store", "runs", "wandb")

RESEARCH = (f"{OLD}/networks/*", f"{OLD}/data/*", f"{OLD}/tasks/*", f"{OLD}/optim.py", f"{OLD}/hub.py")
TASK = f"{OLD}/tasks/base.py"
ONLY_WITH = {"tests/tiny_models.py": f"{OLD}/hub.py"}
# These make and check the template's own releases.
NEVER = (f"{OLD}/scaffold/*", ".ci/installed", ".ci/slurm", "tests/fixtures/*")
SLOW = ("tests/toy.*",)  # the tests that train it take minutes together
# The tests of the research. The machinery's take many minutes, and stay with the template.
TESTS = (
    "tests/data/*",
    "tests/networks/*",
    "tests/tasks/*",
    "tests/test_optim.py",
    "tests/test_gpu.py",
    "tests/test_recipes.py",
)


def matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(path, pattern) for pattern in patterns)


def template_files() -> dict[str, Path]:
    tops = {OLD: PACKAGE} | {name: ROOT / name for name in AROUND + FOLDERS}
    found = {
        Path(name, file.relative_to(top)).as_posix(): file
        for name, top in tops.items()
        for file in ([top] if top.is_file() else sorted(top.rglob("*")))
    }
    return {
        path: file
        for path, file in found.items()
        if file.is_file()
        and not {*LITTER} & {*path.replace("core/runs/", "").split("/")}
        and not path.startswith("notebooks/data/")
    }


class Selection:
    """The machinery, the recipes with all that they import, and then the tests and notebooks that need no more."""

    def __init__(self, recipes: Sequence[str]) -> None:
        self.recipes, self.files = recipes, template_files()
        self.kept = {
            path
            for path in self.files
            if matches(path, [*AROUND, ".ci/*", ".github/*", "configs/overlays/*", *FOR_NOTEBOOKS])
        }
        self.kept = {path for path in self.kept if not matches(path, NEVER)}
        self.add_package()
        self.add_examples()
        self.add_tests()

    def text(self, path: str) -> str:
        return self.files[path].read_text(encoding="utf-8-sig", errors="replace")

    def modules_in(self, text: str) -> set[str]:
        """The files behind a text's dotted paths, and behind its `from a import b`."""
        dotted = re.findall(rf"\b(?:{OLD}|tests)(?:\.\w+)+", text)
        for module, in_brackets, in_line in re.findall(r"from ([\w.]+) import (?:\(([^)]*)|(.*))", text):
            dotted += [f"{module}.{name}" for name in re.findall(r"\w+", in_brackets or in_line)]
        split = [name.split(".") for name in dotted]
        return {
            "/".join(parts[:end]) + ".py" for parts in split for end in range(2, len(parts) + 1)
        } & self.files.keys()

    def imports(self, path: str) -> set[str]:
        statements = re.findall(r"^ *(?:from \S+ )?import (?:\([^)]*\)|.*)", self.text(path), flags=re.MULTILINE)
        return self.modules_in("\n".join(statements))

    def needs(self, path: str) -> set[str]:
        """The modules that a file names, and the configs in quotes, unless it goes through whichever recipes there are."""
        text = self.text(path)
        if path.endswith(".ipynb"):
            text = "".join(line for cell in json.loads(text)["cells"] for line in cell["source"])
        words = [] if re.search(r"recipes\(\)|test_recipes import", text) else re.findall(r'"([\w.]+)(?="| --)', text)
        configs = {config for word in words for config in (f"configs/{word}.yaml", f"tests/{word}")}
        return self.modules_in(text) | configs & self.files.keys()

    def add_with_imports(self, paths: set[str]) -> None:
        while paths:
            self.kept |= paths
            paths = {module for path in paths for module in self.imports(path)} - self.kept

    def add_package(self) -> None:
        package = [path for path in self.files if path.startswith(f"{OLD}/") and not matches(path, NEVER)]
        self.kept |= {path for path in package if path.endswith("/__init__.py")}
        self.add_with_imports({path for path in package if not matches(path, [*RESEARCH, *ONLY_WITH])})
        for recipe in self.recipes:
            self.kept |= {f"configs/{recipe}.yaml", f"tests/recipes/{recipe}.yaml"} & self.files.keys()
            self.add_with_imports(self.modules_in(str(compose(recipe))))
        if TASK in self.kept:  # then so are the classes behind `fit(network=..., dataset=...)`
            self.add_with_imports(self.modules_in(self.text(f"{OLD}/api.py")))
        self.kept |= {path for path, reason in ONLY_WITH.items() if reason in self.kept}

    def add_examples(self) -> None:
        examples = [path for path in self.files if matches(path, ["notebooks/*.ipynb", "configs/sweeps/*"])]
        self.kept |= {path for path in examples if self.needs(path) <= self.kept}

    def add_tests(self) -> None:
        """A test goes along with its helpers, if these need nothing of the package that is left out."""
        tests = [path for path in self.files if matches(path, TESTS) and "/test_" in path]
        for test in ["tests/conftest.py", *tests]:
            group = {test}
            while more := {need for path in group if path not in self.kept for need in self.needs(path)} - group:
                group |= more
            if all(path.startswith("tests/") and not matches(path, NEVER + SLOW) for path in group - self.kept):
                self.kept |= group - ONLY_WITH.keys() | {str(Path(test).with_name("__init__.py"))}
