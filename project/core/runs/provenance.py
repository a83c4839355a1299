"""Where a run came from: the content of `metadata.json`."""

import json
import os
import platform
import secrets
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from ..protocols import described
from ..settings.compose import PACKAGE, differences, flatten
from . import hardware
from .folder import FORMAT, RunFolder

SUBMITTED_FROM = ".git.json"  # beside a job's copy of the package: what `git` said of the original


def git() -> dict[str, Any]:
    noted = PACKAGE.with_name(SUBMITTED_FROM)
    if noted.is_file():
        return json.loads(noted.read_bytes())

    def ask(*words: str) -> str:
        return subprocess.run(
            ["git", *words], cwd=PACKAGE, capture_output=True, text=True, check=True, timeout=10
        ).stdout

    try:
        ask("ls-files", "--error-unmatch", "cli.py")  # an installed copy may lie inside some other repository
        return {"commit": ask("rev-parse", "HEAD").strip(), "clean": not ask("status", "--porcelain")}
    except (OSError, subprocess.SubprocessError):
        return {"commit": None, "clean": None}


def global_batch_size(trainer: Any, data: Any) -> int | None:
    """None for data that does not describe itself."""
    return data.batch_size * trainer.accumulate_grad_batches * trainer.world_size if described(data) else None


def provenance(trainer: Any, config: dict[str, Any], earlier: RunFolder | None) -> dict[str, Any]:
    """The metadata of a new run; or that of an `earlier` one, with this start added to its `resumes`."""
    start = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": shlex.join(["python", *sys.orig_argv[1:]]),
        "git": git(),
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("torch", "lightning", "torchmetrics", "numpy", "wandb")},
        "hardware": hardware.describe(),
        "precision": trainer.precision,
    }
    if earlier:
        changes = differences(flatten(earlier.config), flatten(config))
        return earlier.metadata | {"resumes": [*earlier.metadata["resumes"], start | {"changes": changes}]}
    return {
        "format": FORMAT,
        **start,
        "wandb_id": os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6),  # a sweep agent sets the variable
        "global_batch_size": global_batch_size(trainer, trainer.datamodule),
        "data_dir": str(trainer.datamodule.home) if described(trainer.datamodule) else None,
        "resumes": [],
    }
