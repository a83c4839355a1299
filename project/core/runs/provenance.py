"""Where a run came from: the content of `metadata.json`."""

import json
import platform
import shlex
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lightning import LightningDataModule, Trainer

from ..migrations import FORMAT
from ..protocols import described
from ..settings.compose import PACKAGE, differences, flatten
from ..template import template_version
from . import hardware
from .code import MAIN, is_library, own_modules, script_file
from .folder import RunFolder
from .git import GitError, git
from .redaction import redacted, redacted_text, secrets_in
from .tracking import new_id

SUBMITTED_FROM = ".git.json"  # beside a job's copy of the package: what `git` said of the original


def commit(parts: Iterable[Any] = ()) -> dict[str, Any]:
    """Of the repository that the classes of these objects come from, or else any module. The user's own go before this package's."""
    noted = PACKAGE.with_name(SUBMITTED_FROM)
    if noted.is_file():
        return json.loads(noted.read_bytes())
    own = own_modules() | {MAIN: script_file() or Path("notebook").absolute()}
    names = [base.__module__ for kind in dict.fromkeys(map(type, parts)) for base in kind.__mro__]
    files = map(own.get, names or sorted(own.keys() - {MAIN}))
    file = next((file for file in files if file and not file.resolve().is_relative_to(PACKAGE)), PACKAGE / "cli.py")
    try:
        tracked = git("ls-files", "--", file.name, cwd=file.parent)
        if not tracked and is_library(str(file.parent)):  # an installed copy may lie in another repository
            return {"commit": None, "clean": None}
        clean = bool(tracked) and not git("--no-optional-locks", "status", "--porcelain", cwd=file.parent)
        return {"commit": git("rev-parse", "HEAD", cwd=file.parent), "clean": clean}
    except GitError:
        return {"commit": None, "clean": None}


def global_batch_size(trainer: Trainer, data: LightningDataModule | None) -> int | None:
    """None for data that does not describe itself."""
    ours = described(data)
    return ours.batch_size * trainer.accumulate_grad_batches * trainer.world_size if ours else None


def provenance(
    trainer: Trainer,
    data: LightningDataModule | None,
    parts: Iterable[Any],
    config: dict[str, Any],
    earlier: RunFolder | None,
) -> dict[str, Any]:
    """The metadata of a new run; or that of an `earlier` one, with this start added to its `resumes`."""
    start = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": redacted_text(shlex.join(["python", *sys.orig_argv[1:]]), secrets_in(config)),
        "git": commit(parts),
        "versions": {"python": platform.python_version(), "template": template_version()}
        | {name: version(name) for name in ("torch", "lightning", "torchmetrics", "numpy", "wandb")},
        "hardware": hardware.describe(),
        "precision": trainer.precision,
    }
    if earlier:
        changes = redacted(differences(flatten(earlier.config), flatten(config)))
        return earlier.metadata | {"resumes": [*earlier.metadata["resumes"], start | {"changes": changes}]}
    ours = described(data)
    return {
        "format": FORMAT,
        **start,
        "wandb_id": new_id(),
        "global_batch_size": global_batch_size(trainer, data),
        "data_dir": str(ours.home) if ours else None,
        "resumes": [],
    }
