"""A paper's table: a row for each variant, with its metrics over seeds and folds, and its cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ..errors import InputError, suggestion
from ..runs.metrics import PROGRESS, usual_mode
from . import stats
from .compare import Comparison, Row, Variant


@dataclass
class Column:
    """One metric. Its lists have an entry for each variant."""

    metric: str
    mode: str | None  # min or max, where known
    values: list[stats.Values]
    best: int | None = None  # the variant that leads, if it is told apart from the next
    p: float | None = None  # of the test between those two
    verdict: str = ""
    means: list[float | None] = field(init=False)
    intervals: list[float | None] = field(init=False)

    def __post_init__(self) -> None:
        self.means = [stats.mean(values) if values else None for values in self.values]
        self.intervals = [stats.interval(values) for values in self.values]

    def ranking(self) -> list[int]:
        """The variants that have a figure, best first."""
        sign = -1 if self.mode == "max" else 1
        return [number for _, number in sorted((sign * x, n) for n, x in enumerate(self.means) if x is not None)]

    def judge(self, names: list[str], folds: int | None) -> None:
        if len(self.ranking()) < 2:
            return
        if not self.mode:
            self.verdict = f"no best is marked; ask for {self.metric}:min or {self.metric}:max"
            return
        first, second = self.ranking()[:2]
        by_fold = stats.has_folds(self.values[first]) or stats.has_folds(self.values[second])
        result = stats.paired(self.values[first], self.values[second], folds if by_fold else None)
        if result is None:
            evidence = f"they share fewer than two {'folds' if by_fold else 'seeds'}"
        else:
            difference, self.p = result
            ahead = difference > 0 if self.mode == "max" else difference < 0
            self.best = first if ahead and self.p < 1 - stats.LEVEL else None
            test = "corrected t-test paired by fold" if by_fold else "t-test paired by seed"
            evidence = f"{test}, " + ("p < 0.001" if self.p < 0.001 else f"p = {self.p:.2g}")
            if difference and not ahead:
                evidence = "it is behind on the runs that they share"
        relation = "is not told apart from" if self.best is None else "is better than"
        self.verdict = f"{names[first]} {relation} {names[second]} ({evidence})"


def read_metric(comparison: Comparison, asked: str) -> tuple[str, str | None]:
    """A metric's name and direction, from `NAME`, `NAME:min` or `NAME:max`."""
    name, _, mode = asked.rpartition(":")
    if mode not in ("min", "max"):
        name, mode = asked, ""
    summaries = [summary for _, summary in comparison.runs.values()]
    logged = sorted({key for summary in summaries for key in comparison.figures(summary)})
    if name not in logged:
        fix = "; `test` on these runs adds their test metrics" if name.startswith("test") else ""
        raise InputError(
            f"no run has the metric {name}{fix or suggestion(name, logged)}\nthere are: {', '.join(logged)}"
        )
    for summary in summaries:  # what a run was told of its own metric holds for that metric's test figure too
        main = summary["main_metric"] or ""
        if not mode and name in (main, main.replace("val", "test", 1)):
            mode = "max" if summary["higher_is_better"] else "min"
    return name, mode or usual_mode(name)


class Table:
    def __init__(self, comparison: Comparison, metrics: Sequence[str] = ()) -> None:
        self.comparison = comparison
        self.variants = comparison.variants()
        asked = [read_metric(comparison, metric) for metric in dict.fromkeys(metrics or [comparison.usual_metric()])]
        order = self._column(*asked[0]).ranking()
        self.variants = [self.variants[number] for number in dict.fromkeys([*order, *range(len(self.variants))])]
        self.columns = [self._column(*metric) for metric in asked]
        seen = {fold for variant in self.variants for _, fold in variant.finished}
        declared = [config.get("data.folds") or len(seen) for config, _ in comparison.runs.values()]
        for column in self.columns:
            column.judge([variant.name for variant in self.variants], max(min(declared), 2))

    def _column(self, metric: str, mode: str | None) -> Column:
        return Column(metric, mode, [self.comparison.values(variant, metric) for variant in self.variants])

    def costs(self, variant: Variant) -> Row:
        """Of one run: the mean over the finished ones. What any of them lacks is left empty."""
        summaries = [self.comparison.runs[path][1] for path in variant.paths]
        found = {
            "parameters": [summary.get("parameters") for summary in summaries],
            "operations": [summary["metrics"].get(PROGRESS["flops"]) for summary in summaries],
            "seconds": [summary["train_seconds"] for summary in summaries],
        }
        return {name: fmean(values) if values and None not in values else None for name, values in found.items()}

    def rows(self) -> list[Row]:
        """As numbers, for a spreadsheet or a DataFrame."""
        rows = []
        for number, variant in enumerate(self.variants):
            row: Row = {"variant": variant.name}
            for column in self.columns:
                leads = column.ranking()[:1] == [number]
                row |= {
                    f"{column.metric} mean": column.means[number],
                    f"{column.metric} interval": column.intervals[number],
                    f"{column.metric} runs": len(column.values[number]),
                    f"{column.metric} best": column.best == number,
                    f"{column.metric} p": column.p if leads else None,
                    f"{column.metric} verdict": column.verdict if leads else "",
                }
            rows.append(row | {"runs": len(variant.paths), "missing": len(variant.missing)} | self.costs(variant))
        return rows

    def notes(self) -> list[str]:
        """Sentences for under the table: what its figures are, which differences are real, and what is missing."""
        notes = [f"Means ± their {stats.LEVEL:.0%} Student interval over seeds; the cost is that of one run's training"]
        if any(stats.has_folds(values) for column in self.columns for values in column.values):
            notes.append("Folds are not independent, so they are averaged, and only several seeds give an interval")
        notes += [f"{column.metric}: {column.verdict}" for column in self.columns if column.verdict]
        for number, variant in enumerate(self.variants):
            gaps = [f"{count} {status}" for status, count in Counter(variant.missing.values()).items()]
            for column in self.columns:
                lacking = len(variant.finished) - len(column.values[number])
                gaps += [f"{lacking} without {column.metric}"] if lacking else []
            if gaps:
                notes.append(f"Runs missing from {variant.name}: {', '.join(gaps)}")
            if len(variant.paths) > len(variant.finished):
                notes.append(f"Runs of {variant.name} that repeat a seed are one sample, with their mean")
        if self.comparison.unreadable:
            notes.append(
                f"Missing, as they cannot be read: {', '.join(map(self.comparison.name, self.comparison.unreadable))}"
            )
        return [f"{note}." for note in notes]
