"""A search: Optuna's TPE sampler picks each setting, and its median pruner stops the poor ones.

All that is known lies in the study's journal and in the trials' folders, and nothing in this process. So a search goes
on after any stop, and several machines can work on one. The study minimises; a score that should rise is negated.
"""

import itertools
import json
import os
import random
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from ..errors import InputError
from ..runs.files import atomic, write_json, writing
from ..runs.folder import read_rows
from ..runs.redaction import redacted
from ..settings.compose import Settings
from .compare import score
from .grid import PICTURE, Range, Space, draw, folder_name, varied_and_repeats
from .scheduler import Trial
from .variants import Base

JOURNAL = "study.journal"
UNPRUNED = 5  # trials that must have finished before one is pruned
PATIENT = 0.1  # the share of a run's validations at which none is pruned
TRIED = (TrialState.RUNNING, TrialState.COMPLETE, TrialState.PRUNED)  # a proposal that was never run is a FAIL
# These may differ between the machines that work on one study.
LOCAL = ("wandb.", "trainer.accelerator", "trainer.devices", "data.path", "data.num_workers")


def distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution([str(value) for value in values])
    if values.kind == "int":
        return IntDistribution(values.low, values.high)
    low, high = sorted([values.low, values.high])
    return FloatDistribution(low, high, log=values.kind == "log")


def signed(summary: dict[str, Any], value: float) -> float:
    return -value if summary["main_metric"] and summary["higher_is_better"] else value


class Search:
    """A `Plan`. A setting's first run may be pruned; if it is not, the other seeds and folds follow."""

    def __init__(self, base: Base, space: Space, run_dir: Path, count: int, seed: int, config: Settings) -> None:
        """`config` has all the settings of one trial, by which a later command is known to be the same search."""
        self.base, self.run_dir, self.count, self.seed = base, run_dir, count, seed
        self.space, self.repeats = varied_and_repeats(space)
        self.distributions = {key: distribution(values) for key, values in self.space.items()}
        self.taken: dict[Path, int] = {}  # the number in the study, of each run that this process has started
        self.journal = run_dir / JOURNAL
        # Optuna's own lock is a link, which a killed process would leave behind.
        self.lock = FileLock(run_dir / ".study.lock")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with self._locked():
            self.storage = JournalStorage(JournalFileBackend(str(self.journal), self.lock))  # type: ignore[arg-type]
            self.study = optuna.create_study(storage=self.storage, study_name="search", load_if_exists=True)
            repeats = {key: [str(repeat[key]) for repeat in self.repeats] for key in self.repeats[0]}
            self._check_same(config | self.distributions | repeats)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with writing(self.journal), self.lock:
            with self.journal.open("ab+") as file:
                file.seek(max(0, file.tell() - 1))
                if file.read() not in (b"", b"\n"):  # a crash tore the last line, and Optuna would append to it
                    os.truncate(self.journal, self.journal.read_bytes().rfind(b"\n") + 1)
            try:
                yield
            except json.JSONDecodeError as error:
                raise InputError(f"{self.journal} is damaged; restore it, or use a new --run_dir") from error

    def _check_same(self, config: Settings) -> None:
        now = {key: str(value) for key, value in config.items() if not key.startswith(LOCAL) or key in self.space}
        now = redacted(now)
        if "config" not in self.study.user_attrs:
            self.study.set_user_attr("searched", list(self.space))
            self.study.set_user_attr("config", now)
        before = redacted(self.study.user_attrs["config"])
        if not any(one.intermediate_values or one.value is not None for one in self._tried()):  # nothing is judged yet
            before |= {key: now[key] for key in now if key.partition(" ")[0] in ("monitor", "monitor_mode", "patience")}
            self.study.set_user_attr("config", before)
        # A key that only one side has is an argument that the code has gained or lost, unless it is searched.
        keys = (before.keys() & now.keys()) | self.space.keys() | set(self.study.user_attrs["searched"])
        changed = sorted(key for key in keys if before.get(key) != now.get(key))
        if changed:
            raise InputError(
                f"the search in {self.run_dir} began with another {', '.join(changed)}, so its results would not "
                "compare; give the same settings and --grid, or use a new --run_dir"
            )

    def _tried(self) -> list[FrozenTrial]:
        return [one for one in self.study.get_trials(deepcopy=False, states=TRIED) if "name" in one.user_attrs]

    def _changes(self, params: dict[str, Any]) -> Settings:
        return {
            key: values.rounded(params[key]) if isinstance(values, Range) else {str(v): v for v in values}[params[key]]
            for key, values in self.space.items()
        }

    def _runs(self, tried: FrozenTrial) -> list[Trial]:
        runs: list[Trial] = []
        for repeat in self.repeats:
            changes = self._changes(tried.params) | repeat
            title = f"{tried.user_attrs['place']} of {self.count}"
            settings = self.base.of(changes)
            runs.append(Trial(title, changes, settings, self.run_dir / folder_name(changes), prunable=not runs))
        return runs

    def _open(self, number: int) -> optuna.Trial:
        """Optuna hands out a trial that can report only to the process that asked for it."""
        study_id = self.storage.get_study_id_from_name("search")
        return optuna.Trial(self.study, self.storage.get_trial_id_from_study_id_trial_number(study_id, number))

    def _propose(self) -> bool:
        """Add a setting that has not been tried, if there is one. It depends on the seed and the results alone."""
        for torn in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if "name" not in torn.user_attrs:
                self.study.tell(torn.number, state=TrialState.FAIL)
        names = {one.user_attrs["name"] for one in self._tried()}
        rng = random.Random(f"{self.seed} {len(names)}")
        self.study.sampler = optuna.samplers.TPESampler(seed=rng.getrandbits(32), multivariate=True, constant_liar=True)
        draws = (draw(self.space, rng) for _ in range(20 * len(names) + 1))
        fresh = next((point for point in draws if folder_name(point) not in names), None)
        if fresh is None:
            return False
        proposal = self.study.ask(self.distributions)
        while folder_name(self._changes(proposal.params)) in names:  # among few values, TPE returns to its favourite
            self.study.tell(proposal, state=TrialState.FAIL)
            listed = {key: str(fresh[key]) for key, values in self.space.items() if isinstance(values, list)}
            self.study.enqueue_trial(fresh | listed)
            proposal = self.study.ask(self.distributions)
        proposal.set_user_attr("place", len(names) + 1)
        proposal.set_user_attr("name", folder_name(self._changes(proposal.params)))  # last: now it counts
        return True

    def _due(self, tried: FrozenTrial) -> list[Trial]:
        """The runs of a setting that may start. If it needs no more of them, the study is told the result."""
        runs = self._runs(tried)
        summaries = [run.summary for run in runs]
        statuses = [summary.get("status") for summary in summaries]
        if "pruned" in statuses:
            self.study.tell(tried.number, state=TrialState.PRUNED)
            return []
        if statuses[0] != "finished":
            return runs[:1]
        left = [run for run, status in zip(runs, statuses, strict=True) if status != "finished"]
        if left:
            return left
        scores = [signed(summary, value) for summary in summaries if (value := score(summary)[1]) is not None]
        if not scores:
            raise InputError(
                f"{runs[0].folder} logged no loss to search by; name a metric with --monitor, and use a new --run_dir"
            )
        self.study.tell(tried.number, statistics.fmean(scores))
        return []

    def take(self) -> Trial | None:
        with self._locked():
            while True:
                everything = self._tried()
                for tried in everything:
                    for run in self._due(tried) if tried.state == TrialState.RUNNING else []:
                        if run.folder not in self.taken and run.claim():
                            self.taken[run.folder] = tried.number
                            return run
                if len(everything) >= self.count or not self._propose():
                    return None

    def may_go_on(self, trial: Trial) -> bool:
        """Trials are compared at their nth validation, which with another batch size is at another step."""
        summary = trial.summary
        metric = summary["main_metric"]
        values = [signed(summary, row[metric]) for row in read_rows(trial.folder) if metric in row]
        with self._locked():
            number = self.taken[trial.folder]
            everything = self.study.get_trials(deepcopy=False)
            if everything[number].state != TrialState.RUNNING:
                return True
            reporting = self._open(number)
            for index, best in enumerate(itertools.accumulate(values, min), 1):
                if index not in everything[number].intermediate_values:
                    reporting.report(best, index)
            longest = max(len(one.intermediate_values) for one in everything)
            self.study.pruner = optuna.pruners.MedianPruner(UNPRUNED, n_warmup_steps=int(PATIENT * longest) + 1)
            return not reporting.should_prune()

    def ended(self, trial: Trial, outcome: str) -> None:
        """A trial that was killed, or failed without diverging, stays open, and the next command goes on with it."""
        if outcome == "pruned":
            write_json(trial.folder / "summary.json", trial.summary | {"status": "pruned"})
        if outcome == "diverged":
            with self._locked():  # TPE ignores a FAIL, and would come back to the setting; PRUNED ranks it last
                self.study.tell(self.taken[trial.folder], state=TrialState.PRUNED, skip_if_finished=True)

    def draw_results(self) -> None:
        """Each searched key against the score, in the sweep's folder."""
        from ..runs.plots import Point, against_settings

        points: list[Point] = []
        metric = None
        with self._locked():  # which also keeps two machines from writing the picture at once
            best = self.study.best_value if self.study.get_trials(False, [TrialState.COMPLETE]) else None
            for tried in self._tried():
                summary = self._runs(tried)[0].summary
                name, value = score(summary) if summary else (None, None)
                if tried.state == TrialState.COMPLETE and tried.value is not None:
                    metric = name
                    status = "best" if tried.value == best else "finished"
                    points.append((self._changes(tried.params), signed(summary, tried.value), status))
                elif summary.get("status") == "pruned":
                    points.append((self._changes(tried.params), value, "pruned"))
                elif tried.state == TrialState.PRUNED or summary.get("status") == "failed":
                    points.append((self._changes(tried.params), None, "failed"))
            if metric:
                scales = {key: one.kind if isinstance(one, Range) else one for key, one in self.space.items()}
                with atomic(self.run_dir / PICTURE) as partial:
                    against_settings(points, scales, metric).savefig(partial, format="png")
