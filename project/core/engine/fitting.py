"""`fit` and `resume`."""

import os
from pathlib import Path
from typing import Any

from ..errors import InputError, NotFinite
from ..runs import folder as runs
from ..settings import schema
from ..settings.compose import Settings, flatten
from .checkpoint_io import read_checkpoint
from .diagnosis import explain
from .experiment import Experiment, for_training
from .resume import plan as resuming
from .resume.new_arguments import keep_new_arguments


def fit(settings: Settings, name: str, or_resume: bool = False, **options: Any) -> Path:
    """Train into a new folder; or, with `or_resume`, go on with the run that `run_dir` already holds."""
    if or_resume:
        if not settings.get("run_dir"):
            raise InputError("--resume needs --run_dir, the folder in which to start the run or to go on with it")
        path = Path(os.path.expanduser(settings["run_dir"]))
        if runs.holds_run(path):
            return resume(path, settings, whole=True, **options)
    experiment = for_training(settings, name=name, **options)
    return train(experiment, settings, options.get("objects"))


def resume(path: Path, overrides: Settings, whole: bool = False, **options: Any) -> Path:
    """Train on to the end. With `whole`, `overrides` is the full config."""
    run = runs.RunFolder(path)
    stored = schema.resolve(flatten(run.config))
    settings = resuming.settings_for(run, stored, overrides, whole)
    changed = resuming.changes(stored, settings)
    finished = run.summary["status"] == "finished"
    if finished and not changed.keys() & resuming.LIMITS:
        advice = "to train on, raise its trainer.max_steps or max_epochs"
        message = f"{path} has finished, at step {run.summary['step']}; {advice}"
        if changed:
            raise InputError(f"{', '.join(changed)} would have no effect: {message}")
        print(message)
        return run.path
    resuming.check_monitor(run, stored, changed)
    resuming.check_objects(run, options.get("objects") or {})

    last = resuming.last_checkpoint(run)
    checkpoint = read_checkpoint(last) if last else {}
    experiment = for_training(settings, run=run, info=run.data if last else None, trained=bool(last), **options)
    resuming.changes(stored, settings, experiment)  # now the model and the data have their say
    if experiment.trainer.is_global_zero:
        runs.lock(run.path).release()  # fail here, before the other ranks are started
        resuming.say_what_changed(run, experiment)
    resuming.check_batch(run, experiment)
    resuming.check_data(run, experiment)
    resuming.check_limits(experiment, checkpoint, changed, finished)

    if last:
        experiment.checkpoint = last
        if "trainer.callbacks" in changed:
            keep_new_arguments(stored, settings, experiment.trainer.callbacks, checkpoint)
    del checkpoint  # Lightning reads it again
    experiment.cycle.stays_stopped = not changed.keys() & {*resuming.LIMITS, "trainer.callbacks"}
    return train(experiment, settings, options.get("objects"))


def train(experiment: Experiment, settings: Settings, objects: Settings | None) -> Path:
    try:
        return experiment.fit()
    except NotFinite as error:
        if experiment.trainer.world_size > 1:
            raise
        raise explain(error, settings, runs.RunFolder(experiment.record.path), objects) from None
