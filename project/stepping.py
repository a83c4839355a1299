"""A fit as a generator. The Trainer runs in a thread, which takes turns with the caller's loop."""

import atexit
import signal
import threading
from collections.abc import Generator
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from project.callbacks.checkpoints import Checkpoints
from project.callbacks.losses import Losses
from project.callbacks.steps import StepCallback, find
from project.engine.experiment import for_training
from project.errors import InputError, Interrupted
from project.settings.compose import Settings

__all__ = ["Stats"]


class Stats(NamedTuple):
    iter: int  # optimizer steps done
    loss: float  # of that step
    model: nn.Module
    avg_model: nn.Module  # `model` itself where the recipe has no average
    optimizer: Optimizer
    scheduler: LRScheduler


class Handover(StepCallback):
    def __init__(self) -> None:
        self.out: SimpleQueue[Stats | Path | BaseException] = SimpleQueue()
        self.turn = threading.Semaphore(0)
        self.stopping = False

    def on_step_end(self, trainer: Any, task: Any) -> None:
        losses, checkpoints = find(trainer, Losses), find(trainer, Checkpoints)
        losses.read()
        modes = {module: module.training for module in task.modules()}
        if task.averaged is not None:
            task.averaged.eval()
        optimizer, scheduler = trainer.optimizers[0], trainer.lr_scheduler_configs[0].scheduler
        self.out.put(
            Stats(trainer.global_step, losses.totals["recent"][-1], task.network, task.evaluated, optimizer, scheduler)
        )
        self.turn.acquire()
        for module, training in modes.items():  # the caller may have called `eval`
            module.training = training
        if self.stopping and not checkpoints.steps.last:
            checkpoints.save(trainer, task)
            raise Interrupted(signal.SIGINT)


def iterate(settings: Settings, name: str, objects: Settings) -> Generator[Stats, None, Path]:
    handover = Handover()
    experiment = for_training(settings, name=name, objects=objects, callbacks=(handover,))
    if experiment.trainer.world_size > 1:
        raise InputError("`train_iter` runs on one device; set trainer.devices to 1, or use `fit`")

    def train() -> None:
        try:
            handover.out.put(experiment.fit())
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
            if isinstance(late := handover.out.get(), Exception):
                raise late
    if isinstance(message, BaseException):
        raise message
    return message
