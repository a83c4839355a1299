"""The one way in which this package calls git."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path


class GitError(Exception):
    """git is missing, or has failed. The message is its own."""


def git(*words: str | Path, cwd: Path, timeout: float | None = 10, env: Mapping[str, str] | None = None) -> str:
    """What the command prints, without the last line break. `env` is added to the environment."""
    try:
        done = subprocess.run(
            ["git", *words],
            cwd=cwd,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=timeout,
            env={**os.environ, **(env or {})},
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise GitError(str(error)) from error
    if done.returncode:
        raise GitError((done.stderr or done.stdout).strip())
    return done.stdout.removesuffix("\n")
