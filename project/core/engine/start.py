"""What a fit starts from: nothing, a parent's weights, someone's checkpoint, or the run's own last one."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from ..batch import DataInfo
from ..errors import InputError, NotExact
from ..runs import folder as runs
from ..runs.files import local_path
from ..runs.terminal import advice, notice
from ..settings.config import Config
from .checkpoint_io import Checkpoint
from .parent import Parent, read_parent


@dataclass
class Inexact:
    """Where any part of the engine says that a resume would not equal a run that never stopped."""

    allowed: bool = False  # `--inexact`
    reasons: list[str] = field(default_factory=list)  # kept in the metadata, with the resume that they belong to

    def because(self, reason: str) -> None:
        """Refuse the resume, or say and record why it is inexact. On several ranks, each must call this alike."""
        if not self.allowed:
            raise NotExact(f"{reason}\nto go on all the same, add --inexact")
        if reason not in self.reasons:
            self.reasons.append(reason)
            rank_zero_only(notice)(f"this resume is not exact: {reason}")


@dataclass(frozen=True)
class Start:
    folder: Path
    run: runs.RunFolder | None = None  # the stored run that goes on in that folder
    checkpoint: Checkpoint | None = None  # to go on from
    stored: DataInfo | None = None  # how the run itself described its data, when it wrote that checkpoint
    parent: Parent | None = None  # `init_from`
    stays_stopped: bool = True  # if the checkpoint's run had been told to stop early
    new_length: bool = False  # a limit is another than in that run
    inexact: Inexact = field(default_factory=Inexact)

    @property
    def weights_file(self) -> Path | None:
        return self.checkpoint.path if self.checkpoint else self.parent.file if self.parent else None


def new_run(config: Config, name: str) -> Start:
    """The variant, or else `name`, goes into the name of the folder, unless the config has a `run_dir`."""
    name = re.sub(r"[^\w=.+-]+", "_", str(config["variant"] or ""))[:40] or name
    folder, root = runs.new_path(name), config["trainer.default_root_dir"]
    if config["run_dir"]:
        folder = local_path(config["run_dir"])
    elif root:
        folder = local_path(root) / folder.name
    if runs.holds_run(folder):
        how = advice("resume", str(folder), config.objects)
        raise InputError(f"{folder} already holds a run; pick another run_dir, or go on with: {how}")
    runs.refuse_foreign_files(folder)
    return first_start(config, folder)


def first_start(config: Config, folder: Path, run: runs.RunFolder | None = None) -> Start:
    """Of a new run, or of a `run` that was stopped before its first checkpoint."""
    if config["ckpt_path"] and config["init_from"]:
        raise InputError("ckpt_path goes on with a checkpoint, and init_from starts anew from its weights; give one")
    if config["init_from"]:
        return Start(
            folder, run, parent=read_parent(Path(os.path.expanduser(config["init_from"])), config["weights_only"])
        )
    if not config["ckpt_path"]:
        return Start(folder, run)
    checkpoint = Checkpoint.read(Path(os.path.expanduser(config["ckpt_path"])), config["weights_only"])
    if "optimizer_states" not in checkpoint.content:
        raise InputError(f"{checkpoint.path} has weights only; start from them with init_from")
    return Start(folder, run, checkpoint)


def from_last_checkpoint(config: Config, run: runs.RunFolder) -> Start:
    last = run.path / "checkpoints" / "last.ckpt"
    if last.exists():
        return Start(run.path, run, Checkpoint.read(last, config["weights_only"]), DataInfo.of(run.data))
    if last.with_name("best.ckpt").exists():
        raise InputError(f"{last} is missing; restore it, or copy best.ckpt to that name to go on from there")
    return first_start(config, run.path, run)
