"""The models of a sweep's best setting, one for each of its folds and seeds, used together."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from filelock import FileLock

from ..engine.evaluation import Weights
from ..errors import InputError
from ..inference.predict import mean_predictions
from ..inference.predictions import numbered
from ..protocols import ScalesTargets, described, traits
from ..runs.files import atomic, csv_rows
from ..runs.terminal import notice
from ..settings.compose import Settings
from .compare import Comparison
from .grid import FOLD, OUT_OF_FOLD
from .origins import CODE


def with_all_folds(folder: Path) -> Comparison:
    """Folds that were trained before and after a change to the code are still one model."""
    comparison = Comparison([folder])
    configs = [comparison.runs[path][0] for path in comparison.best()[1]] if comparison.groups() else []
    lacks_folds = configs and len({config.get(FOLD) for config in configs}) < (configs[0].get("data.folds") or 1)
    if not lacks_folds:
        return comparison
    every = [config for config, _ in comparison.runs.values()]
    gained = [key for key in comparison.differing if len({repr(one[key]) for one in every if key in one}) == 1]
    return Comparison([folder], ignore=[CODE, *gained])  # arguments that the earlier code did not have


def members(folder: Path, which: str, overrides: Settings) -> list[Weights]:
    comparison = with_all_folds(folder)
    _, paths = comparison.best()
    weights = [Weights.of_run(path, which, overrides) for path in sorted(paths)]
    missing = set(range(weights[0].settings.get("data.folds") or 0)) - {one.settings.get(FOLD) for one in weights}
    if missing:
        notice(f"the mean lacks fold {', '.join(map(str, sorted(missing)))}; the same `sweep` command goes on with it")
    unfinished = next(variant.missing for variant in comparison.variants() if paths[0] in variant.paths)
    if unfinished and not missing:
        notice(f"the mean lacks {len(unfinished)} unfinished runs; the same `sweep` command goes on with them")
    return weights


def write_out_of_fold(folder: Path, count: int) -> None:
    """Once the best setting has finished on all `count` folds."""
    with FileLock(folder / ".out_of_fold.lock"):  # another machine may have ended at the same moment
        comparison = with_all_folds(folder)
        folds = defaultdict(list)
        for path in sorted(comparison.best()[1]) if comparison.groups() else []:
            folds[comparison.runs[path][0].get(FOLD)].append(Weights.of_run(path, "best", {}))
        if folds.keys() != set(range(count)):
            return
        try:
            first = folds[0][0].restore(open_data=False)
            if not (described(first.data) and traits(first.model).info):
                raise InputError("it needs one of this package's tasks and data modules")
            out_of_fold([folds[fold] for fold in range(count)], folder / OUT_OF_FOLD)
        except InputError as error:
            notice(f"there is no {OUT_OF_FOLD}: {error}")


def out_of_fold(folds: Sequence[Sequence[Weights]], output: Path) -> None:
    """Each sample once, in the data's order, with its target and the mean prediction of the runs that held it out."""
    parts = []
    for first, *others in folds:
        experiment = first.restore()
        model, data = experiment.model, described(experiment.data)
        assert data
        with mean_predictions(experiment, others, None, "val", output.parent) as made:
            made.column = "prediction"
            frame = made.frame().set_axis(data.divided["val"])
        y = torch.cat([batch.y.cpu() for batch in data.loader("val")])
        if made.classes:
            targets = np.array(made.classes)[y.numpy(), None]
        else:
            targets = (model.in_own_unit(y) if isinstance(model, ScalesTargets) else y).reshape(len(y), -1).numpy()
        known = pd.DataFrame(targets, frame.index, numbered("target", targets.shape[1]))
        known.insert(0, "fold", data.fold)
        ids = len(made.id_columns)
        parts.append(pd.concat([frame.iloc[:, :ids], known, frame.iloc[:, ids:]], axis=1))
    table = pd.concat(parts).sort_index()
    rows = zip(*(cells.to_numpy() for _, cells in table.items()), strict=True)  # each column keeps its own type
    with atomic(output, InputError) as partial:
        csv_rows(partial, [table.columns, *rows])
