"""Write a project of your own into the folder NAME, with the package renamed to NAME."""

import keyword
import re
import shlex
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

from project.core.commands.arguments import Parser, as_path
from project.core.errors import InputError
from project.core.runs.files import writing
from project.core.settings.compose import PACKAGE
from project.scaffold.starts import write_users_part
from project.scaffold.writing import files_in, write_merged_part

MADE_LATER = ("build", "data", "dist", "runs", "samples", "wandb")  # folders that a project gets, or that git ignores


def check(folder: Path) -> None:
    name = folder.name
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_]*[A-Za-z0-9])?", name) or keyword.iskeyword(name):
        raise InputError(
            f"{name!r} is not a valid package name; use letters, digits and inner underscores, such as my_lab"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder; pick another name")
    spec = find_spec(name)
    if name in (*MADE_LATER, "configs", "docs", "notebooks", "tests") or name != PACKAGE.name and spec and spec.origin:
        raise InputError(f"{name} is already the name of a module or of one of the folders; pick another")


def copy_or_undo(written: Path, folder: Path) -> None:
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        shutil.copytree(written, folder, dirs_exist_ok=True)
    except BaseException:
        for path in made[-1:] or [folder / entry.name for entry in written.iterdir()]:
            if path.is_dir():
                shutil.rmtree(path)
            elif path.exists():
                path.unlink()
        raise


def main(words: list[str]) -> None:
    parser = Parser("new", __doc__)
    parser.add_argument("name", type=as_path, metavar="NAME")
    parser.add_argument("--keep", nargs="+", action="extend", default=[], metavar="RECIPE", help="default: all of them")
    args = parser.parse(words)
    with writing(args.name, InputError), tempfile.TemporaryDirectory() as scratch:
        folder = args.name.resolve()
        check(folder)
        written = Path(scratch, folder.name)
        selection = write_merged_part(written, folder.name, [*dict.fromkeys(args.keep)], previous={})
        write_users_part(written, selection.recipes)
        copy_or_undo(written, folder)
    package = folder / folder.name
    total, core = (
        sum(code.count(b"\n") for code in files_in(package, pattern).values())
        for pattern in ("**/*.py", "core/**/*.py")
    )
    print(f"wrote  {total - core:,} lines for you to edit, and {core:,} in {folder.name}/core/")
    print(f"next   cd {shlex.quote(str(args.name))} && make {'' if find_spec('ruff') else 'format '}run")
    print("       git init && git add --all && git commit -m Start   # `upgrade` needs git")
