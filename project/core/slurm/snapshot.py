"""A copy of the code, from which a job runs however long it has waited, and whatever has been edited meanwhile."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from ..settings.compose import PACKAGE


def installed(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or file.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def own_modules() -> dict[Path, Path]:
    """The file of each imported module that is not an installed library's, with the folder it was imported from."""
    found = {}
    for name, module in list(sys.modules.items()):
        origin = getattr(getattr(module, "__dict__", {}).get("__spec__"), "origin", None) or ""
        file = Path(origin).absolute()
        if origin.endswith(".py") and not name.startswith("__") and not installed(file) and file.is_file():
            depth = name.count(".") + (file.name == "__init__.py")
            if not file.resolve().is_relative_to(PACKAGE) and depth < len(file.parents):
                found[file] = file.parents[depth]
    return found


def copy_code(source: Path, target: Path, packages: set[Path]) -> None:
    """Copy the Python files and packages. All else is linked, as code may look for its data beside itself."""
    target.mkdir(source.stat().st_mode | 0o700, exist_ok=True)
    for entry in source.iterdir():
        copy = target / entry.name
        if entry.name.startswith((".", "__pycache__")) or os.path.lexists(copy):
            continue
        if entry.suffix == ".py" and entry.is_file():
            shutil.copy(entry, copy)
        elif entry in packages or os.path.isfile(entry / "__init__.py"):
            copy_code(entry, copy, packages)
        elif not target.resolve().is_relative_to(entry.resolve()):  # a link to a folder above would be a loop
            copy.symlink_to(entry)


def snapshot(target: Path) -> None:
    """Of this package, and of the user's own code that has been imported. Put `target` first on the Python path."""
    target.mkdir(0o700)  # a folder above the sources may be all that keeps others from reading them
    shutil.copytree(PACKAGE, target / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__", "_template"))
    modules = own_modules()
    packages = {folder for file in modules for folder in file.parents}
    for root in dict.fromkeys(modules.values()):
        copy_code(root, target, packages)
