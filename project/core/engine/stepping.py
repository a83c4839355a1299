"""A fit as a generator. The Trainer runs in a thread, which takes turns with the caller's loop."""

import atexit
import threading
from collections.abc import Generator
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from lightning import LightningModule
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..callback import CoreCallback
from ..errors import InputError
from ..protocols import traits
from ..settings.compose import Settings
from .callbacks.losses import Losses
from .cycle import Cycle
from .fitting import new_training
from .internals import Trainer


class Stats(NamedTuple):
    iter: int  # optimizer steps done
    loss: float  # of that step
    model: nn.Module
    avg_model: nn.Module  # `model` itself where the recipe has no average
    optimizer: Optimizer  # the first, if there are several
    scheduler: LRScheduler  # None where the module has none


class Handover(CoreCallback):
    def __init__(self) -> None:
        self.out: SimpleQueue[Stats | Path | BaseException] = SimpleQueue()
        self.turn = threading.Semaphore(0)
        self.stopping = False

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        losses, known = trainer.find(Losses), traits(module)
        losses.read()
        modes = {part: part.training for part in module.modules()}
        if known.evaluated is not known.network:
            known.evaluated.eval()
        optimizer = next(iter(trainer.optimizers), None)
        scheduler = next((config.scheduler for config in trainer.lr_scheduler_configs), None)
        loss = losses.totals["recent"][-1]
        self.out.put(Stats(trainer.global_step, loss, known.network, known.evaluated, optimizer, scheduler))  # type: ignore[arg-type]
        self.turn.acquire()
        for part, training in modes.items():  # the caller may have called `eval`
            part.training = training
        if self.stopping:
            trainer.find(Cycle).request_stop()


def iterate(settings: Settings, name: str, objects: Settings) -> Generator[Stats, None, Path]:
    handover = Handover()
    training = new_training(settings, name, objects, [handover])
    if training.trainer.world_size > 1:
        raise InputError("`train_iter` runs on one device; set trainer.devices to 1, or use `fit`")

    def train() -> None:
        try:
            handover.out.put(training.fit())
        except BaseException as error:
            handover.out.put(error)

    def stop() -> None:
        handover.stopping = True
        handover.turn.release()
        thread.join()

    thread = threading.Thread(target=train, daemon=True)
    thread.start()
    atexit.register(stop)  # for a generator that is neither finished nor closed
    try:
        while isinstance(message := handover.out.get(), Stats):
            yield message
            handover.turn.release()
    finally:
        atexit.unregister(stop)
        stop()
        while not handover.out.empty():  # a failure to save on the way out is the caller's to know
            late = handover.out.get()
            if isinstance(late, Exception):
                raise late
    if isinstance(message, BaseException):
        raise message
    return message
