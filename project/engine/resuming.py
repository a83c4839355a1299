"""Going on with a stored run: which settings may change, and whether there is anything left to do."""

import math
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from project.engine.checkpoint_io import read_checkpoint
from project.engine.experiment import Experiment, for_training
from project.engine.trainer import with_launcher
from project.errors import InputError
from project.run import folder as runs
from project.settings import schema
from project.settings.compose import Settings, flatten, merge

__all__: list[str] = []

LIMITS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_time")
LOADING = ("path", "batch_size", "num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "on_device")
# The first pattern that matches a changed key decides: the reason to refuse it, or None where it takes effect.
RULES: dict[str, str | None] = {
    "seed_everything": "it fixed the weights and the order of the data",
    "model.network.dropout": None,
    "model.network.checkpointing": None,
    "model.network*": "the stored weights belong to the network as it was",
    "model.optimizer.amsgrad": "the stored optimizer state has no place for it",
    "model.optimizer": "the stored state belongs to the optimizer as it was",
    "model.average": "the stored weights are with, or without, an average",
    "model": "the stored state belongs to the task as it was",
    **{f"data.{name}": None for name in (*LOADING, "eval_batch_size")},
    "data*": "the run's place in its data would be lost",
    "trainer.limit_train_batches": "the run's place in its data would be lost",
    "trainer.overfit_batches": "the run's place in its data would be lost",
    "wandb.project": "the run goes on in the same W&B run",
    "wandb.entity": "the run goes on in the same W&B run",
    "run_dir": "a run goes on in its own folder; move the folder first",
}


def changes(stored: Settings, settings: Settings) -> Settings:
    """The settings that differ, all of which can take effect."""
    changed = {key: value for key, value in settings.items() if value != stored.get(key)}
    for key, value in changed.items():
        if reason := next((reason for pattern, reason in RULES.items() if fnmatch(key, pattern)), None):
            raise InputError(
                f"{key} cannot change from {stored.get(key)} to {value} on resume: {reason}\nfor that, start a new `fit`"
            )
    return changed


def check_batch(run: runs.RunFolder, experiment: Experiment) -> None:
    before, now = run.metadata["global_batch_size"], experiment.global_batch_size
    if before != now:
        size, rest = divmod(before, now // experiment.data.batch_size)
        fix = "use devices and accumulation that divide it" if rest else f"add --data.batch_size {size}"
        raise InputError(
            f"the global batch (batch_size x accumulation x devices) must stay {before}, but would be {now}; {fix}"
        )


def check_limits(experiment: Experiment, step: int, changed: Settings) -> None:
    """A new limit must lie ahead, and must not be hidden behind the other one."""
    trainer = experiment.trainer
    batches, limit = experiment.steps_per_epoch() * trainer.accumulate_grad_batches, trainer.limit_train_batches
    batches = min(batches, limit) if isinstance(limit, int) else int(batches * limit)
    per_epoch = math.ceil(batches / trainer.accumulate_grad_batches)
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
    if (
        changed.keys() & LIMITS
        and step in ends.values()
        and runs.RunFolder(experiment.record.path).summary["status"] == "finished"
    ):
        raise InputError(f"the run has finished at step {step}, and the new limit is no further; raise it")


def resume(path: Path, overrides: Settings, whole: bool = False, **options: Any) -> Path:
    """Train on to the end. With `whole`, `overrides` is the full config, as a requeued `fit --resume` gives it."""
    run = runs.RunFolder(path)
    stored = schema.resolve(flatten(run.config))
    settings = schema.resolve(with_launcher(overrides | {"run_dir": None} if whole else merge(stored, overrides)))
    if "data.path" in settings and settings["data.path"] is None:
        settings["data.path"] = stored.get("data.path")  # where the first start found it
    changed = changes(stored, settings)
    if run.summary["status"] == "finished" and not changed.keys() & LIMITS:
        message = f"{path} has finished, at step {run.summary['step']}; to train on, raise its trainer.max_steps or max_epochs"
        if changed:
            raise InputError(f"{', '.join(changed)} would have no effect: {message}")
        print(message)
        return run.path

    experiment = for_training(settings, run=run, **options)
    if experiment.trainer.is_global_zero:
        runs.lock(run.path).release()  # fail here, before the other ranks are started
    check_batch(run, experiment)
    if experiment.data.info.fingerprint != run.data["fingerprint"]:
        where = experiment.data.path or "of the run"
        raise InputError(
            f"the data {where} has changed since the run began; give --data.path the original, or start a new `fit`"
        )
    last = run.path / "checkpoints" / "last.ckpt"
    if not last.exists() and last.with_name("best.ckpt").exists():
        raise InputError(f"{last} is missing; restore it, or copy best.ckpt to that name to go on from there")
    check_limits(experiment, read_checkpoint(last)["global_step"] if last.exists() else 0, changed)
    return experiment.fit(last if last.exists() else None)


def fit(settings: Settings, name: str, or_resume: bool = False, **options: Any) -> Path:
    """Train into a new folder; or, with `or_resume`, go on with the run that `run_dir` already holds."""
    if or_resume and not settings.get("run_dir"):
        raise InputError("--resume needs --run_dir, the folder in which to start the run or to go on with it")
    if or_resume and runs.holds_run(path := Path(settings["run_dir"]).expanduser()):
        return resume(path, settings, whole=True, **options)
    return for_training(settings, name=name, **options).fit()
