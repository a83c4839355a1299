"""Runs a sweep's trials, a few at a time. Several sweeps may work on one folder: each trial is claimed by a lock."""

import signal
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from ..errors import STOPPING, InputError, Interrupted, RunError
from ..runs.files import writing
from ..runs.folder import RunFolder
from ..runs.terminal import near
from ..settings.compose import Settings
from . import processes
from .board import Board, last_lines


@dataclass
class Trial:
    title: str  # its place in the sweep, such as "3 of 8"
    changes: Settings  # what sets it apart
    settings: Settings
    folder: Path
    prunable: bool = False
    lock: FileLock = field(init=False)

    def __post_init__(self) -> None:
        self.lock = FileLock(self.folder / ".claim")

    def claim(self) -> bool:
        """Whether this process now has the trial to itself. The operating system frees the lock if it dies."""
        with writing(self.folder, InputError):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                self.lock.acquire(blocking=False)
            except Timeout:
                return False
        return True

    @property
    def summary(self) -> dict[str, Any]:
        """Empty until the trial has started."""
        try:
            return RunFolder(self.folder).summary
        except InputError:
            return {}

    @property
    def status(self) -> str | None:
        return self.summary.get("status")


class Plan(Protocol):
    """Where the trials come from: a list, or a search."""

    def take(self) -> Trial | None:
        """Claim a trial, if one can start now."""

    def may_go_on(self, trial: Trial) -> bool:
        """Asked after each validation of a trial that is `prunable`."""

    def ended(self, trial: Trial, outcome: str) -> None:
        """The trial's process has ended: finished, pruned, diverged, failed or killed."""


class Running:
    """A trial and its process."""

    def __init__(self, trial: Trial, environment: dict[str, str]) -> None:
        self.trial, self.pruned = trial, False
        self.line: Connection
        self.line, their_end = processes.context.Pipe()
        args = (trial.settings, trial.changes, trial.folder, their_end if trial.prunable else None)
        self.their_end = their_end  # kept open, so that the line is ready only when the trial asks
        self.child = processes.Child(processes.fit, args, trial.folder / processes.LOG, environment)

    def answer(self, plan: Plan) -> None:
        if self.line.poll():
            self.line.recv()
            self.pruned = not plan.may_go_on(self.trial)
            self.line.send(not self.pruned)


def run(plan: Plan, parallel: int) -> list[Trial]:
    """Run trials until the plan has no more. Returns those that failed."""
    slots: dict[int, Running] = {}
    failed: list[Trial] = []
    with Board() as board:
        try:
            while True:
                while len(slots) < parallel and (trial := plan.take()):
                    slot = min(set(range(len(slots) + 1)) - slots.keys())
                    slots[slot] = Running(trial, processes.share(slot, parallel))
                    board.started(trial.title, trial.changes, trial.folder)
                if not slots:
                    return failed
                wait([end for one in slots.values() for end in (one.line, one.child.process.sentinel)], timeout=1)
                for slot, one in list(slots.items()):
                    one.answer(plan)
                    if not one.child.process.is_alive():
                        del slots[slot]
                        if not close(one, plan, board):
                            failed.append(one.trial)
                board.refresh()
        finally:
            stop(list(slots.values()))


def close(ended: Running, plan: Plan, board: Board) -> bool:
    """Returns whether the trial went well. A signal that stopped it from outside stops the sweep too."""
    trial, code = ended.trial, ended.child.process.exitcode
    try:
        if code - 128 in STOPPING and not ended.pruned:
            raise Interrupted(code - 128)
        if code == processes.NO_ROOM:
            raise RunError(f"the disk is full in {near(trial.folder)}; make room, and the same command goes on")
        if code == processes.OF_EVERY_TRIAL and not trial.changes.keys() & {"monitor", "patience"}:
            said = "\n".join(last_lines(trial.folder, 9)).rpartition("error: ")[2].splitlines()
            raise InputError("\n".join([*said[:2], "the sweep has stopped; put that right, and it goes on"]))
        if code < 0:
            outcome = "killed"
        elif code == processes.DIVERGED:
            outcome = "diverged"
        elif ended.pruned and trial.status == "interrupted":
            outcome = "pruned"
        else:
            outcome = "failed" if code else "finished"
        plan.ended(trial, outcome)
    finally:
        trial.lock.release()
    well = outcome in ("finished", "pruned")
    cause = f" by {signal.Signals(-code).name}" if code < 0 else ""
    board.ended(trial.folder, outcome + cause, trial.summary if well else None)
    return well


def stop(running: list[Running]) -> None:
    """Let the trials save. Ctrl-C kills them; other signals often come twice, and change nothing."""
    try:
        for one in running:
            one.child.stop()
            one.line.close()
        for one in running:
            while one.child.process.is_alive():
                try:
                    one.child.process.join()
                except Interrupted as again:
                    if again.signum == signal.SIGINT:
                        raise
    finally:
        for one in running:
            one.child.kill()
            one.trial.lock.release()
