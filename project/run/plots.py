"""Training curves."""

import io
from typing import Any

from matplotlib.figure import Figure

__all__: list[str] = []


class Curves(Figure):
    """A figure that a notebook shows without pyplot, whose global state a library should leave alone."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def curves(runs: dict[str, list[dict[str, Any]]], main_metric: str) -> Figure:
    """Plot each run's rows, by the run's label: the losses, and beside them the main metric if it is another."""
    panels = {"loss": ["train/loss", "val/loss"]}
    if main_metric != "val/loss":
        panels[main_metric] = [main_metric, main_metric.replace("/", "/raw_")]
    figure = Curves(figsize=(6 * len(panels), 4))
    figure.subplots_adjust(left=0.12 / len(panels), right=0.98, bottom=0.13, top=0.92)
    for axes, (title, keys) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for number, (label, rows) in enumerate(runs.items()):
            for kind, key in enumerate(keys):
                if points := [(row["step"], row[key]) for row in rows if key in row]:
                    color = f"C{number if len(runs) > 1 else kind}"
                    style = ("." if len(points) < 40 else "") + ("--" if kind else "-")
                    axes.plot(
                        *zip(*points, strict=True), style, color=color, label=f"{key} {label}".replace("$", r"\$")
                    )
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
        if 0 < len(axes.lines) <= 24:
            axes.legend(fontsize="small")
    return figure
