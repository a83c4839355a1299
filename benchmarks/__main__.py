"""Measure the speed table, and print it as Markdown. Run it while the machine does nothing else."""

import argparse
import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

from project.core.runs import hardware

from benchmarks.processes import FAILED, apart, rows_of

NAMES = [file.stem for file in sorted(Path(__file__).parent.glob("[a-z]*.py")) if "\ndef rows(" in file.read_text()]


def main(words: list[str]) -> int:
    """The exit status is 1 if a benchmark failed to run. A missed target is a result."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; default: all but gpu")
    parser.add_argument("--rehearse", action="store_true", help="run gpu on the CPU, made tiny; ignore the figures")
    args = parser.parse_args(words)
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}; pick from {', '.join(NAMES)}")
    if args.rehearse and args.names != ["gpu"]:
        parser.error("--rehearse goes with gpu alone")
    os.environ["PROJECT_DATA_DIR"] = os.path.abspath(os.environ.get("PROJECT_DATA_DIR") or "data")
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    os.environ["WANDB_MODE"] = "offline"
    print(", ".join(f"{key} {value}" for key, value in hardware.describe().items()))
    print("\n| work | baseline | ours | result | target |\n|---|---|---|---|---|", flush=True)
    failed = False
    for name in args.names or [name for name in NAMES if name != "gpu"]:
        if name == "gpu":  # each of its stages has a process of its own
            lines = import_module(f"benchmarks.{name}").rows(args.rehearse)
        else:
            lines = apart(name, partial(rows_of, name))
        for line in lines:
            print(line, flush=True)
            failed |= FAILED in line
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
