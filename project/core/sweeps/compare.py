"""Runs side by side. Imports no torch."""

import json
import math
import os
import statistics
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError, suggestion
from ..runs.folder import JOB_CODE, RunFolder, holds_run
from ..runs.redaction import redacted
from ..runs.terminal import notice, show
from ..settings.compose import Settings, Source, under
from .grid import FOLD, PLANNED, REPEATS, SEED, VARIANT
from .origins import CODE, DATA, Origin, tell_apart
from .stats import Repeat

Row = dict[str, Any]
TRAINING_LOSSES = ("train/loss", "train_loss")
SUMMARY_KEYS = {"status", "step", "train_seconds", "main_metric", "higher_is_better", "metrics", "final", "best"}


def find_runs(path: Path) -> Iterator[Path]:
    try:
        if holds_run(path):
            yield path
            return
        for child in sorted(path.iterdir()):
            if child.name != JOB_CODE and (child.is_dir() and not child.is_symlink() or holds_run(child)):
                yield from find_runs(child)
    except OSError as error:
        notice(f"left out: cannot read {path}: {error.strerror}")


def planned_trials(sweeps: Iterable[Path]) -> dict[Path, str]:
    """The name of each trial's setting, for those folders that a sweep has made."""
    planned: dict[Path, str] = {}
    for sweep in sweeps:
        with suppress(OSError, ValueError, TypeError):
            planned |= {
                sweep / folder: name for folder, name in dict(json.loads((sweep / PLANNED).read_bytes())).items()
            }
    return planned


def score(summary: Row) -> tuple[str | None, float | None]:
    """What a run is judged by: the best of its main metric, or else its last training loss."""
    metric = summary["main_metric"]
    if metric in summary["best"]:
        return metric, summary["best"][metric]
    return next(((key, summary["metrics"][key]) for key in TRAINING_LOSSES if key in summary["metrics"]), (None, None))


def short_keys(keys: Collection[str]) -> dict[str, str]:
    """The shortest end of each key that no other key has: `lr` for `model.optimizer.lr`."""
    short = {}
    for key in keys:
        parts = key.split(".")
        ends = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        unique = (end for end in ends if sum(f".{other}".endswith(f".{end}") for other in keys) == 1)
        short[key] = "seed" if key == SEED else next(unique, key)
    return short


def short_label(settings: Settings) -> str:
    short = short_keys(settings)
    words = [f"{short[key]}={show(value) or 'null'}" for key, value in settings.items() if key != VARIANT]
    return " ".join([show(settings.get(VARIANT)), *words]).strip()


def telling_keys(settings: list[Row]) -> list[str]:
    """The keys to name these settings by: none that follows from the variant, and of many, only those that are needed."""

    def kinds(*keys: str) -> int:
        return len({tuple(values.get(key) for key in keys) for values in settings})

    others = [key for key in settings[0] if kinds(VARIANT, key) > kinds(VARIANT)]
    kept = [VARIANT] if kinds(VARIANT) > 1 else []
    for key in others:
        if len(others) <= 5 or kinds(*kept, key) > kinds(*kept):
            kept.append(key)
    return kept


def differing_keys(configs: list[Row], among: Collection[str]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config if key in among)
    return [key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)]


@dataclass
class Variant:
    """Runs that differ in nothing but the seed and the fold."""

    name: str
    settings: Row  # those in which the variants differ
    finished: dict[Repeat, list[Path]] = field(default_factory=dict)
    missing: dict[Path, str] = field(default_factory=dict)  # the status of each other run

    @property
    def paths(self) -> list[Path]:
        """Of the finished runs."""
        return [path for repeated in self.finished.values() for path in repeated]


class Comparison:
    def __init__(self, paths: Iterable[Source], ignore: Collection[str] = ()) -> None:
        """Runs that differ in `code`, or in other settings to `ignore`, are taken as runs of one setting."""
        roots = [Path(os.path.expanduser(path)).absolute() for path in paths] or [Path("runs").absolute()]
        missing = next((root for root in roots if not os.path.isdir(root)), None)
        if missing:
            raise InputError(f"{missing} is not a folder; give run folders, or folders that hold them")
        origins, summaries = {}, {}
        self.unreadable: list[Path] = []
        for path in dict.fromkeys(path for root in roots for path in find_runs(root)):
            try:
                run = RunFolder(path)
                summary = run.summary
                if not summary.keys() >= SUMMARY_KEYS:
                    raise InputError(f"{path / 'summary.json'} is not a run's summary")
                origins[path] = Origin.of(run, summary["metrics"])
                summaries[path] = run.summary | {"status": run.status} if summary["status"] == "running" else summary
            except InputError as error:
                self.unreadable.append(path)
                notice(f"left out: {error}")
        if not origins:
            raise InputError(f"no runs in {', '.join(map(str, roots))}; `fit` and `sweep` make them")
        settings, reasons = tell_apart(origins)
        self.runs: dict[Path, tuple[Row, Row]] = {path: (settings[path], summaries[path]) for path in origins}
        self.planned = planned_trials(
            dict.fromkeys([*roots, *(path.parent for path in self.runs if path not in roots)])
        )
        self.base = os.path.commonpath([path.parent for path in self.runs])
        configs = [config for config, _ in self.runs.values()]
        keys = dict.fromkeys(key for config in configs for key in config if not key.startswith("wandb."))
        for name in set(ignore) - {CODE, DATA, *keys}:
            raise InputError(f"--ignore takes `code` or a setting, not {name}{suggestion(name, [CODE, *keys])}")
        differing = differing_keys(configs, keys.keys() - set(ignore))
        shown = redacted([{key: config[key] for key in differing if key in config} for config in configs])
        for config, without_secrets in zip(configs, shown, strict=True):
            config |= without_secrets
        self.differing = differing_keys(configs, differing)
        metrics = [summary["main_metric"] for _, summary in self.runs.values() if summary["main_metric"]]
        self.main_metric: str | None = statistics.mode(metrics or [None])
        for key in reasons.keys() & self.differing:
            way = "; --ignore code takes them as seeds of one setting" if key == CODE else ""
            notice(f"{reasons[key]}, so `{key}` keeps these runs apart{way}")
        self.runs = dict(sorted(self.runs.items(), key=lambda item: self._rank(item[1][1], *score(item[1][1]))))

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self.base)

    def _rank(self, summary: Row, metric: str | None, value: float | None) -> tuple[Any, ...]:
        """Best first within each main metric. Runs without one follow, by their training loss."""
        if value is None:
            return (2,)
        if metric != summary["main_metric"]:
            return 1, value
        return 0, metric != self.main_metric, metric, -value if summary["higher_is_better"] else value

    def settings(self, config: Row, leave_out: Collection[str] = ()) -> Row:
        values = {key: config.get(key) for key in self.differing if key not in leave_out}
        return {key: str(value) if isinstance(value, list | dict) else value for key, value in values.items()}

    def labels(self, leave_out: Collection[str] = ()) -> dict[Path, str]:
        """A name for each run, made of its variant and of the settings that differ beyond it."""
        settings = {path: self.settings(config, leave_out) for path, (config, _) in self.runs.items()}
        keys = telling_keys(list(settings.values()))
        short = {}  # of the classes among the values
        for key in keys:
            if any(under(config, key) for config, _ in self.runs.values()):
                short[key] = short_keys({values[key] for values in settings.values() if isinstance(values[key], str)})
        return {
            path: short_label(
                {key: short.get(key, {}).get(values[key], values[key]) for key in keys if key in self.runs[path][0]}
            )
            for path, values in settings.items()
        }

    def rows(self) -> list[Row]:
        """A row for each run, all with the same keys."""
        results = []
        for _, summary in self.runs.values():
            found = {f"{when} {key}": value for when in ("best", "final") for key, value in summary[when].items()}
            for key, value in summary["metrics"].items():
                if key.startswith("test") or key in TRAINING_LOSSES:
                    found[key] = value
            results.append(found)
        columns = sorted(
            {key for found in results for key in found}, key=lambda key: (not key.endswith(f" {self.main_metric}"), key)
        )
        return [
            {"run": self.name(path), **self.settings(config), **{key: found.get(key) for key in columns}}
            | {key: summary[key] for key in ("step", "train_seconds", "status")}
            for (path, (config, summary)), found in zip(self.runs.items(), results, strict=True)
        ]

    def variants(self) -> list[Variant]:
        """The runs, finished or not, by what differs beyond seed and fold. Only runs of one variant are ever averaged."""
        labels = self.labels(leave_out=REPEATS)
        variants: dict[Any, Variant] = {}
        for path, (config, summary) in self.runs.items():
            settings = self.settings(config, leave_out=REPEATS)
            name = labels[path] or show(config.get(VARIANT)) or ("others" if settings else "all")
            variant = variants.setdefault(tuple(settings.values()), Variant(name, settings))
            if summary["status"] == "finished":
                variant.finished.setdefault((config.get(SEED), config.get(FOLD)), []).append(path)
            else:
                variant.missing[path] = summary["status"]
        return self._with_unstarted(list(variants.values()))

    def _with_unstarted(self, variants: list[Variant]) -> list[Variant]:
        known = {path: variant for variant in variants for path in [*variant.paths, *variant.missing]}
        by_setting = {(path.parent, name): known[path] for path, name in self.planned.items() if path in known}
        for path, name in self.planned.items():
            if path not in known:
                if (path.parent, name) not in by_setting:
                    variants.append(by_setting.setdefault((path.parent, name), Variant(name or "others", {})))
                by_setting[path.parent, name].missing[path] = "unreadable" if path in self.unreadable else "not started"
        return variants

    def groups(self) -> list[tuple[Row, list[Path]]]:
        """For each variant, best first: the mean and deviation of its score over seeds and folds, and its runs.

        Only finished runs count. Those that repeat a seed and a fold are one sample, with the mean of their scores.
        """
        ranked = []
        for variant in self.variants():
            paths = [repeated[0] for repeated in variant.finished.values()]
            if not paths:
                continue
            summary = self.runs[paths[0]][1]
            metric = score(summary)[0]
            row = variant.settings | {"seeds": len({seed for seed, _ in variant.finished})}
            if FOLD in self.differing:
                row["folds"] = len({fold for _, fold in variant.finished})
            scores = list(self.values(variant, metric).values()) if metric else []
            mean = statistics.fmean(scores) if scores else None
            row |= {"metric": metric, "mean": mean, "std": statistics.stdev(scores) if len(scores) > 1 else None}
            ranked.append((self._rank(summary, metric, mean), row, paths))
        return [(row, paths) for _, row, paths in sorted(ranked, key=lambda entry: entry[0])]

    @staticmethod
    def figures(summary: Row) -> dict[str, float]:
        """A run's result in each metric: at its best checkpoint, or else as it was logged last."""
        return summary["metrics"] | summary["best"]

    def usual_metric(self) -> str:
        """What most of the runs are judged by."""
        metrics = [metric for _, summary in self.runs.values() if (metric := score(summary)[0])]
        if not metrics:
            raise InputError("these runs have neither a main metric nor a training loss; name a metric with --metric")
        return statistics.mode(metrics)

    def values(self, variant: Variant, metric: str) -> dict[Repeat, float]:
        """A metric of each seed and fold that has it."""
        values = {}
        for repeat, paths in variant.finished.items():
            found = [self.figures(self.runs[path][1]).get(metric) for path in paths]
            finite = [value for value in found if value is not None and math.isfinite(value)]
            if finite:
                values[repeat] = statistics.fmean(finite)
        return values

    def best(self) -> tuple[Row, list[Path]]:
        """The best of the settings that have finished all their seeds and folds, and its runs."""
        groups = self.groups()
        if not groups:
            raise InputError(f"no run in {self.base} has finished; the same `sweep` command goes on with them")
        return max(groups, key=lambda group: len(group[1]))

    def means(self, paths: list[Path]) -> dict[str, float]:
        """Of each metric that all these runs have, at their best checkpoints."""
        bests = [self.runs[path][1]["best"] for path in paths]
        shared = sorted(name for name in bests[0] if "/raw_" not in name and all(name in best for best in bests))
        return {name: statistics.fmean(best[name] for best in bests) for name in shared}

    def over_seeds(self) -> list[Row]:
        return [row for row, _ in self.groups()]
