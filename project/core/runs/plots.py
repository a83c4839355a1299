"""Pictures: training curves, the results of a search, and a range test."""

import io
import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .metrics import read_curves

LOSSES = ("train/loss", "train_loss", "val/loss", "val_loss")
STYLES: tuple[Any, ...] = ("-", "--", ":", "-.")
MARKS: dict[str, dict[str, Any]] = {
    "best": {"color": "C1", "marker": "*", "markersize": 14, "linestyle": "", "zorder": 3},
    "finished": {"color": "C0", "marker": "o", "linestyle": ""},
    "pruned": {"color": "0.6", "marker": "o", "linestyle": "", "fillstyle": "none"},
    "failed": {"color": "C3", "linestyle": ":", "linewidth": 1},
}

Point = tuple[dict[str, Any], float | None, str]  # a trial's settings, score and status


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot, whose global state a library should leave alone."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plain(text: str) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def curves(run: Path, main_metric: str | None) -> Figure:
    """A run's losses, and beside them the main metric if it is another."""
    panels = {"loss": list(LOSSES)}
    if main_metric and main_metric not in LOSSES:
        panels[main_metric] = list(dict.fromkeys([main_metric, main_metric.replace("/", "/raw_")]))
    logged = read_curves(run, [key for keys in panels.values() for key in keys])
    figure = NotebookFigure(figsize=(6 * len(panels), 4))
    figure.subplots_adjust(left=0.12 / len(panels), right=0.98, bottom=0.13, top=0.92)
    for axes, (title, keys) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for style, key in zip(STYLES, (key for key in keys if key in logged), strict=False):
            steps, _, values = logged[key].T
            axes.plot(steps, values, ("." if len(steps) < 40 else "") + style, label=plain(key))
        axes.set(title=plain(title), xlabel="step")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(fontsize="small")
    return figure


def against_settings(points: list[Point], scales: dict[str, str | list[Any]], metric: str) -> Figure:
    """A panel for each key, whose scale is its list of values, or `log`, or any other word for a linear one."""
    columns = min(len(scales), 4)
    lines = math.ceil(len(scales) / columns)
    figure = NotebookFigure(figsize=(1.5 + 3.5 * columns, 3.5 * lines), layout="constrained")
    for number, (key, scale) in enumerate(scales.items(), 1):
        axes = figure.add_subplot(lines, columns, number, xlabel=plain(key))
        if isinstance(scale, list):
            axes.set_xticks(range(len(scale)), [plain(str(value)[-24:]) for value in scale])
        elif scale == "log":
            axes.set_xscale("log")
        for settings, value, status in points:
            x = scale.index(settings[key]) if isinstance(scale, list) else settings[key]
            if value is None:
                axes.axvline(x, **MARKS["failed"])
            else:
                axes.plot(x, value, **MARKS[status])
        axes.grid(alpha=0.3)
    statuses = sorted({status for _, _, status in points})
    figure.axes[0].set_ylabel(plain(metric))
    figure.axes[0].legend([Line2D([], [], **MARKS[status]) for status in statuses], statuses, fontsize="small")
    return figure


def against_rate(rates: list[float], losses: list[float], smoothed: list[float], chosen: float | None) -> Figure:
    figure = NotebookFigure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="learning rate", ylabel="training loss")
    axes.plot(rates, losses, ".", color="0.7", label="each step")
    axes.plot(rates, smoothed, label="smoothed")
    if chosen:
        axes.axvline(chosen, color="C1", linestyle="--", label=f"chosen: {chosen:g}")
    span = max(losses[: len(losses) // 4 + 1]) - min(losses)
    if span:  # the divergence would flatten all the rest
        axes.set_ylim(min(losses) - 0.1 * span, min(losses) + 1.5 * span)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return figure
