"""`fit` and `resume`, each from top to bottom. Their `settings` are merged already, and are parsed here, once."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lightning import Callback

from ..errors import InputError, NotFinite
from ..runs import folder as runs
from ..runs import mirroring
from ..runs.files import local_path
from ..runs.terminal import near
from ..settings.compose import Settings
from ..settings.config import resolve
from .callbacks.record import Record
from .diagnosis import explain
from .flags import with_launcher
from .given import check_given
from .resume.callback_arguments import keep_new_arguments
from .resume.new_length import NewLength
from .resume.plan import plan_resume
from .start import Inexact, from_last_checkpoint, new_run
from .training import Training, prepare


def fit(settings: Settings, name: str, objects: Settings | None = None, callbacks: Sequence[Callback] = ()) -> Path:
    """Train into a new folder, and return it."""
    return train(new_training(settings, name, objects, callbacks))


def new_training(
    settings: Settings, name: str = "run", objects: Settings | None = None, callbacks: Sequence[Callback] = ()
) -> Training:
    config = resolve(with_launcher(settings), objects)
    start = new_run(config, name)
    mirroring.consult(start.folder, {"mirror": config["mirror"]}, resuming=False)
    return prepare(config, start, callbacks)


def resume(
    run: runs.RunFolder,
    settings: Settings,
    objects: Settings | None = None,
    callbacks: Sequence[Callback] = (),
    inexact: bool = False,
) -> Path:
    """Train on to the end. `settings` are whole: the run's own with any overrides, or those that started it."""
    plan = plan_resume(run, with_launcher(settings), objects)
    if plan.done:
        advice = "to train on, raise its trainer.max_steps or max_epochs"
        message = f"{near(run.path)} has finished, at step {run.summary['step']}; {advice}"
        if plan.changed:
            raise InputError(f"{', '.join(plan.changed)} would have no effect: {message}")
        print(message)
        if plan.config["mirror"]:
            mirroring.upload_finished(run, plan.config["mirror"])
        return run.path
    check_given(run, plan.config, "resume")

    start = from_last_checkpoint(plan.config, run)
    start = replace(start, stays_stopped=plan.stays_stopped, new_length=plan.new_length, inexact=Inexact(inexact))
    if plan.new_length:
        callbacks = [*callbacks, NewLength(plan.stored["trainer.max_steps"], plan.stored["trainer.max_epochs"])]
    training = prepare(plan.config, start, callbacks)
    plan.check_parts(training)
    if training.trainer.is_global_zero:
        runs.lock(run.path).release()  # fail here, before the other ranks are started
        plan.say_what_changed(training)
    plan.check_progress(training)
    if start.checkpoint and "trainer.callbacks" in plan.changed:
        keep_new_arguments(plan.stored, plan.config, training.trainer.callbacks, start.checkpoint.content)
    return train(training)


def fit_or_resume(settings: Settings, name: str, callbacks: Sequence[Callback] = (), inexact: bool = False) -> Path:
    """Start the run in `run_dir`, or go on with the one that is there or in its mirror."""
    if not settings.get("run_dir") and os.environ.get("WANDB_RUN_ID"):  # by which an agent starts a trial again
        settings = settings | {"run_dir": f"runs/{name}-{os.environ['WANDB_RUN_ID']}"}
    if not settings.get("run_dir"):
        raise InputError("--resume needs --run_dir, the folder in which to start the run or to go on with it")
    path = local_path(settings["run_dir"])
    settings = settings | mirroring.consult(path, settings)
    if runs.holds_run(path):
        return resume(runs.RunFolder(path), settings | {"run_dir": None}, callbacks=callbacks, inexact=inexact)
    return fit(settings, name, callbacks=callbacks)


def train(training: Training) -> Path:
    try:
        return training.fit()
    except NotFinite as error:
        if training.trainer.world_size > 1:
            raise
        raise explain(error, training.config, runs.RunFolder(training.trainer.find(Record).path)) from None
