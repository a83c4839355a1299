"""The table recipes against scikit-learn's default `HistGradientBoosting`. Data: docs/reference/performance.md."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import project
from project.core.data.storage import existing
from project.data.table import Table

from benchmarks.timing import python, row

LIMIT = 120  # seconds
TABLES = {  # the files, the target, and whether that holds classes
    "Adult": (["adult_train.csv.gz", "adult_test.csv.gz"], "income", True),
    "California housing": (["california_housing.csv"], "median_house_value", False),
    "mammography": (["mammography.csv"], "calcification", True),
    "penguins": (["penguins_raw.csv"], "Species", True),
}


def read(paths: list[Path], data: Table) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By pandas alone: the training and validation rows together, and the test rows."""
    frames = {str(path): pd.read_csv(path, skipinitialspace=True, na_values="?") for path in paths}
    data.load()
    parts = {split: frames[path].iloc[numbers - 2] for split, (path, numbers) in data.places.items()}  # 1 is the header
    return pd.concat([parts["train"], parts["val"]]), parts["test"]


def boosted(known: pd.DataFrame, test: pd.DataFrame, target: str, labels: bool) -> np.ndarray:
    """The peer takes text as categories, and holds out its own rows for early stopping."""
    x = pd.concat([known, test]).drop(columns=target)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    model = (HistGradientBoostingClassifier if labels else HistGradientBoostingRegressor)(random_state=0)
    return model.fit(x[: len(known)], known[target]).predict(x[len(known) :])


def rows() -> Iterator[str]:
    folder = existing(Path(os.environ["PROJECT_DATA_DIR"], "tables"), "this benchmark's data as PROJECT_DATA_DIR")
    ratios, times = [], []
    for name, (files, target, labels) in TABLES.items():
        paths = [folder / file for file in files]
        options = {"target": target} | dict(zip(("path", "test_path"), map(str, paths), strict=False))
        recipe, began = "table_classifier" if labels else "table_regressor", perf_counter()
        flags = [f"--data.{key}={value}" for key, value in options.items()]
        python("-m", "project.cli", "fit", "--config", recipe, "--run_dir", name, "--trainer.accelerator=cpu", *flags)
        times.append(perf_counter() - began)

        known, test = read(paths, Table(labels=labels, **options))  # type: ignore[arg-type]
        answers = boosted(known, test, target, labels), project.Run(name).predict(test)["prediction"]
        if labels:
            theirs, ours = (int((answer != test[target]).sum()) for answer in answers)
            ratios.append((ours + 1) / (theirs + 1))  # both may get all of a small table right
        else:
            theirs, ours = (round(((answer - test[target]) ** 2).mean() ** 0.5) for answer in answers)
            ratios.append(ours / theirs)
        work = f"{name}: {'wrong among' if labels else 'RMSE on'} {len(test):,} test rows"
        yield row(work, f"{theirs:,}", f"{ours:,}", f"{ratios[-1]:.3f} of it, in {times[-1]:.0f} s", "", True)
    mean = statistics.mean(ratios)
    yield row("tables' test error, against boosted trees", "", "", f"{mean:.3f} of it", "at most 1", mean <= 1)
    yield row("the longest of those commands", "", f"{max(times):.0f} s", "", f"under {LIMIT} s", max(times) < LIMIT)
