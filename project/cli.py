"""Picks a command. Standard library only, so that help is instant."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from project.core.errors import InputError, Interrupted, RunError, signals_to_handle, suggestion

COMMANDS = {
    "fit": "train into a new run folder",
    "resume": "go on with a stopped run, exactly where it was",
    "check": "prove that your code resumes exactly, and that every parameter is trained",
    "validate": "evaluate a run on its validation data",
    "test": "evaluate a run on its test data",
    "predict": "write a run's predictions to a file",
    "generate": "sample text from a language model",
    "export": "write a model that loads without this package",
    "sweep": "train over a grid, random draws, a search or folds",
    "submit": "queue a run or a sweep on SLURM",
    "tune": "find a learning rate, and the fastest split of the batch",
    "compare": "set runs side by side",
    "bench": "measure training and inference throughput",
    "new": "write a renamed project of your own",
    "recipes": "list the recipes",
}


def report(error: object, status: int) -> int:
    print(f"error: {error}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 1 the run failed, 2 bad input, 128 plus its number after a signal."""
    name, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: python -m project.cli COMMAND [--help] ...\n")
        print("\n".join(f"  {command:<10}{purpose}" for command, purpose in COMMANDS.items()))
        return 0
    # A launcher kills a job as soon as one rank fails. Where all ranks stop together, each machine's first alone
    # reports it, and so has the time to close the run.
    speaks = os.environ.get("LOCAL_RANK", os.environ.get("SLURM_PROCID", "0")) == "0"
    try:
        if name not in COMMANDS:
            raise InputError(f"unknown command {name}{suggestion(name, COMMANDS) or '; see --help'}")
        return (
            import_module("project.scaffold.command" if name == "new" else f"project.core.commands.{name}").main(words)
            or 0
        )
    except InputError as error:
        return report(error, 2)
    except RunError as error:
        return report(error, 1) if speaks else 0
    except Interrupted as stop:
        if stop.at_once:
            os._exit(128 + stop.signum)
        return 128 + stop.signum if speaks else 0
    except KeyboardInterrupt:
        return 130
    except RuntimeError as error:
        if "gloo" not in str(error):
            raise
        return report("another process of this job has ended; `resume` goes on from the last checkpoint", 1)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


if __name__ == "__main__":
    for number in signals_to_handle():
        signal.signal(number, Interrupted.raise_for)
    status = main()
    gc.freeze()  # Python would spend a second on collecting torch's modules before it exits
    sys.exit(status)
