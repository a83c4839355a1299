"""`validate` and `test` of many runs, in one process."""

import gc
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..runs.folder import RunFolder
from ..runs.terminal import near, notice, show
from ..settings.compose import Settings, Source
from .compare import find_runs


def done_before(run: RunFolder, split: str, which: str) -> dict[str, float] | None:
    """The metrics of this checkpoint, as it is now, with the run's own settings and data."""
    summary, is_best = run.summary, run.checkpoint(which) == run.checkpoint()
    for one in run.evaluations:
        if is_best:  # a resume takes the figures out of the summary
            current = one.in_summary and one.metrics.keys() & summary["metrics"].keys()
        else:
            current = (one.checkpoint, one.step) == (which, summary["step"]) and not (one.settings or one.other_data)
        if current and one.split == split:
            return one.metrics
    return None


@dataclass
class Evaluations:
    split: str
    checkpoint: str = "best"
    overrides: Settings = field(default_factory=dict)
    objects: Settings = field(default_factory=dict)
    results: dict[Path, dict[str, float]] = field(default_factory=dict)  # empty on all ranks but the first
    failed: list[Path] = field(default_factory=list)

    def run(self, paths: Sequence[Source]) -> None:
        """Of each finished run under `paths`. One that is refused does not stop the others."""
        roots = [Path(os.path.expanduser(path)).absolute() for path in paths]
        found = {root: list(find_runs(root)) if root.is_dir() else [] for root in roots}
        for root in found:
            if not found[root]:
                raise InputError(f"{near(root)} is not a run, and holds none; `fit` and `sweep` make them")
        folders = list(dict.fromkeys(folder for inside in found.values() for folder in inside))
        for number, folder in enumerate(folders, 1):
            title = f"run {number} of {len(folders)}: {show(near(folder))}"
            try:
                self._one(RunFolder(folder), title)
            except InputError as error:
                notice(f"{title} failed: {error}")
                self.failed.append(folder)

    def _one(self, run: RunFolder, title: str) -> None:
        from ..engine.evaluation import Weights, evaluate
        from ..engine.measured import HARMLESS

        if run.status != "finished":
            return print(f"{title} ({run.status}; skipped)", flush=True)
        as_trained = not self.objects and all(key.startswith(HARMLESS) for key in self.overrides)
        metrics = done_before(run, self.split, self.checkpoint) if as_trained else None
        print(title + (" (done before; skipped)" if metrics else ""), flush=True)
        if not metrics:
            metrics = evaluate(Weights.of_run(run.path, self.checkpoint, self.overrides), self.split, self.objects)
            gc.collect()  # a Trainer and its model refer to each other, and would pile up on the device
        if metrics:
            self.results[run.path] = metrics

    def check(self) -> None:
        if self.failed:
            names = ", ".join(near(folder) for folder in self.failed[:5])
            raise InputError(f"{len(self.failed)} of the runs could not be evaluated, for the reasons above: {names}")
