"""A signal finishes the step and saves. Lightning's own handlers lose the step, and hang the other ranks."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..errors import Interrupted, signals_to_handle

if TYPE_CHECKING:
    from .internals import Trainer


def exit_with_parent(parent: int) -> None:
    """Lightning's first rank starts the others. If it dies, NCCL would leave them waiting."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def handle_signals(handler: Callable[[int, Any], None]) -> dict[int, Any]:
    """Returns the handlers from before."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.signal(number, handler) or signal.SIG_DFL for number in signals_to_handle()}


def restore_signals(handlers: dict[int, Any]) -> None:
    while handlers:
        signal.signal(*handlers.popitem())


class Signals:
    def __init__(self) -> None:
        self.received = 0
        self.earlier: dict[int, Any] = {}

    def listen(self, trainer: "Trainer") -> None:
        if trainer.local_rank:
            threading.Thread(target=exit_with_parent, args=(os.getppid(),), daemon=True).start()
        self.earlier = handle_signals(self._handle)

    def _handle(self, signum: int, frame: Any) -> None:
        if signum == self.received == signal.SIGINT:
            raise Interrupted(signum, at_once=True)
        self.received = signum

    def pending(self, trainer: "Trainer") -> int:
        """The signal that any rank has received, or 0. Every rank must call this."""
        return trainer.all_reduce_max(self.received)

    def stop_listening(self) -> None:
        restore_signals(self.earlier)
