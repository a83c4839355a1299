"""A short fit in a process of its own, watched step by step. Whatever it does to the memory, the watcher lives on."""

import tempfile
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
import torch
from lightning import Callback, LightningModule
from torch.optim import Optimizer

from ..engine.experiment import for_training, steps_alone
from ..engine.flags import ONE_DEVICE
from ..errors import RunError
from ..runs.hardware import synchronize
from ..settings.compose import Settings, merge
from ..sweeps import processes
from ..sweeps.board import last_lines

RESERVE = 0.05  # of the machine's memory. Below it a probe is ended, before the machine begins to swap


@dataclass
class Step:
    seconds: float
    loss: float | None  # before the update, if the module returns one
    memory: int  # the peak so far, in bytes: the GPU's, or else the process's


class Reporter(Callback):
    """With `factors`, each step's rates are those that the optimizer began with, times the next of them."""

    def __init__(self, line: Connection, factors: list[float]) -> None:
        self.line, self.factors = line, factors
        self.steps, self.global_step = 0, 0
        self.losses: list[torch.Tensor] = []

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        self.rates = [(group, float(group.get("initial_lr", group["lr"]))) for group in groups if self.factors]
        self.began = time.perf_counter()

    def on_before_optimizer_step(self, trainer: Any, module: LightningModule, optimizer: Optimizer) -> None:
        for group, rate in self.rates:
            rate *= self.factors[min(self.steps, len(self.factors) - 1)]
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], torch.Tensor) else rate

    def on_train_batch_end(self, trainer: Any, module: LightningModule, outputs: Any, *_: Any) -> None:
        if outputs and outputs.get("loss") is not None:
            self.losses.append(outputs["loss"].detach().float().mean())
        if trainer.global_step == self.global_step:
            return
        device = module.device
        synchronize(device)
        seconds = time.perf_counter() - self.began
        # Lightning has divided each loss by the accumulation.
        loss = float(torch.stack(self.losses).mean()) * trainer.accumulate_grad_batches if self.losses else None
        self.line.send(Step(seconds, loss, torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0))
        self.steps, self.global_step, self.losses = self.steps + 1, trainer.global_step, []
        self.began = time.perf_counter()


def fit(settings: Settings, line: Connection, factors: list[float]) -> None:
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # Linux ends this process before any other
    for_training(settings, callbacks=(Reporter(line, factors),)).fit()


def steps(settings: Settings, factors: list[float] | None = None) -> Generator[Step, None, None]:
    """Trains until the iterator is closed. If the fit ends first, raises a RunError with the reason."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        line, their_end = processes.context.Pipe(duplex=False)
        bare = merge(steps_alone(settings, str(folder / "run")), ONE_DEVICE | {"trainer.callbacks": None})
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
                    yield Step(step.seconds, step.loss, step.memory or peak)
            if child.process.exitcode < 0:
                raise RunError("it was killed, as happens when the machine is out of memory")
            said = last_lines(folder, 6)
            errors = [text.removeprefix("error: ") for text in said if text.startswith("error: ")]
            raise RunError((errors or said or ["it ended early"])[-1])
        finally:
            child.kill()
            child.process.join()
