"""Build the manual as a site in build/docs/, with Sphinx. Any warning, such as one for a broken link, fails the build.

The pages are plain Markdown, so that they also read well in a repository. What only the site has is added to a copy of
them: the menu, which follows the index, and two pages that are made from the recipes' headers and from docstrings.
"""

import inspect
import pkgutil
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from itertools import groupby, takewhile
from pathlib import Path

from sphinx.cmd.build import build_main

from project import Run
from project.core.settings.compose import PACKAGE, ROOT, recipes

SITE = ROOT / "build" / "docs"
NAME = PACKAGE.name
SETTINGS = {
    "html_title": NAME,
    "html_theme": "furo",
    "html_show_copyright": False,
    "html_copy_source": False,
    "extensions": ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"],
    "myst_heading_anchors": 4,
    "smartquotes": False,  # they would turn `--` into a dash
    "default_role": "literal",  # a docstring has `code` in single backticks
    "autodoc_default_options": {"members": True, "show-inheritance": True, "member-order": "bysource"},
    "autodoc_inherit_docstrings": False,
    "autodoc_preserve_defaults": True,
    "python_maximum_signature_line_length": 80,
    "toc_object_entries_show_parents": "hide",
    "python_use_unqualified_type_names": True,
}
MADE_PAGES = """\
| [Recipes](reference/recipes.md) | each recipe's time and result |
| [Classes and functions](reference/python.md) | the arguments of all that the manual and the recipes name |
"""


def documented(texts: list[str]) -> dict[str, object]:
    """The package's classes and functions that these texts name, its `__all__`, and the bases that add arguments."""
    names = {f"{NAME}.{name}" for name in pkgutil.resolve_name(NAME).__all__}
    for text in texts:
        names.update(re.findall(rf"\b{NAME}(?:\.\w+)+", text))
        for module, members in re.findall(rf"from ({NAME}[\w.]*) import (.+)", text):
            names.update(f"{module}.{member}" for member in members.split(", "))
    found: dict[object, str] = {}
    for name in sorted(names, key=len):
        # A tutorial names classes that the reader is to write, and `new` may have left others out.
        with suppress(AttributeError):
            member = pkgutil.resolve_name(name)
            if (inspect.isclass(member) or inspect.isfunction(member)) and "." not in member.__qualname__:
                found.setdefault(member, name)
    for base in [base for member in found.keys() - {Run} for base in getattr(member, "__mro__", ())]:
        if base.__module__.startswith(f"{NAME}.") and "__init__" in vars(base):
            found.setdefault(base, f"{base.__module__}.{base.__name__}")
    # In order of module, with the core's last.
    order = sorted(found, key=lambda member: (".core." in found[member], found[member].rsplit(".", 1)))
    return {found[member]: member for member in order}


def python_page(texts: list[str]) -> str:
    lines = ["# Classes and functions", "A class's arguments, with those of its bases, are its keys in a config."]
    for module, members in groupby(documented(texts).items(), key=lambda item: item[0].rpartition(".")[0]):
        lines.append(f"## `{module}`")
        for name, member in members:
            directive = f".. auto{'class' if inspect.isclass(member) else 'function'}:: {name}"
            inherited = "\n   :inherited-members:" if member is Run else ""
            lines.append(f"```{{eval-rst}}\n{directive}{inherited}\n```")
    return "\n\n".join(lines)


def recipes_page(texts: dict[str, str]) -> str:
    lines = ["# Recipes", "These are the headers of the files in `configs/`."]
    for name, text in texts.items():
        header = takewhile(lambda line: line.startswith("#"), text.splitlines())
        lines += [f"## `{name}`", "\n".join(re.sub(r"([\\*_<\[])", r"\\\1", line.lstrip("# ")) for line in header)]
    return "\n\n".join(lines)


def with_menu(index: str) -> str:
    """Each section of the index becomes a part of the menu, with the pages that it links."""
    for section in index.split("\n## ")[1:]:
        caption, pages = section.partition("\n")[0], "\n".join(re.findall(r"\]\(([\w/-]+)\.md\)", section))
        index += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"
    return index


def build(pages: Path, site: Path) -> int:
    configs = {name: file.read_text("utf-8-sig") for name, file in recipes().items()}
    texts = [page.read_text("utf-8") for page in pages.rglob("*.md")]
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(shutil.copytree(pages, Path(scratch, "docs")))
        index = (source / "README.md").rename(source / "index.md")
        index.write_text(with_menu(index.read_text("utf-8") + MADE_PAGES), "utf-8")
        (source / "reference/recipes.md").write_text(recipes_page(configs), "utf-8")
        (source / "reference/python.md").write_text(python_page([*texts, *configs.values()]), "utf-8")
        (source / "conf.py").write_text("\n".join(f"{key} = {value!r}" for key, value in SETTINGS.items()), "utf-8")
        shutil.rmtree(site, ignore_errors=True)
        options = ["--quiet", "--fail-on-warning", "--doctree-dir", f"{scratch}/doctrees"]
        return build_main([*options, str(source), str(site)])


if __name__ == "__main__":
    if status := build(ROOT / "docs", SITE):
        sys.exit(status)
    print(f"wrote  {SITE / 'index.html'}")
