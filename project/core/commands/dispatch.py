"""Picks a command, and turns the way it ends into a message and an exit status. Standard library only."""

import gc
import os
import select
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import NoReturn

from ..errors import COMMAND_LINE, InputError, Interrupted, RunError, signals_to_handle, suggestion

Commands = Mapping[str, tuple[str, str]]  # by name: the module that runs it, and its line of help


def report(error: object, status: int) -> int:
    print(f"error: {error}", file=sys.stderr)
    return status


def output_is_closed() -> bool:
    """Whether the reader of our output has gone, as after `| head`."""
    if not hasattr(select, "poll"):  # Windows
        return False
    streams = select.poll()
    for descriptor in (1, 2):
        streams.register(descriptor, 0)  # errors and hang-ups are always reported
    return bool(streams.poll(0))


def dispatch(commands: Commands, argv: Sequence[str]) -> int:
    """Returns the exit status: 0 done, 1 the run failed, 2 bad input, 128 plus its number after a signal."""
    name, *words = argv or ["--help"]
    if name in ("-h", "--help"):
        print(f"usage: python -m {__name__.partition('.')[0]}.cli COMMAND [--help] ...\n")
        print("\n".join(f"  {command:<9} {purpose}" for command, (_, purpose) in commands.items()))
        return 0
    # A launcher kills a job as soon as one rank fails. Where all ranks stop together, each machine's first alone
    # reports it, and so has the time to close the run.
    speaks = os.environ.get("LOCAL_RANK", os.environ.get("SLURM_PROCID", "0")) == "0"
    os.environ[COMMAND_LINE] = name
    try:
        if name not in commands:
            raise InputError(f"unknown command {name}{suggestion(name, commands) or '; see --help'}")
        return import_module(commands[name][0]).main(words) or 0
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
        if "gloo/transport/" not in str(error):  # torch has no class for it, and names the C++ file
            raise
        return report("another process of this job has ended; `resume` goes on from the last checkpoint", 1)
    except BrokenPipeError:
        if not output_is_closed():
            raise  # of a pipe or a socket of the user's own
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        os.environ.pop(COMMAND_LINE, None)


def run_and_exit(main: Callable[[Sequence[str]], int]) -> NoReturn:
    """What only a process of its own may do: take over the signals, and exit."""
    for number in signals_to_handle():
        signal.signal(number, Interrupted.raise_for)
    status = main(sys.argv[1:])
    gc.freeze()  # Python would spend a second on collecting torch's modules before it exits
    sys.exit(status)
