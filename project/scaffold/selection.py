"""Which of the template's files a project gets. They are given by their paths, and already have the project's name."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from functools import cache
from pathlib import PurePosixPath

from project.core.errors import InputError, suggestion
from project.core.settings.yaml_text import from_yaml

Files = dict[str, bytes]

# In these patterns, `*` goes into subfolders.
ALWAYS = (
    *(".ci/run", ".github/*", ".gitignore", ".pre-commit-config.yaml", "Makefile", "constraints.txt", "pyproject.toml"),
    *("CHANGELOG.md", "docs/*", "configs/overlays/*", "notebooks/refresh.py", "notebooks/.gitignore"),
)
EXAMPLES = ("notebooks/*.ipynb", "configs/sweeps/*")
# Besides the tests that mirror the research. The core's take many minutes, and stay with the template.
TESTS = ("tests/conftest.py", "tests/test_recipes.py", "tests/test_gpu.py")
NO_HELPERS = ("tests/core/*", "tests/fixtures/*")


def matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(path, pattern) for pattern in patterns)


def recipes_in(files: Files) -> list[str]:
    return [found[1] for path in files if (found := re.fullmatch(r"configs/([^/]+)\.yaml", path))]


@cache
def parsed(path: str, content: bytes) -> ast.Module:
    if not path.endswith(".ipynb"):
        return ast.parse(content, path)
    cells = ["".join(cell["source"]) for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
    return ast.parse(re.sub(r"(?m)^( *)[%!].*", r"\1pass", "\n".join(cells)), path)  # without IPython's magics


def strings(tree: ast.AST) -> list[str]:
    return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]


class Selection:
    """The core, the recipes with all that they import, and then the examples and tests that need no more.

    `previous` is the project as it was last generated. Its research stays for as long as the template has it, since
    stored runs and the user's code may need it; and a recipe that the template has dropped is taken from there.
    """

    def __init__(self, name: str, keep: Sequence[str], template: Files, previous: Files) -> None:
        self.name, self.template, self.files = name, template, previous | template
        offered = sorted(recipes_in(self.files))
        for recipe in keep:
            if recipe not in offered:
                raise InputError(f"there is no recipe {recipe}{suggestion(recipe, offered, cutoff=0)}")
        self.recipes = list(keep or offered)
        self.kept = {path for path in template if matches(path, [*ALWAYS, f"{name}/core/*"])}
        package = {path for path in template if path.startswith(f"{name}/")} - self.kept
        self.add_research(package & previous.keys() if keep else package)
        self.add_tests_and_examples()

    def contents(self) -> Files:
        return {path: self.pruned(path) if self.table(path) else self.files[path] for path in sorted(self.kept)}

    def add_research(self, paths: set[str]) -> None:
        name = self.name
        # Each of the package's folders is there even if it is empty, to show where the user's own code goes.
        paths |= {path for path in self.template if re.fullmatch(rf"{name}/((\w+/)?__init__|cli|api)\.py", path)}
        paths |= {module for _, module in self.table(f"{name}/cli.py").values()} & self.template.keys()
        for recipe in self.recipes:
            paths |= {f"configs/{recipe}.yaml", f"tests/recipes/{recipe}.yaml"} & self.files.keys()
        self.kept |= self.with_needs(paths)
        if f"{name}/tasks/base.py" in self.kept:  # with `Task` come the classes behind `fit(network=..., dataset=...)`
            self.kept |= self.with_needs(self.modules(strings(self.tree(f"{name}/api.py"))))

    def add_tests_and_examples(self) -> None:
        """Each goes along with its helpers, unless one of them needs a recipe or a module that is left out."""
        research = {PurePosixPath(path).parts[1] for path in self.template if path.startswith(f"{self.name}/")}
        mirrors = [f"tests/test_{top}" if "." in top else f"tests/{top}/*" for top in research - {"core", "cli.py"}]
        for path in self.template:
            if matches(path, [*TESTS, *mirrors, *EXAMPLES]) and not path.endswith("/__init__.py"):
                group = self.with_needs({path})
                if all(need.startswith("tests/") and not matches(need, NO_HELPERS) for need in group - {path}):
                    self.kept |= group

    def with_needs(self, paths: set[str]) -> set[str]:
        found: set[str] = set()
        while paths := paths - found - self.kept:
            found |= paths
            paths = {need for path in paths for need in self.needs(path)}
        return found

    def needs(self, path: str) -> set[str]:
        if path.endswith(".yaml"):
            words = re.findall(r"[\w.]+", str(from_yaml(self.files[path])))
            return self.modules(words) | (self.recipes_named(words) if matches(path, EXAMPLES) else set())
        if not path.endswith((".py", ".ipynb")):
            return set()
        tree, place = self.tree(path), PurePosixPath(path)
        needs = {f"{folder}/__init__.py" for folder in place.parents} & self.files.keys()
        imported = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                imported += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                above = place.parts[: -node.level] if node.level else ()
                imported += [".".join(filter(None, [*above, node.module, alias.name])) for alias in node.names]
        needs |= self.modules(imported)
        if path.startswith(f"{self.name}/"):
            return needs
        # Tests and notebooks also give classes and files by name. Those that go through all recipes need none.
        words = [word for text in strings(tree) for word in re.findall(r"[\w.]+", text)]
        needs |= self.modules(words) | {f"tests/{word}" for word in words} & self.files.keys()
        needs |= {"tests/fixtures/"} if "fixtures" in words else set()
        needs |= {"benchmarks/" for module in imported if module.partition(".")[0] == "benchmarks"}
        if not any(module.endswith(".recipes") or ".test_recipes." in module for module in imported):
            needs |= self.recipes_named(strings(tree))
        return needs

    def recipes_named(self, words: Iterable[str]) -> set[str]:
        return {f"configs/{word}.yaml" for word in words} & self.files.keys()

    def modules(self, dotted_names: Iterable[str]) -> set[str]:
        """The files behind names such as `lab.networks.gpt.GPT`."""
        found = set()
        for parts in (name.split(".") for name in dotted_names):
            for end in range(1, len(parts)):
                folder = "/".join(parts[:end])
                found |= {f"{folder}/{parts[end]}.py", f"{folder}/{parts[end]}/__init__.py"}
                found |= {
                    module for key, (_, module) in self.table(f"{folder}/__init__.py").items() if key == parts[end]
                }
        return found & self.files.keys()

    def tree(self, path: str) -> ast.Module:
        return parsed(path, self.files[path])

    def table(self, path: str) -> dict[str, tuple[range, str]]:
        """The commands of `cli.py`, or the names that an `__init__.py` imports on first use: their lines and modules."""
        if path not in self.files or not re.fullmatch(rf"{self.name}/(cli|(?!core/).+/__init__)\.py", path):
            return {}
        return {
            str(key.value): (range(key.lineno, (value.end_lineno or 0) + 1), f"{text.replace('.', '/')}.py")
            for node in ast.walk(self.tree(path))
            if isinstance(node, ast.Dict)
            for key, value in zip(node.keys, node.values, strict=True)
            for text in strings(value)[:1]
            if isinstance(key, ast.Constant) and text.startswith(f"{self.name}.")
        }

    def pruned(self, path: str) -> bytes:
        """A file with such a table, without the entries whose modules are left out."""
        entries = self.table(path).values()
        gone = [lines for lines, module in entries if module not in self.kept]
        text = self.files[path].splitlines(keepends=True)
        if len(gone) == len(entries):
            return b"".join(text[: self.tree(path).body[0].end_lineno])  # the docstring
        return b"".join(line for number, line in enumerate(text, 1) if not any(number in lines for lines in gone))
