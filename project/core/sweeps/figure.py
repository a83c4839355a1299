"""A paper's figure: a panel for each metric, with a mean and a band for each variant."""

import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from ..errors import InputError
from ..runs.metrics import PROGRESS, read_curves
from ..runs.outputs import output
from ..runs.plots import NotebookFigure, plain
from ..runs.terminal import notice
from . import stats
from .compare import Comparison, Variant
from .table import Table

WIDTH, PANEL, LINE = 3.25, 2.1, 0.15  # inches: a column of a two-column paper, a panel, and a line of the legend
# TrueType, since publishers refuse the Type 3 fonts that are matplotlib's default.
PRINT: Any = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False, "pdf.fonttype": 42}
X_LABELS = {"step": "steps", "samples": "training samples", "seconds": "training seconds", "flops": "training FLOPs"}
# Okabe and Ito's colours. The dashes and the markers tell the variants apart in grey.
COLORS = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666")
DASHES = ("-", "--", "-.", ":") * 2
STYLES: list[dict[str, Any]] = [
    {"color": color, "linestyle": dash, "marker": marker, "markersize": 3.5, "linewidth": 1.1}
    for color, dash, marker in zip(COLORS, DASHES, "os^DvPX*", strict=True)
]
OTHERS: dict[str, Any] = {"color": "0.8", "linewidth": 0.6, "marker": ".", "markersize": 2, "zorder": 1}


@dataclass
class Curve:
    x: np.ndarray
    mean: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None


def points_of(comparison: Comparison, path: Path, metric: str, x: str) -> np.ndarray:
    """Rows of step, x and value. A figure from after the training, as `test` gives, is one point at the run's end."""
    summary = comparison.runs[path][1]
    figures = comparison.figures(summary) | {"step": summary["step"], PROGRESS["seconds"]: summary["train_seconds"]}
    at_the_end = np.array([[0, figures.get(PROGRESS[x]), figures.get(metric)]], dtype=float)
    points = read_curves(path, [metric], PROGRESS[x]).get(metric, at_the_end)
    if PROGRESS[x] not in figures:  # a count that was given up on the way was not true before either
        return points[:0]
    return points[np.isfinite(points).all(axis=1)]


def mean_curve(samples: dict[stats.Repeat, list[np.ndarray]], over_folds: bool) -> Curve | None:
    """Runs are matched by step, as far as all of them reach, so that each point is a mean of the same runs."""
    runs = [points for repeated in samples.values() for points in repeated]
    steps = min(runs, key=lambda points: points[-1, 0])[:, 0]
    steps = steps[steps >= max(points[0, 0] for points in runs)]
    if not len(steps):
        return None

    def at_steps(repeated: list[np.ndarray], column: int) -> np.ndarray:
        return np.mean([np.interp(steps, points[:, 0], points[:, column]) for points in repeated], axis=0)

    values = np.array([at_steps(repeated, 2) for repeated in samples.values()])
    mean, band = values.mean(axis=0), None
    if len(values) > 1:
        half = stats.half_width(len(values)) * values.std(axis=0, ddof=1)
        band = (values.min(axis=0), values.max(axis=0)) if over_folds else (mean - half, mean + half)
    return Curve(at_steps(runs, 1), mean, band)


def curve_of(
    comparison: Comparison, variant: Variant, metric: str, x: str, over_folds: bool
) -> tuple[Curve | None, int]:
    """Of the finished runs, or while there are none, of the others. Also returns how many runs it is made of."""
    unfinished = {(path, None): [path] for path in variant.missing if path in comparison.runs}
    samples = defaultdict(list)
    for repeat, paths in (variant.finished or unfinished).items():
        for points in (points_of(comparison, path, metric, x) for path in paths):
            if len(points):
                samples[repeat].append(points)
    curve = mean_curve(samples, over_folds) if samples else None
    return curve, sum(map(len, samples.values())) if curve else 0


def draw_curve(axes: Axes, curve: Curve, style: dict[str, Any]) -> None:
    axes.plot(curve.x, curve.mean, markevery=max(1, len(curve.x) // 8), **style)
    if curve.band and style is not OTHERS:
        if len(curve.x) == 1:
            axes.vlines(curve.x, *curve.band, color=style["color"], linewidth=0.8)
        else:
            axes.fill_between(curve.x, *curve.band, color=style["color"], alpha=0.15, linewidth=0)


def legend_entry(variant: Variant, drawn: int) -> str:
    total = len(variant.paths) + len(variant.missing)
    gap = " (unfinished)" if drawn and not variant.finished else f" ({drawn} of {total} runs)" if drawn < total else ""
    return plain(textwrap.fill(variant.name + gap, 42))


def draw(table: Table, x: str) -> NotebookFigure:
    comparison, variants = table.comparison, table.variants
    over_folds = any(len({fold for _, fold in variant.finished}) > 1 for variant in variants)
    styles = [*STYLES, *[OTHERS] * len(variants)]
    figure = NotebookFigure(layout="constrained")
    drawn = [len(variant.paths) + len(variant.missing) for variant in variants]  # the fewest runs in any panel
    banded = False
    panels = figure.subplots(len(table.columns), squeeze=False)[:, 0]
    for axes, column in zip(panels, table.columns, strict=True):
        for number, variant in enumerate(variants):
            curve, count = curve_of(comparison, variant, column.metric, x, over_folds)
            drawn[number] = min(drawn[number], count)
            if curve:
                draw_curve(axes, curve, styles[number])
                banded |= curve.band is not None
            elif variant.finished:
                notice(f"{variant.name} has no {column.metric} against {x}, so it is missing from the figure")
        if not axes.lines:
            raise InputError(f"no run has {column.metric} against {x}; --x step works for every run")
        axes.set(xlabel=X_LABELS[x], ylabel=plain(column.metric))
        axes.set_xlim(0, 1.04 * axes.dataLim.x1 or 1)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=x != "seconds"))
        if axes.dataLim.x1 >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(color="0.9", linewidth=0.5)
        axes.set_axisbelow(True)
    names = [legend_entry(variant, count) for variant, count in zip(variants, drawn, strict=True)]
    if len(names) > len(STYLES):
        names[len(STYLES) :] = [f"{len(names) - len(STYLES)} more"]
    band = "the range over folds and seeds" if over_folds else f"the {stats.LEVEL:.0%} interval over seeds"
    across = max(1, min(len(names), 48 // (max(map(len, names)) + 8)))
    handles = [Line2D([], [], **style) for style in styles[: len(names)]]
    title = f"mean, and {band}" if banded else None
    options = {"frameon": False, "handlelength": 3, "columnspacing": 1.2, "title_fontsize": 7}
    figure.legend(handles, names, loc="outside lower center", ncols=across, title=title, **options)
    lines = -(-len(names) // across) + sum(name.count("\n") for name in names) + banded
    figure.set_size_inches(WIDTH, PANEL * len(panels) + LINE * lines)
    return figure


def write_figure(table: Table, x: str, path: Path) -> None:
    with matplotlib.rc_context(PRINT), output(path) as partial:
        draw(table, x).savefig(partial, format=path.suffix[1:].lower(), dpi=300)
