"""The part of a project that `upgrade` keeps up to date: the template's files, under the project's name."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from project.core.runs.git import GitError, git
from project.core.settings.compose import PACKAGE, ROOT
from project.core.template import RECORD, pack_base, template_version
from project.scaffold.selection import ALWAYS, EXAMPLES, Files, Selection

OLD = PACKAGE.name
LITTER = {"__pycache__", ".DS_Store", ".ipynb_checkpoints"}


def files_in(folder: Path, *patterns: str) -> Files:
    found = {file.relative_to(folder): file for pattern in patterns for file in sorted(folder.glob(pattern))}
    return {
        path.as_posix(): file.read_bytes()
        for path, file in found.items()
        if file.is_file() and LITTER.isdisjoint(path.parts)
    }


def template_files(name: str) -> Files:
    """All that a project may get. The core never spells the package's name, and is left as it is."""
    patterns = [re.sub(r"/\*$", "/**/*", pattern) for pattern in (*ALWAYS, *EXAMPLES)]
    files = files_in(ROOT, *patterns, "configs/*.yaml", "tests/**/*.py", "tests/**/*.yaml")
    files = {path: renamed(content, name) for path, content in files.items()}
    for path, content in files_in(PACKAGE, "**/*").items():
        if not path.startswith(("scaffold/", "_template/")):
            files[f"{name}/{path}"] = content if path.startswith("core/") else renamed(content, name)
    return files


MEMBERS = "|".join(sorted({path.stem for path in PACKAGE.iterdir()} | {*dir(sys.modules[OLD])}))
# Only where the word means the package: it is also English, a W&B setting, and a table of pyproject.toml.
THE_PACKAGE = re.compile(
    rf"""(?<![\w./-]){OLD}(?=\.(?:{MEMBERS})\b|/|\ import\ )(?!\.cli\ new\b)  # `new` is the template's alone
    | (?<=import\ ){OLD}\b | (?<="){OLD}(?=["\[]) | (?<=\.\./){OLD}(?=/)""".encode(),
    re.VERBOSE,
)


def renamed(content: bytes, name: str) -> bytes:
    return THE_PACKAGE.sub(name.encode(), content)


def origin() -> dict[str, str | None]:
    """The template's version, with its commit and that commit's time as far as they are known."""
    release = template_version()
    if PACKAGE.parent == ROOT:
        with suppress(GitError):
            git("ls-files", "--error-unmatch", "cli.py", cwd=PACKAGE)  # an unpacked copy may lie in another repository
            commit, seconds = git("show", "--no-patch", "--no-show-signature", "--format=%H %ct", cwd=ROOT).split()
            dirty = ".dirty" if git("status", "--porcelain", "--untracked-files=no", ".", cwd=ROOT) else ""
            committed = datetime.fromtimestamp(int(seconds), UTC).isoformat()
            return {"version": f"{release}+g{commit[:7]}{dirty}", "committed": committed}
    for installed in distributions(name=OLD, path=[str(PACKAGE.parent)]):  # pip notes the commit of a git URL
        if vcs := json.loads(installed.read_text("direct_url.json") or "{}").get("vcs_info"):
            return {"version": f"{release}+g{vcs['commit_id'][:7]}", "committed": None}
    return {"version": release, "committed": None}


def reformat(folder: Path, paths: Sequence[str]) -> None:
    """A name of another length moves the places at which lines are broken."""
    if find_spec("ruff"):
        for words in (["check", "--select", "I", "--fix"], ["format"]):
            command = [sys.executable, "-m", "ruff", *words, "--quiet", "--no-cache", *paths]
            subprocess.run(command, cwd=folder, check=False)


def write_merged_part(folder: Path, name: str, keep: Sequence[str], previous: Files) -> Selection:
    selection = Selection(name, keep, template_files(name), previous)
    files = selection.contents()
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
        if content.startswith(b"#!"):
            (folder / path).chmod(0o755)
    code = [path for path in files if path.endswith((".py", ".ipynb")) and not path.startswith(f"{name}/core/")]
    reformat(folder, code)
    pack_base(folder, files)
    record = origin() | {"name": name, "keep": keep}
    (folder / name / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return selection
