"""Measure the speed table, and print it as Markdown. Run it while the machine does nothing else."""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from project.errors import InputError
from project.run import hardware

from benchmarks.timing import measure

NAMES = [file.stem for file in sorted(Path(__file__).parent.glob("[a-z]*.py")) if "\ndef rows(" in file.read_text()]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; default: all but gpu")
    names = parser.parse_args().names or [name for name in NAMES if name != "gpu"]
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}; pick from {', '.join(NAMES)}")
    os.environ["PROJECT_DATA_DIR"] = os.path.abspath(os.environ.get("PROJECT_DATA_DIR") or "data")
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    os.environ["WANDB_MODE"] = "offline"
    print(", ".join(f"{key} {value}" for key, value in hardware.describe().items()))
    print("\n| work | baseline | ours | result | target |\n|---|---|---|---|---|", flush=True)
    for name in names:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as one,
        ):
            try:
                lines = one.submit(measure, name, folder).result()
            except InputError as error:
                lines = [f"| {name} | | | not measured: {' '.join(str(error).split())} | |"]
        print("\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
