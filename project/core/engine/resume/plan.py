"""What a resume checks: which settings may change, and that the data and the limits still suit the run."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...protocols import described, why_fixed
from ...runs import folder as runs
from ...runs.code import changed_code
from ...runs.hardware import fastest_precision
from ...runs.provenance import git
from ...runs.terminal import how_to_resume, near, notice
from ...settings import schema
from ...settings.compose import Settings, differences, merge
from ..experiment import Experiment
from ..flags import with_launcher

LIMITS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_time", "patience")
LOST = "the run's place in its data would be lost"
# The first pattern that matches a changed key gives the reason to refuse it. The model and the data say the rest.
FIXED = {
    "seed_everything": "it fixed the weights and the order of the data",
    "model": "the stored state belongs to the task as it was",
    "data": LOST,
    "optimizer*": "the stored state has the optimizer's settings",
    "lr_scheduler*": "the stored state has the scheduler's settings",
    "init_from": "the run has started from other weights",
    "ckpt_path": "a run goes on from its own last checkpoint",
    "trainer.limit_train_batches": LOST,
    "trainer.overfit_batches": LOST,
    "trainer.reload_dataloaders_every_n_epochs": LOST,
    "wandb.project": "the run goes on in the same W&B run",
    "wandb.entity": "the run goes on in the same W&B run",
    "run_dir": "a run goes on in its own folder; move the folder first",
}
BATCH_LAYOUT = ("trainer.accumulate_grad_batches", "trainer.use_distributed_sampler")


def refuse(key: str, stored: Settings, value: Any, reason: str | None) -> None:
    if reason:
        raise InputError(
            f"{key} cannot change from {stored.get(key)} to {value} on resume: {reason}\nfor that, start a new `fit`"
        )


def changes(stored: Settings, settings: Settings, experiment: Experiment | None = None) -> Settings:
    """The settings that differ, all of which can take effect. Without the `experiment`, only some are checked."""
    changed = differences(stored, settings)
    if changed.get("trainer.precision") == "auto":  # the run keeps what was chosen
        del changed["trainer.precision"]
    for key, value in changed.items():
        refuse(key, stored, value, next((reason for pattern, reason in FIXED.items() if fnmatch(key, pattern)), None))
    if not experiment:
        return changed
    if described(experiment.data):
        changed.pop("trainer.use_distributed_sampler", None)  # its loaders have no sampler
    for key, value in changed.items():
        if key.startswith(("model.", "data.")):
            refuse(key, stored, value, why_fixed(experiment.task if key.startswith("model.") else experiment.data, key))
        elif key in BATCH_LAYOUT and not described(experiment.data):
            refuse(key, stored, value, LOST)
    return changed


def check_batch(run: runs.RunFolder, experiment: Experiment) -> None:
    before, now = run.metadata["global_batch_size"], experiment.global_batch_size
    if before and now and before != now:
        size, rest = divmod(before, now // experiment.data.batch_size)
        fix = "use devices and accumulation that divide it" if rest else f"add --data.batch_size {size}"
        raise InputError(
            f"the global batch (batch_size x accumulation x devices) must stay {before}, but would be {now}; {fix}"
        )


def check_limits(experiment: Experiment, checkpoint: dict[str, Any], changed: Settings, finished: bool) -> None:
    """A new limit must lie ahead, and must not be hidden behind the other one."""
    trainer, step = experiment.trainer, checkpoint.get("global_step", 0)
    per_epoch = checkpoint.get("callbacks", {}).get("Steps", {}).get("per_epoch", 0)
    windows = checkpoint.get("resume", {}).get("place", {}).get("windows")
    if windows:
        per_epoch *= max(round(step / windows), 1) if not experiment.task.automatic_optimization else 1
    ends = {"trainer.max_steps": trainer.max_steps, "trainer.max_epochs": (trainer.max_epochs or -1) * per_epoch}
    ends = {key: end for key, end in ends.items() if end > 0}
    for key in ends.keys() & changed.keys():
        first = min(ends, key=ends.__getitem__)
        if ends[key] < step:
            raise InputError(
                f"{key} {changed[key]} would end the run at step {ends[key]}, but it is at step {step} already"
            )
        if ends[first] < ends[key] and first not in changed:
            raise InputError(f"{key} would be ignored, as {first} ends the run at step {ends[first]}; add --{first} -1")
    if finished and step in ends.values():
        raise InputError(f"the run has finished at step {step}, and the new limit is no further; raise it")


def say_what_changed(run: runs.RunFolder, experiment: Experiment) -> None:
    trainer = experiment.trainer
    modules = changed_code(run.path, [experiment.task, experiment.data, *trainer.callbacks])
    if modules:
        notice(f"the code has changed since the run last started, in {', '.join(modules)}")
    before, now = [run.metadata, *run.metadata["resumes"]][-1]["git"]["commit"], git()["commit"]
    if before and now and before != now:
        notice(f"the run last started at commit {before[:7]}, and this is {now[:7]}")
    device = trainer.strategy.root_device.type
    if trainer.precision == "bf16-mixed" != fastest_precision(device):
        other = f"--trainer.precision {fastest_precision(device)}"
        notice(f"the run goes on in bf16, at which this {device} is slow; to change that, add {other}")


def settings_for(run: runs.RunFolder, stored: Settings, overrides: Settings, whole: bool) -> Settings:
    """With `whole`, `overrides` is the full config, as a requeued `fit --resume` gives it."""
    given = overrides | {"run_dir": None} if whole else merge(stored, overrides)
    settings = schema.resolve(with_launcher(given))
    if "data.path" in settings and settings["data.path"] is None:
        settings["data.path"] = stored.get("data.path")  # where the first start found it
    if settings["trainer.precision"] == "auto":
        settings["trainer.precision"] = stored["trainer.precision"]
    if whole and run.metadata["global_batch_size"]:  # it means nothing to such data, and its default has changed
        settings["trainer.use_distributed_sampler"] = stored["trainer.use_distributed_sampler"]
    return settings


def check_monitor(run: runs.RunFolder, stored: Settings, changed: Settings) -> None:
    for key in changed.keys() & {"monitor", "monitor_mode"}:
        refuse(key, stored, changed[key], run.summary["best_step"] and "best.ckpt has been picked by the old one")


def check_objects(run: runs.RunFolder, objects: Settings) -> None:
    """A missing network or Dataset is reported by the task or the data module that needs it."""
    given = run.metadata.get("given_in_python", [])
    if {"model", "data"}.intersection(given) - objects.keys():
        raise InputError(f"the run was given objects in Python; go on with {how_to_resume(near(run.path), given)}")


def check_data(run: runs.RunFolder, experiment: Experiment) -> None:
    data = described(experiment.data)
    if data and data.info.fingerprint != run.data["fingerprint"]:
        raise InputError(
            f"the data {data.path or 'of the run'} has changed since the run began; "
            "give --data.path the original, or start a new `fit`"
        )


def last_checkpoint(run: runs.RunFolder) -> Path | None:
    """None if the run was stopped before its first."""
    last = run.path / "checkpoints" / "last.ckpt"
    if not last.exists() and last.with_name("best.ckpt").exists():
        raise InputError(f"{last} is missing; restore it, or copy best.ckpt to that name to go on from there")
    return last if last.exists() else None
