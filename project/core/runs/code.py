"""The code that a run was started with: what git does not have of it, and whether it is still the same."""

import hashlib
import json
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..settings.compose import PACKAGE
from .files import atomic, write_json


def source_files(parts: Iterable[Any]) -> dict[str, Path]:
    """By module: the files that define these objects, their bases and their submodules, outside installed packages."""
    objects = [inner for part in parts for inner in (part.modules() if hasattr(part, "modules") else [part])]
    names = {base.__module__ for kind in set(map(type, objects)) for base in kind.__mro__}
    files = {name: Path(file) for name in sorted(names) if (file := getattr(sys.modules.get(name), "__file__", None))}
    libraries = [Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)]
    return {
        name: file
        for name, file in files.items()
        if file.is_file() and (file.is_relative_to(PACKAGE) or not any(map(file.is_relative_to, libraries)))
    }


def digests(files: dict[str, Path]) -> dict[str, str]:
    return {name: hashlib.sha256(file.read_bytes()).hexdigest()[:16] for name, file in files.items()}


def uncommitted(files: Iterable[Path]) -> bytes:
    """A patch of the repository's changes, and of those of `files` that git does not track."""

    def git(*words: Any) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", *words], cwd=PACKAGE.parent, capture_output=True, timeout=10)

    with suppress(OSError, subprocess.SubprocessError):
        if git("ls-files", "--error-unmatch", PACKAGE / "cli.py").returncode == 0:
            inside = [file for file in files if file.is_relative_to(PACKAGE.parent)]
            new = git("ls-files", "--others", "-z", "--", *inside).stdout.split(b"\0") if inside else []
            patches = [git("diff", "--no-index", "--", "/dev/null", name).stdout for name in new if name]
            return b"".join([git("diff", "HEAD").stdout, *patches])
    return b""


def store_code(run: Path, resumes: int, parts: list[Any]) -> None:
    files = source_files(parts)
    write_json(run / "code" / "digests.json", digests(files))
    patch = uncommitted(files.values())
    if patch:
        with atomic(run / "code" / (f"resume-{resumes}.diff" if resumes else "start.diff")) as partial:
            partial.write_bytes(patch)


def changed_code(run: Path, parts: list[Any]) -> list[str]:
    """The modules that differ from the run's latest start."""
    try:
        before = json.loads((run / "code" / "digests.json").read_bytes())
    except (OSError, ValueError):
        return []
    return [name for name, digest in digests(source_files(parts)).items() if before.get(name, digest) != digest]
