"""Where a run came from: the content of `metadata.json`."""

import json
import os
import platform
import secrets
import shlex
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from lightning import LightningDataModule, Trainer

from ..migrations import FORMAT
from ..protocols import described
from ..settings.compose import PACKAGE, differences, flatten
from . import hardware
from .folder import RunFolder
from .git import GitError, git

SUBMITTED_FROM = ".git.json"  # beside a job's copy of the package: what `git` said of the original


def commit() -> dict[str, Any]:
    noted = PACKAGE.with_name(SUBMITTED_FROM)
    if noted.is_file():
        return json.loads(noted.read_bytes())
    try:
        git("ls-files", "--error-unmatch", "cli.py", cwd=PACKAGE)  # an installed copy may lie in another repository
        return {"commit": git("rev-parse", "HEAD", cwd=PACKAGE), "clean": not git("status", "--porcelain", cwd=PACKAGE)}
    except GitError:
        return {"commit": None, "clean": None}


def global_batch_size(trainer: Trainer, data: LightningDataModule | None) -> int | None:
    """None for data that does not describe itself."""
    ours = described(data)
    return ours.batch_size * trainer.accumulate_grad_batches * trainer.world_size if ours else None


def provenance(
    trainer: Trainer, data: LightningDataModule | None, config: dict[str, Any], earlier: RunFolder | None
) -> dict[str, Any]:
    """The metadata of a new run; or that of an `earlier` one, with this start added to its `resumes`."""
    start = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": shlex.join(["python", *sys.orig_argv[1:]]),
        "git": commit(),
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("torch", "lightning", "torchmetrics", "numpy", "wandb")},
        "hardware": hardware.describe(),
        "precision": trainer.precision,
    }
    if earlier:
        changes = differences(flatten(earlier.config), flatten(config))
        return earlier.metadata | {"resumes": [*earlier.metadata["resumes"], start | {"changes": changes}]}
    ours = described(data)
    return {
        "format": FORMAT,
        **start,
        "wandb_id": os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6),  # a sweep agent sets the variable
        "global_batch_size": global_batch_size(trainer, data),
        "data_dir": str(ours.home) if ours else None,
        "resumes": [],
    }
