"""Many runs from one config. Each trial is an ordinary `fit`, in a process of its own."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from ..errors import InputError, OfEveryTrial, at_least
from ..migrations import lift_recipe
from ..runs.files import local_path, write_json, writing
from ..runs.folder import RunFolder, holds_run
from ..runs.mirror import Mirror
from ..runs.terminal import notice, progress, show
from ..runs.tracking import AGENT_VARIABLES
from ..settings.compose import Settings, flatten
from . import processes, scheduler
from .compare import find_runs, short_label
from .grid import (
    FOLD,
    OUT_OF_FOLD,
    PICTURE,
    PLANNED,
    REPEATS,
    VARIANT,
    Grid,
    check_count,
    folder_name,
    label,
    probes,
    read,
    trials,
    varied_and_repeats,
)
from .scheduler import Trial
from .variants import Base, with_variants


@contextmanager
def without_launcher() -> Iterator[None]:
    """Inside a SLURM job, Lightning would take the job's tasks for the ranks of each trial.

    Under a W&B agent, all trials would share the agent's one run.
    """
    names = ("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", *AGENT_VARIABLES)
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def check(settings: Settings, changes: Settings, sweep: Path, folder: Path | None) -> Settings | None:
    """Build the trial without running it. Returns its whole config, or None if it has finished."""
    from ..engine.callbacks.record import Record
    from ..engine.resume.plan import plan_resume
    from ..engine.training import prepare
    from ..settings.config import resolve
    from .same_data import SameData

    plan = plan_resume(RunFolder(folder), settings) if folder and holds_run(folder) else None
    if plan and plan.done and not plan.changed:
        return None
    training = prepare(plan.config if plan else resolve(settings))
    if plan:
        plan.check_parts(training)
        if plan.done:
            raise InputError(f"{folder} was run with another {', '.join(plan.changed)}; use a new --run_dir")
    SameData(sweep, changes).check_files(training.trainer.find(Record).made_of.sources(training.data))
    built = flatten(training.config.stored())
    if settings.get("mirror"):
        built["mirror"] = Mirror(str(settings["mirror"])).url
    if settings.get("trainer.precision") == "auto":  # a trial that has begun keeps what its machine chose
        built["trainer.precision"] = "auto"
    own = re.search(r"'__main__\.([\w.]+)'", str(built))
    if own:
        raise InputError(
            f"{own[1]} is defined in the script or notebook, which a trial's process does not run; "
            "move it into a file, and name it as in my_file.MyClass"
        )
    return built


def check_trial(base: Base, changes: Settings, sweep: Path, folder: Path | None = None) -> Settings | None:
    try:
        return check(base.of(changes), changes, sweep, folder)
    except OfEveryTrial:
        raise
    except InputError as error:
        raise InputError(f"trial {label(changes)}: {error}") from error


def checking(listed: list[Settings]) -> Iterator[Settings]:
    """A check takes about half a second, so a long list shows its progress."""
    with progress("checking", len(listed), "trials", quiet=True) as bar:
        for changes in listed:
            yield changes
            bar.update()


def note_planned(listed: list[Settings], run_dir: Path) -> None:
    names = {
        folder_name(changes): short_label({key: value for key, value in changes.items() if key not in REPEATS})
        for changes in listed
    }
    with writing(run_dir, InputError), FileLock(run_dir / ".trials.lock"):  # several machines may begin at once
        write_json(run_dir / PLANNED, names, InputError)


def group_of(run_dir: Path) -> str:
    """W&B's group is the folder's name, as it was when the sweep began."""
    for folder in filter(holds_run, run_dir.glob("*")):
        with suppress(InputError):
            return flatten(RunFolder(folder).config).get("wandb.group") or run_dir.name
    return run_dir.name


def refuse_foreign_files(run_dir: Path) -> None:
    """Those that a sweep would overwrite, in a folder where none has begun."""
    found = [name for name in (PLANNED, PICTURE, OUT_OF_FOLD) if (run_dir / name).exists()]
    if found and not (run_dir / ".trials.lock").exists() and not any(map(holds_run, run_dir.iterdir())):
        raise InputError(f"{run_dir} is no sweep, but has {found[0]}, which a sweep would overwrite; pick another")


class Listed:
    """The plan of a sweep whose trials are known from the start. All of them are checked before the first runs."""

    def __init__(self, base: Base, listed: list[Settings], run_dir: Path) -> None:
        self.todo = []
        for number, changes in enumerate(checking(listed), 1):
            title = f"{number} of {len(listed)}"
            folder = run_dir / folder_name(changes)
            settings = check_trial(base, changes, run_dir, folder)
            if settings:
                trial = Trial(title, changes, settings, folder)
                self.todo.append((trial, trial.summary))
            else:
                tqdm.write(f"trial {title}: {show(short_label(changes))} (finished; skipped)")
        note_planned(listed, run_dir)
        # A command retries what has failed, but the jobs of one array, however late or often they start, count as one.
        array = os.environ.get("SLURM_ARRAY_JOB_ID")
        self.failed_mark = array and f".failed-in-job-{array}"
        self.claimed = self._claim_each()

    def _claim_each(self) -> Iterator[Trial]:
        for trial, as_checked in self.todo:
            if not trial.claim():
                notice(f"trial {trial.title} is left to the other sweep that is running it")
            elif self._ended_elsewhere(trial, as_checked):
                trial.lock.release()
            else:
                yield trial

    def _ended_elsewhere(self, trial: Trial, as_checked: dict[str, Any]) -> bool:
        if self.failed_mark and (trial.folder / self.failed_mark).exists():
            return True
        return trial.summary != as_checked and trial.status in ("finished", "failed")

    def take(self) -> Trial | None:
        return next(self.claimed, None)

    def may_go_on(self, trial: Trial) -> bool:
        return True

    def ended(self, trial: Trial, outcome: str) -> None:
        if self.failed_mark and outcome in ("failed", "diverged"):
            with suppress(OSError):
                (trial.folder / self.failed_mark).touch()


@dataclass
class Sweep:
    """What the `sweep` command was given. Making one checks what can be checked without torch."""

    configured: Settings  # by the config files
    grid: Grid
    run_dir: Path
    draws: int | None = None
    seed: int = 0
    parallel: int = 1
    search: int | None = None
    folds: int | None = None
    overrides: Settings = field(default_factory=dict)

    def __post_init__(self) -> None:
        at_least(1, parallel=self.parallel, search=self.search)
        at_least(2, folds=self.folds)
        self.run_dir = local_path(self.run_dir).absolute()
        if holds_run(self.run_dir):
            raise InputError(f"{self.run_dir} is a run; a sweep needs a folder of its own")
        refuse_foreign_files(self.run_dir)
        self.base, self.grid = with_variants(lift_recipe(self.configured, self.run_dir), self.overrides, self.grid)
        if self.base.common.get("wandb.group") is None:
            self.base = self.base | {"wandb.group": group_of(self.run_dir)}
        if self.folds:
            if self.grid.keys() & {FOLD, "data.folds"}:
                raise InputError("--folds sets data.folds and data.fold; leave them out of the grid")
            self.base = self.base | {"data.folds": self.folds}
            self.grid = {**self.grid, FOLD: range(self.folds)}
        if not self.grid:
            raise InputError("there is nothing to vary; give --grid KEY=A,B, or --folds K")
        # The trials to check beforehand, and how many can run at once.
        self.listed = self._probes(self.search) if self.search else trials(self.grid, self.draws, self.seed)
        self.size = self.search or len(self.listed)

    def _probes(self, count: int) -> list[Settings]:
        if self.draws:
            raise InputError("--draws picks trials at random, and --search by the results; give one of them")
        if self.base.common.get("mirror"):
            raise InputError("a mirror holds runs, but no search's record of its trials; leave it out, or use --draws")
        space = read(self.grid)
        varied, repeats = varied_and_repeats(space)
        if not varied:
            raise InputError("--search needs a setting to choose, such as --grid 'model.optimizer.lr=log(1e-4,1e-1)'")
        if varied.keys() & {"monitor", "monitor_mode"}:
            raise InputError("a search ranks all trials by one metric; take monitor and monitor_mode out of the grid")
        check_count(count * len(repeats))
        if not find_spec("optuna"):
            raise InputError('--search needs Optuna; install it with: pip install -e ".[search]"')
        return probes(space)

    def run(self) -> list[str]:
        """Check the trials, then run those that have not finished. Returns the labels of the ones that failed."""
        processes.warm_up()
        with processes.stoppable(), without_launcher():
            if self.search:
                failed = self._search(self.search)
            else:
                failed = scheduler.run(Listed(self.base, self.listed, self.run_dir), self.parallel)
            if self.folds and any(find_runs(self.run_dir)):
                from .ensemble import write_out_of_fold

                write_out_of_fold(self.run_dir, self.folds)
        return [label(trial.changes) for trial in failed]

    def _search(self, count: int) -> list[Trial]:
        from .search import Search

        config: Settings = {}  # of each variant's first trial
        for changes in checking(self.listed):
            whose = f" of {changes[VARIANT]}" if self.base.variants else ""
            config = {
                key + whose: value for key, value in (check_trial(self.base, changes, self.run_dir) or {}).items()
            } | config
        plan = Search(self.base, read(self.grid), self.run_dir, count, self.seed, config)
        failed = scheduler.run(plan, self.parallel)
        plan.draw_results()
        return failed
