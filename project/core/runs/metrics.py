"""Logged metrics: what is known of one by its name, and reading its curve from `metrics.jsonl`."""

import json
import math
import re
from array import array
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "perplexity", "ppl", "bpb", "wer", "cer", "fid"}
HIGHER = {"accuracy", "acc", "f1", "auroc", "auc", "r2", "precision", "recall", "iou", "miou", "dice", "psnr", "reward"}
# The logged figures that say how far a run has got. A summary's `metrics` have their last values.
PROGRESS = {"step": "step", "samples": "train/examples", "seconds": "speed/total_seconds", "flops": "speed/total_flops"}
MAX_POINTS = 2000  # of a curve; more than a picture has pixels across


def usual_mode(name: str) -> str | None:
    """`min` or `max` for the field's usual metrics, and None for any other."""
    words = set(re.split(r"[^a-z0-9]+", name.lower()))
    return "min" if words & LOWER else "max" if words & HIGHER else None


def read_curves(path: Path, metrics: Collection[str], x: str = "step") -> dict[str, np.ndarray]:
    """For each of these metrics that was logged, rows of step, `x` (NaN where it is missing) and value."""
    numbers = {metric: array("d") for metric in metrics}
    keys = {name: f"{json.dumps(name)}:" for name in ("step", x, *metrics)}
    with suppress(FileNotFoundError), (path / "metrics.jsonl").open(encoding="utf-8", errors="replace") as file:
        for line in file:
            for metric, found in numbers.items():
                if keys[metric] in line and line.startswith("{") and line.rstrip().endswith("}"):  # or a crash tore it
                    found.extend([number_after(keys[name], line) for name in ("step", x, metric)])
    return {metric: thinned(np.frombuffer(found).reshape(-1, 3)) for metric, found in numbers.items() if found}


def number_after(key: str, row: str) -> float:
    """A row is flat, and holds only numbers. Parsing all of them would take most of the time of a figure."""
    try:
        return float(row.partition(key)[2].partition(",")[0].rstrip("}\n"))
    except ValueError:
        return math.nan


def thinned(points: np.ndarray) -> np.ndarray:
    """In a long curve, neighbours are replaced by their mean."""
    starts = np.arange(0, len(points), math.ceil(len(points) / MAX_POINTS))
    return np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]
