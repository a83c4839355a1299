"""What a run spends after `tune --seconds` and `tune --flops`, each as a whole process."""

from collections.abc import Iterator
from pathlib import Path

import project

from benchmarks.timing import ON_CPU, python, row
from tests.helpers import flags
from tests.made_up import write_all

SECONDS = 20
FLOPS = {"text": 5e11, "table_classifier": 5e10}


def rows() -> Iterator[str]:
    files = write_all(Path.cwd(), scale=5)
    data = {
        "text": {"data.path": str(files / "corpus.txt")},
        "table_classifier": {"data.path": str(files / "flats.csv"), "data.target": "market"},
    }
    for recipe, settings in data.items():
        words = ["--config", recipe, *flags(settings | ON_CPU)]
        for option, amount, limit in [("seconds", SECONDS, 0.1), ("flops", FLOPS[recipe], 0.01)]:
            name = f"{recipe}-{option}"
            python("-m", "project.cli", "tune", *words, f"--{option}={amount}", "--output", f"{name}.yaml")
            python("-m", "project.cli", "fit", *words, "--config", f"{name}.yaml", "--run_dir", name)
            spent = project.Run(name).summary["metrics"][f"speed/total_{option}"]
            miss = spent / amount - 1
            work = f"`{recipe}` after `tune --{option}`"
            yield row(work, f"{amount:.4g}", f"{spent:.4g}", f"{miss:+.1%}", f"within {limit:.0%}", abs(miss) <= limit)
