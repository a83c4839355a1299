"""The trial's side of pruning. The search decides, in the sweep's process."""

import signal
from contextlib import suppress
from multiprocessing.connection import Connection

from lightning import LightningModule

from ..callback import CoreCallback
from ..engine.cycle import Cycle
from ..engine.internals import Trainer


class Pruning(CoreCallback):
    """Waits for a verdict after each validation, so that where a trial stops does not depend on any clock."""

    def __init__(self, line: Connection) -> None:
        self.line = line
        self.due = True  # a resumed trial may have been stopped just before a verdict

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.due = True

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not (self.due and trainer.is_global_zero):
            return
        self.due = False
        with suppress(OSError, EOFError):  # the sweep has ended, and this trial is being stopped already
            self.line.send(None)
            if not self.line.recv():
                trainer.find(Cycle).request_stop(signal.SIGTERM)  # every rank saves and stops
