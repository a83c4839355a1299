"""The code of a run: every imported module that is not an installed library, and a script's or a notebook's classes.

All of it is stored. What is compared is a digest of each module's syntax tree, so comments and layout do not count,
and neither do `core/` and the ways into it.
"""

import ast
import io
import os
import stat
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from ..settings.compose import PACKAGE
from ..template import RECORD
from .files import is_public, write_copy, writing
from .live_code import MAIN, definitions, outdated
from .record import short_hash
from .terminal import notice

NOT_COMPARED = tuple(f"{PACKAGE.name}.{name}." for name in ("core", "api", "cli", "scaffold"))
REST = "template.zip"  # the whole package in one file, as a sweep would otherwise copy 200 files for each trial

Contents = dict[str, tuple[bytes, bool]]  # by path: a file to store, and whether everyone may read it


@lru_cache(512)
def parsed(source: bytes) -> tuple[str, list[str]]:
    """A digest of a module's syntax tree, and the names that it imports, also inside functions.

    Docstrings are left out, and so are the empty fields that a newer Python adds.
    """
    try:
        nodes: list[Any] = [ast.parse(source)]
    except (SyntaxError, ValueError):  # it is being edited
        return short_hash(source), []
    words: list[object] = []
    names: list[str] = []
    for node in nodes:
        if not isinstance(node, ast.AST):
            words.append(node)
            continue
        words.append(type(node).__name__)
        for field in node._fields:
            value = getattr(node, field)
            if type(value) is not list:
                value = [] if value is None else [value]
            elif field == "body" and value and type(value[0]) is ast.Expr and type(value[0].value) is ast.Constant:
                value = value[1:]
            if value:
                words += field, len(value)
                nodes += value
        if type(node) is ast.Import:
            names += [alias.name for alias in node.names]
        elif type(node) is ast.ImportFrom:
            base = "." * node.level + (node.module or "")
            names += [base, *(f"{base}{'.' if node.module else ''}{alias.name}" for alias in node.names)]
    return short_hash(words), names


@cache
def is_library(folder: str) -> bool:
    """Whether what is imported from this folder is installed."""
    path = Path(folder).resolve()
    in_environment = {"site-packages", "dist-packages"} & {*Path(folder).parts, *path.parts}
    standard = path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return bool(in_environment or standard or any(path.glob("*.dist-info")))


def file_of(module: ModuleType | None) -> str:
    return getattr(module, "__dict__", {}).get("__file__") or ""  # a lazy module would load on any other question


def own_modules() -> dict[str, Path]:
    """The file of each imported module of this package, or of no installed library."""
    own: dict[str, bool] = {PACKAGE.name: True}  # by top-level package, so that a library's generated modules go too
    found = {}
    for name, module in sorted(sys.modules.copy().items()):
        top, file = name.partition(".")[0], file_of(module)
        if file and top not in own:
            own[top] = not is_library(os.path.dirname(file).removesuffix(os.sep + top))
        if own.get(top) and file.endswith(".py") and not name.startswith("__") and os.path.isfile(file):
            found[name] = Path(file).absolute()
    return found


@dataclass
class Module:
    file: Path
    source: bytes
    digest: str
    spec: object  # which is another one after a reload


IMPORTED: dict[str, Module] = {}  # a notebook goes on running what it has imported, whatever becomes of the file


def read_module(name: str, file: Path) -> Module:
    live = sys.modules.get(name)
    spec = vars(live).get("__spec__") if live else None
    if spec is None or name not in IMPORTED or IMPORTED[name].spec is not spec:
        source = file.read_bytes()
        running = outdated(live, source)
        if running:
            notice(f"{file} was edited after its import, so the old code runs, and cannot be stored; reload it")
        IMPORTED[name] = Module(file, source, short_hash(running) if running else parsed(source)[0], spec)
    return IMPORTED[name]


def yet_to_import(name: str, module: Module) -> Iterator[tuple[str, Path]]:
    """The user's modules that this one imports only once a function of it runs."""
    package = name if module.file.stem == "__init__" else name.rpartition(".")[0]
    roots = [root for root in map(os.path.abspath, sys.path) if not is_library(root)]
    for imported in parsed(module.source)[1]:
        with suppress(ImportError):
            imported = resolve_name(imported, package)
            if imported in sys.modules or imported.startswith(f"{PACKAGE.name}."):
                continue
            stems = (os.path.join(root, *imported.split(".")) for root in roots)
            files = (candidate for stem in stems for candidate in (f"{stem}/__init__.py", f"{stem}.py"))
            if found := next(filter(os.path.isfile, files), None):
                yield imported, Path(found)


@dataclass
class Code:
    """As this process runs it."""

    modules: dict[str, Module]
    main: dict[str, str]  # the source of each definition in `__main__` that the run uses

    @classmethod
    def of(cls, parts: Iterable[Any]) -> "Code":
        """`parts` are the run's objects, which tell what it uses of a script or a notebook."""
        todo = [(name, file) for name, file in own_modules().items() if not f"{name}.".startswith(NOT_COMPARED)]
        modules = {}
        for name, file in todo:
            if name not in modules:
                with suppress(OSError):  # it is not ours to read, or has just gone
                    modules[name] = read_module(name, file)
                    todo += yet_to_import(name, modules[name])
        return cls(modules, definitions(parts))

    @property
    def digests(self) -> dict[str, str]:
        of_main = {f"{MAIN}.{name}": parsed(source.encode())[0] for name, source in self.main.items()}
        return {name: module.digest for name, module in self.modules.items()} | of_main

    def changed_from(self, stored: dict[str, str]) -> dict[str, str]:
        """Only what both sides have is compared, as a new helper also changes the module that imports it.

        A stored digest may be that of the file's bytes.
        """
        same = {name for name, module in self.modules.items() if stored.get(name) == short_hash(module.source)}
        return {name: now for name, now in self.digests.items() if stored.get(name, now) != now and name not in same}

    def files(self) -> Contents:
        contents = {}
        for name, module in self.modules.items():
            path = name.replace(".", "/") + ("/__init__.py" if module.file.stem == "__init__" else ".py")
            contents[path] = module.source, is_public(module.file)
        return contents

    def contents(self) -> Contents:
        """With the whole script, or a notebook's definitions, as `__main__.py`."""
        script, main = script_file(), {}
        if script:
            main[f"{MAIN}.py"] = script.read_bytes(), is_public(script)
        elif self.main:
            main[f"{MAIN}.py"] = "\n\n".join(self.main.values()).encode(), False
        return self.files() | main | {REST: packed_package()}


def script_file() -> Path | None:
    """The user's, if Python was started with one."""
    script = Path(file_of(sys.modules[MAIN])).absolute()
    package = script.parent.parent if script.stem == MAIN else script.parent  # as under `python -m pytest`
    installed = is_library(str(package)) or script.resolve().is_relative_to(PACKAGE)
    return script if script.is_file() and not installed else None


@cache
def packed_package() -> tuple[bytes, bool]:
    """As it was at this process's first run. What has been edited and reloaded since is stored beside it."""
    buffer, public = io.BytesIO(), is_public(PACKAGE / "__init__.py")
    with zipfile.ZipFile(buffer, "w") as archive:
        for folder, inner, names in os.walk(PACKAGE):
            inner[:] = sorted(set(inner) - {"_template", "__pycache__"})
            public &= bool(os.stat(folder).st_mode & stat.S_IXOTH)
            for name in sorted(name for name in names if name.endswith(".py") or name == RECORD):
                with suppress(OSError), open(os.path.join(folder, name), "rb") as file:  # a link may lead nowhere
                    public &= bool(os.fstat(file.fileno()).st_mode & stat.S_IROTH)
                    member = zipfile.ZipInfo(f"{PACKAGE.name}{folder[len(str(PACKAGE)) :]}/{name}")  # undated
                    archive.writestr(member, file.read(), zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue(), public


def store(contents: Contents, folder: Path) -> None:
    with writing(folder):
        for name, (content, public) in contents.items():
            write_copy(folder / name, content, public)
