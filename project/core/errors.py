"""The ways in which a command ends early. The command line prints each as a short message, without a traceback."""

import difflib
import os
import signal
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

COMMAND_LINE = "PROJECT_COMMAND"  # in the environment while a command runs, so that the processes that it spawns know
# Ctrl-C, a job scheduler's two warnings, and a closed terminal. Windows has the first two only.
STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")]


def signals_to_handle() -> list[signal.Signals]:
    """A SIGHUP that `nohup` ignores stays ignored."""
    return [number for number in STOPPING if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause and the fix. Exit status 2."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the message, as on the command line."""
        return [f"InputError: {self}"]


class OfEveryTrial(InputError):
    """A fault that a sweep's other trials would meet too, so it ends the sweep."""


class NotExact(InputError):
    """A resume would not equal a run that never stopped."""


class RunError(RuntimeError):
    """A run cannot go on, for a known reason. Exit status 1."""


class Diverged(RunError):
    """The settings are at fault, and another try would end alike."""


class NotFinite(Diverged):
    """A loss or the weights have become NaN or infinite."""

    def __init__(self, fault: str, step: int, cause: str = "") -> None:
        super().__init__(fault, step, cause)
        self.fault, self.step = fault, step

    def __str__(self) -> str:
        return f"{self.fault}; lower the learning rate, clip gradients, or check the data\n{self.args[2]}".strip()


class Interrupted(SystemExit):
    """A signal stopped the run. Not a KeyboardInterrupt, which Lightning turns into exit status 1."""

    def __init__(self, signum: int, at_once: bool = False) -> None:
        super().__init__(128 + signum)
        self.signum, self.at_once = signum, at_once

    def __reduce__(self) -> Any:
        return type(self), (self.signum, self.at_once)

    @classmethod
    def raise_for(cls, signum: int, frame: Any) -> None:
        """The handler outside training, where there is no step to finish."""
        raise cls(signum)


def at_least(minimum: float, **settings: float | None) -> None:
    """Refuse the first of the named settings that is below `minimum`. None passes."""
    for name, value in settings.items():
        if value is not None and not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, not {value}")


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.5) -> str:
    """The end of an error message that offers the nearest choice, if one is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def listed(names: Sequence[object], most: int = 12) -> str:
    """For a message, so never long."""
    shown = names if len(names) <= most else [*names[: most - 2], "...", names[-1]]
    return ", ".join(str(name) if len(str(name)) <= 60 else f"...{str(name)[-57:]}" for name in shown)


@contextmanager
def blamed_on(section: str) -> Iterator[None]:
    """Report a constructor's failure as a fault of the config section that it was built from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{section}: {error}") from error
    except Exception as error:
        reason = " ".join(str(error).split())[:400]
        raise InputError(f"{section}: {reason or type(error).__name__}\n({where_raised(error)})") from error


def where_raised(error: BaseException) -> str:
    """The innermost line that is neither a library's nor the core's, if there is one."""
    while error.__cause__:  # jsonargparse wraps it
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    others = (os.path.dirname(__file__), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<frozen")
    own = [frame for frame in frames if not frame.filename.startswith(others) and "-packages" not in frame.filename]
    place = (own or frames or traceback.extract_stack())[-1]
    return f"{type(error).__name__} at {place.filename}:{place.lineno}: {place.line}"
