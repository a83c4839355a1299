"""Runs side by side. Imports no torch."""

import os
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from project.errors import InputError
from project.run.folder import RunFolder, holds_run
from project.run.terminal import notice
from project.settings.compose import Source, flatten

__all__: list[str] = []

Row = dict[str, Any]
SEED = "seed_everything"


def find_runs(path: Path) -> Iterator[Path]:
    if holds_run(path):
        yield path
    else:
        for child in sorted(path.iterdir()):
            if child.is_dir() and not child.is_symlink() or holds_run(child):
                yield from find_runs(child)


class Comparison:
    def __init__(self, paths: Iterable[Source]) -> None:
        roots = [Path(path).expanduser().absolute() for path in paths] or [Path("runs").absolute()]
        if missing := next((root for root in roots if not root.is_dir()), None):
            raise InputError(f"{missing} is not a folder; give run folders, or folders that hold them")
        self.runs: dict[Path, tuple[Row, Row]] = {}  # the settings and the summary of each
        for path in dict.fromkeys(path for root in roots for path in find_runs(root)):
            try:
                run = RunFolder(path)
                self.runs[path] = flatten(run.config), run.summary
            except InputError as error:
                notice(f"left out: {error}")
        if not self.runs:
            raise InputError(f"no runs in {', '.join(map(str, roots))}; `fit` and `sweep` make them")
        self.base = os.path.commonpath([path.parent for path in self.runs])
        configs = [config for config, _ in self.runs.values()]
        keys = dict.fromkeys(key for config in configs for key in config if not key.startswith("wandb."))
        self.differing = [key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)]
        self.main_metric = statistics.mode(summary["main_metric"] for _, summary in self.runs.values())
        self.runs = dict(sorted(self.runs.items(), key=lambda item: self._rank(item[1][1], self._score(item[1][1]))))

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self.base)

    def _score(self, summary: Row) -> float | None:
        return summary["best"].get(summary["main_metric"])

    def _rank(self, summary: Row, score: float | None) -> tuple[Any, ...]:
        """Best first within each main metric. Runs without validation follow, by their training loss."""
        if score is None:
            return 1, summary["metrics"].get("train/loss", float("inf"))
        return (
            0,
            summary["main_metric"] != self.main_metric,
            summary["main_metric"],
            -score if summary["higher_is_better"] else score,
        )

    def _settings(self, config: Row, leave_out: str = "") -> Row:
        return {
            key: str(value) if isinstance(value := config.get(key), list) else value
            for key in self.differing
            if key != leave_out
        }

    def rows(self) -> list[Row]:
        """A row for each run, all with the same keys."""
        results = []
        for _, summary in self.runs.values():
            found = {f"{when} {key}": value for when in ("best", "final") for key, value in summary[when].items()}
            found |= {
                key: value
                for key, value in summary["metrics"].items()
                if key.startswith("test/") or key == "train/loss"
            }
            results.append(found)
        columns = sorted(
            {key for found in results for key in found}, key=lambda key: (not key.endswith(f" {self.main_metric}"), key)
        )
        return [
            {"run": self.name(path), **self._settings(config), **{key: found.get(key) for key in columns}}
            | {key: summary[key] for key in ("step", "train_seconds", "status")}
            for (path, (config, summary)), found in zip(self.runs.items(), results, strict=True)
        ]

    def over_seeds(self) -> list[Row]:
        """A row for each setting: the mean and sample deviation of the best main metric over its finished runs."""
        groups = defaultdict(list)
        for config, summary in self.runs.values():
            if summary["status"] == "finished":
                groups[tuple(self._settings(config, leave_out=SEED).items())].append(summary)
        ranked = []
        for settings, summaries in groups.items():
            validated = bool(summaries[0]["best"])
            metric = summaries[0]["main_metric"] if validated else "train/loss"
            scores = [summary["best" if validated else "metrics"][metric] for summary in summaries]
            mean, spread = statistics.fmean(scores), statistics.stdev(scores) if len(scores) > 1 else None
            row = dict(settings) | {"seeds": len(scores), "metric": metric, "mean": mean, "std": spread}
            ranked.append((self._rank(summaries[0], mean) if validated else (1, mean), row))
        return [row for _, row in sorted(ranked, key=lambda pair: pair[0])]
