"""SIGINT and SIGTERM finish the step and save. Lightning's own handlers lose the step, and hang the other ranks."""

import os
import signal
import threading
import time
from typing import Any

from lightning import LightningModule, Trainer

from project.callbacks.checkpoints import Checkpoints
from project.callbacks.steps import StepCallback, agree
from project.errors import Interrupted

__all__: list[str] = []


def exit_with_parent(parent: int) -> None:
    """Lightning's first rank starts the others. If it dies, NCCL would leave them waiting."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


class Signals(StepCallback):
    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints = checkpoints
        self.received = 0

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.local_rank:
            threading.Thread(target=exit_with_parent, args=(os.getppid(),), daemon=True).start()
        if threading.current_thread() is threading.main_thread():
            for signum in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signum, self._handle)  # Lightning puts the earlier handlers back when the fit ends

    def _handle(self, signum: int, frame: Any) -> None:
        if signum == self.received == signal.SIGINT:
            raise Interrupted(signum, at_once=True)
        self.received = signum

    def on_step_end(self, trainer: Trainer, task: LightningModule) -> None:
        if (signum := agree(trainer, self.received)) and not self.checkpoints.steps.last:
            self.checkpoints.save(trainer, task)
            raise Interrupted(signum)
