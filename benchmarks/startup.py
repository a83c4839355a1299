"""A whole `fit` command of one step, with its record and an offline W&B run, against importing Lightning alone."""

from collections.abc import Iterator
from functools import partial

from benchmarks.timing import in_turns, python, timed, within

FIT = ["-m", "project.cli", "fit", "--config=deep_mlp", "--data.samples=10000", "--trainer.max_steps=1"]
# As in the environment of `make run`, where torchmetrics finds neither to import.
WITHOUT_EXTRAS = """
import importlib.metadata as metadata, runpy, sys

sys.modules.update(scipy=None, transformers=None)
find = metadata.Distribution.from_name
metadata.Distribution.from_name = lambda name: find(f"no-{name}" if name in ("scipy", "transformers") else name)
"""


def rows() -> Iterator[str]:
    as_module = f"sys.argv[1:] = {FIT[2:]}; runpy.run_module('project.cli', run_name='__main__', alter_sys=True)"
    for work, baseline, ours in [
        ("fit of one step, against importing Lightning", ["-c", "import lightning"], FIT),
        (
            "the same without SciPy and transformers",
            ["-c", f"{WITHOUT_EXTRAS}import lightning"],
            ["-c", WITHOUT_EXTRAS + as_module],
        ),
    ]:
        sides = {"import": partial(timed, partial(python, *baseline)), "fit": partial(timed, partial(python, *ours))}
        times = in_turns(sides, turns=5)
        yield within(work, times["import"], times["fit"], "s", at_most=1.15)
