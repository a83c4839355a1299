"""What a fit's live curves cost, in a real kernel: against the same fit without any display of its progress."""

import json
from collections.abc import Iterator
from functools import partial
from unittest import mock

import nbformat
from nbclient import NotebookClient

import project
from project.core.engine.display import Display

from benchmarks.timing import ON_CPU, in_turns, row, timed, within

SMALL = {"data.features": 2, "data.batch_size": 64, "model.network.width": 32, "wandb.mode": "disabled"} | ON_CPU
SMALL |= {"trainer.max_steps": 2000, "trainer.max_epochs": -1, "validate_every": 500}


def in_kernel() -> None:
    steps: list[float] = []
    original = Display.step

    def fit(curves: bool) -> float:
        steps.clear()
        return timed(lambda: project.fit("deep_mlp", SMALL | {"trainer.enable_progress_bar": curves}))

    with mock.patch.object(Display, "step", lambda *args: steps.append(timed(partial(original, *args)))):
        times = in_turns({"without": partial(fit, False), "with": partial(fit, True)}, 21)
    print(json.dumps(times | {"share": sum(steps) / times["with"][-1]}))


def rows() -> Iterator[str]:
    cell = nbformat.v4.new_code_cell(f"import {__name__}\n{__name__}.in_kernel()")
    NotebookClient(nbformat.v4.new_notebook(cells=[cell]), timeout=None).execute()
    times = json.loads("".join(output.get("text", "") for output in cell.outputs).splitlines()[-1])
    yield within(
        "a small fit in a notebook, with live curves against without", times["without"], times["with"], "s", 1.02
    )
    yield row(
        "the share of that fit spent on its curves",
        "",
        "",
        f"{times['share']:.2%}",
        "at most 2%",
        times["share"] <= 0.02,
    )
