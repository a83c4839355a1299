"""A fit's curves in a notebook, redrawn in place. They are written as SVG: matplotlib takes a hundred times as long."""

import io
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from html import escape

import numpy as np

from .terminal import show

SHARE = 0.005  # of the time, for drawing
SOONEST, LATEST = 0.25, 10.0  # seconds between two drawings; a long fit's are further apart
POINTS = 300  # of a curve; a longer one shows means over neighbouring steps
WIDTH, HEIGHT = 340, 250  # of a panel
LEFT, RIGHT, TOP, BOTTOM = 55, 320, 50, 215  # of its axes
COLORS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728")


def in_notebook() -> bool:
    """Not while the output is captured, as that of the trial runs of `check` is."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and not isinstance(sys.stdout, io.StringIO)


class LiveCurves:
    def __init__(self, total: float) -> None:
        from IPython.display import DisplayHandle

        self.total, self.handle, self.shown = total, DisplayHandle(), False
        self.curves: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self.began = self.next = time.monotonic()

    def add(self, step: int, row: Mapping[str, float]) -> None:
        for name, value in row.items():
            self.curves[name].append((step, value))

    @property
    def due(self) -> bool:
        return time.monotonic() >= self.next

    def draw(self, caption: str, panels: Sequence[Sequence[str]]) -> None:
        """Each panel is the names of its curves."""
        start = time.monotonic()
        drawn = [{name: self.curves[name] for name in names if name in self.curves} for names in panels]
        picture = svg(caption, [panel for panel in drawn if panel], self.total)
        send = self.handle.update if self.shown else self.handle.display
        send({"image/svg+xml": picture, "text/plain": caption}, raw=True)
        self.shown, now = True, time.monotonic()
        self.next = now + max(SOONEST, (now - start) / SHARE, min((now - self.began) / 100, LATEST))


def text(x: float, y: float, words: str, anchor: str = "start", color: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{color}">{escape(show(words))}</text>'


def svg(caption: str, panels: Sequence[Mapping[str, list[tuple[int, float]]]], total: float) -> str:
    width, height = WIDTH * max(len(panels), 2), HEIGHT if panels else 24
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>', text(8, 16, caption)]
    for number, curves in enumerate(panels):
        parts += [f'<g transform="translate({number * WIDTH})">', *panel(curves, total), "</g>"]
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">{"".join(parts)}</svg>'
    )


def thinned(points: list[tuple[int, float]]) -> np.ndarray:
    starts = np.arange(0, len(points), math.ceil(len(points) / POINTS))
    return np.add.reduceat(np.array(points, float), starts) / np.diff(starts, append=len(points))[:, None]


def panel(curves: Mapping[str, list[tuple[int, float]]], total: float) -> Iterator[str]:
    from matplotlib.ticker import MaxNLocator

    lines = {name: thinned(points) for name, points in curves.items()}
    values = np.concatenate(list(lines.values()))[:, 1]
    last = max(1, *(points[-1][0] for points in curves.values()))
    end = max(last, min(total, 2 ** math.ceil(math.log2(last))))  # the start of a long run would be a sliver
    levels = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(values.min(), values.max()))
    across, up = ([0, end], [LEFT, RIGHT]), (levels[[0, -1]], [BOTTOM, TOP])
    for level, y in zip(levels, np.interp(levels, *up), strict=True):
        yield f'<path d="M{LEFT} {y:.0f}H{RIGHT}" stroke="#ddd"/>' + text(LEFT - 5, y + 4, f"{level:.4g}", "end")
    for step in MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]).tick_values(0, end):
        if 0 <= step <= end:
            yield text(np.interp(step, *across), BOTTOM + 15, f"{step:,.0f}", "middle")
    yield text((LEFT + RIGHT) / 2, BOTTOM + 29, "step", "middle")
    for number, ((name, line), color) in enumerate(zip(lines.items(), COLORS, strict=False)):
        places = list(zip(np.interp(line[:, 0], *across).tolist(), np.interp(line[:, 1], *up).tolist(), strict=True))
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        yield f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="1.5"/>'
        for x, y in places if len(places) < 40 else []:
            yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2" fill="{color}"/>'
        label = f"{name} {curves[name][-1][1]:.4g}"
        yield text((LEFT, RIGHT)[number % 2], TOP - 8 - 12 * (number // 2), label, ("start", "end")[number % 2], color)
