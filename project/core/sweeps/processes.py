"""A trial's process: an ordinary `fit` that starts without importing Lightning again, and never outlives its sweep."""

import errno
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock

from ..errors import STOPPING, Diverged, InputError, Interrupted, OfEveryTrial, RunError
from ..runs.folder import write_config
from ..runs.terminal import CLI
from ..settings.compose import Settings, nest

GRACE_SECONDS = 300  # that a stopped trial has to finish its step and save
LOG = "output.log"
DIVERGED, NO_ROOM, OF_EVERY_TRIAL = 65, 74, 78  # exit statuses, by which a trial tells the sweep why it failed

# Only Linux can fork safely once torch is imported.
context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")


def warm_up() -> None:
    """Start the server, which imports the libraries while the caller goes on."""
    if context.get_start_method() == "forkserver":
        from multiprocessing import forkserver

        context.set_forkserver_preload([f"{__package__}.preload"])
        forkserver.ensure_running()


@contextmanager
def stoppable() -> Iterator[None]:
    """Signals that would end this process on the spot raise `Interrupted`, so that it can wait for its trials."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    deadly = [signum for signum in STOPPING if in_main_thread and signal.getsignal(signum) == signal.SIG_DFL]
    for signum in deadly:
        signal.signal(signum, Interrupted.raise_for)
    try:
        yield
    finally:
        for signum in deadly:
            signal.signal(signum, signal.SIG_DFL)


def share(slot: int, slots: int) -> dict[str, str]:
    """The environment that gives one of `slots` trials its part of the threads and of the GPUs."""
    import torch

    if slots == 1:
        return {}
    threads = str(max(1, torch.get_num_threads() // slots))
    environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    count = torch.cuda.device_count()
    if count:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
        each = max(1, count // slots)
        first = slot * each % count
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[first : first + each])
    return environment


class Child:
    """Calls `target(*args)` in a process of its own, whose output is appended to `log`.

    The child stops as on SIGTERM when its lifeline closes: through `stop`, or because this process has died.
    """

    def __init__(self, target: Callable[..., None], args: tuple[Any, ...], log: Path, environment: dict[str, str]):
        warm_up()
        their_end, self.lifeline = context.Pipe(duplex=False)
        self.process = context.Process(target=enter, args=(target, args, log, os.environ | environment, their_end))
        # multiprocessing would run the user's script again in the child, which needs nothing from it.
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self.process.start()
        finally:
            sys.modules["__main__"] = script
            their_end.close()

    def stop(self) -> None:
        self.lifeline.close()

    def kill(self) -> None:
        if self.process.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()


def enter(
    target: Callable[..., None], args: tuple[Any, ...], log: Path, environment: dict[str, str], lifeline: Connection
) -> None:
    """Make the child what a process that was started by hand would be."""
    os.setsid()  # so that a terminal's Ctrl-C reaches only the sweep
    for signum in STOPPING:
        signal.signal(signum, Interrupted.raise_for)
    threading.Thread(target=stop_with, args=(lifeline,), daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)  # a loader's workers start in the usual way
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if environment.get("OMP_NUM_THREADS", "").isdigit():
        import torch

        torch.set_num_threads(max(1, int(environment["OMP_NUM_THREADS"])))
    try:
        target(*args)
    except (InputError, RunError, OSError) as error:
        if lacks_room(error):
            os._exit(NO_ROOM)  # at once, as the log can take nothing more
        if isinstance(error, OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(DIVERGED if isinstance(error, Diverged) else OF_EVERY_TRIAL if isinstance(error, OfEveryTrial) else 1)


def lacks_room(error: BaseException | None) -> bool:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return full or bool(error and lacks_room(error.__cause__))


def stop_with(lifeline: Connection) -> None:
    lifeline.poll(None)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def fit(settings: Settings, changes: Settings, folder: Path, line: Connection | None) -> None:
    """Start the run, or go on with it. With a `line`, ask the sweep after each validation whether to go on."""
    from ..engine import fitting
    from .pruning import Pruning
    from .same_data import SameData

    with FileLock(folder / ".lock"):
        pass  # the trial of a sweep that was killed may still be saving
    if settings.get("mirror"):
        settings = settings | {"mirror": f"{settings['mirror'].rstrip('/')}/{folder.name}"}
    with tempfile.TemporaryDirectory() as scratch:
        # Lightning starts a trial's other ranks by repeating this process's command line.
        write_config(Path(scratch), nest(settings))
        words = ["fit", "--config", str(Path(scratch, "config.yaml")), "--run_dir", str(folder), "--resume"]
        sys.argv, sys.orig_argv = ["cli", *words], [sys.executable, "-m", CLI, *words]
        sys.modules["__main__"].__spec__ = find_spec(CLI)
        callbacks = [SameData(folder.parent, changes), *([Pruning(line)] if line else [])]
        fitting.fit_or_resume(settings | {"run_dir": str(folder)}, folder.name, callbacks)
