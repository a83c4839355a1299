"""A short fit in a process of its own, watched step by step. Whatever it does to the memory, the watcher lives on."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import torch
from lightning import LightningModule
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer

from ..callback import CoreCallback
from ..engine.callbacks.flops import Flops
from ..engine.callbacks.steps import Steps
from ..engine.fitting import new_training
from ..engine.flags import ONE_DEVICE
from ..engine.internals import Trainer
from ..engine.throwaway import STEPS_ALONE, throwaway
from ..errors import RunError
from ..settings.compose import Settings, merge
from ..settings.config import resolve
from ..sweeps import processes
from ..sweeps.board import last_lines
from .laps import Lap, Laps

RESERVE = 0.05  # of the machine's memory. Below it a probe is ended, before the machine begins to swap


@dataclass
class Step:
    seconds: float
    loss: float | None  # before the update, if the module returns one
    memory: int  # the peak so far, in bytes: the GPU's, or else the process's
    batch_norm: bool = False  # whether the model has any, and so trains differently on other micro-batches
    per_epoch: int = 0  # steps, if the data has a length
    counted: bool = False  # whether its operations were, which slows it down


class RisingRate(CoreCallback):
    """Each step's rates are those that the optimizer began with, times the next of `factors`."""

    def __init__(self, factors: list[float]) -> None:
        self.factors = factors

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        self.rates = [(group, float(group.get("initial_lr", group["lr"]))) for group in groups]

    def on_before_optimizer_step(self, trainer: Trainer, module: LightningModule, optimizer: Optimizer) -> None:
        factor = self.factors[min(trainer.windows, len(self.factors) - 1)]
        for group, rate in self.rates:
            group["lr"] = group["lr"].fill_(rate * factor) if isinstance(group["lr"], torch.Tensor) else rate * factor


def fit(settings: Settings, line: Connection, factors: list[float]) -> None:
    counts = [0]

    def send(trainer: Trainer, lap: Lap) -> None:
        device = trainer.strategy.root_device
        memory = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0
        batch_norm = any(isinstance(layer, _BatchNorm) for layer in trainer.lightning_module.modules())
        counts.append(trainer.find(Flops).tally.counted)
        line.send(
            Step(lap.seconds, lap.loss, memory, batch_norm, trainer.find(Steps).per_epoch, counts[-1] > counts[-2])
        )

    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # Linux ends this process before any other
    new_training(settings, callbacks=[Laps(1, send), *([RisingRate(factors)] if factors else [])]).fit()


def steps(settings: Settings, factors: list[float] | None = None) -> Generator[Step, None, None]:
    """Trains until the iterator is closed. If the fit ends first, raises a RunError with the reason."""
    with throwaway(resolve(settings), STEPS_ALONE) as bare:
        folder = Path(bare["run_dir"])
        line, their_end = processes.context.Pipe(duplex=False)
        bare = merge(bare, ONE_DEVICE | {"trainer.callbacks": None, "run_dir": folder / "run"})
        child = processes.Child(fit, (bare, their_end, factors or []), folder / processes.LOG, {})
        peak = 0
        try:
            while child.process.is_alive() or line.poll():
                with suppress(psutil.Error):
                    peak = max(peak, psutil.Process(child.process.pid).memory_info().rss)
                memory = psutil.virtual_memory()
                if memory.available < RESERVE * memory.total and peak > memory.available:
                    raise RunError("out of memory")
                if line.poll(0.01):
                    step = line.recv()
                    yield replace(step, memory=step.memory or peak)
            if child.process.exitcode < 0:
                raise RunError("it was killed, as happens when the machine is out of memory")
            said = last_lines(folder, 6)
            errors = [text.removeprefix("error: ") for text in said if text.startswith("error: ")]
            raise RunError((errors or said or ["it ended early"])[-1])
        finally:
            child.kill()
            child.process.join()
