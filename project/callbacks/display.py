"""What a fit prints: a short header, one bar (or plain lines), a table of results, and the next command to try."""

import math
import os
import sys
import time
from typing import Any

from lightning import LightningModule, Trainer
from tqdm import tqdm

from project.callbacks.record import Record
from project.callbacks.steps import StepCallback, Steps
from project.errors import Interrupted
from project.run.terminal import command, print_table, show

__all__: list[str] = []

SECONDS = 10  # between two plain lines of progress
NOTABLE = ("train/epoch_loss", "val/loss", "val/accuracy", "val/bpb")  # a step that has one of these gets a line


class Display(StepCallback):
    def __init__(self, steps: Steps, record: Record, progress: bool) -> None:
        self.steps, self.record, self.progress = steps, record, progress
        self.bar: tqdm[Any] | None = None

    @property
    def folder(self) -> str:
        return min(os.path.relpath(self.record.path), str(self.record.path), key=len)

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if not trainer.is_global_zero:
            return
        parameters = sum(parameter.numel() for parameter in task.network.parameters())
        sizes = ", ".join(f"{size:,} {split}" for split, size in task.info.sizes.items())
        start = f", from step {trainer.global_step:,}" if trainer.global_step else ""
        print(f"run    {self.folder}")
        print(f"model  {type(task).__name__}, {type(task.network).__name__}, {parameters:,} parameters")
        print(f"data   {task.unit}: {sizes}")
        for note in trainer.datamodule.notes:  # type: ignore[attr-defined]
            print(f"       {show(note)}")
        print(
            f"train  {self.steps.total:,} steps{start}, {trainer.world_size} x {task.device.type}, {trainer.precision}",
            flush=True,
        )
        self.began = self.printed = time.monotonic()
        self.first_step = trainer.global_step
        if self.progress and sys.stdout.isatty():
            total = None if self.steps.total == math.inf else self.steps.total
            self.bar = tqdm(
                total=total, initial=self.first_step, unit="step", leave=False, dynamic_ncols=True, file=sys.stdout
            )

    def on_step_end(self, trainer: Trainer, task: LightningModule) -> None:
        row = self.record.latest
        if self.bar is not None:
            self.bar.update()
        if not (row and self.progress and trainer.is_global_zero):
            return
        step, now = trainer.global_step, time.monotonic()
        notable = [key for key in NOTABLE if key in row]
        # Many short epochs would flood the screen.
        if notable == ["train/epoch_loss"] and self.steps.total > 50 * self.steps.per_epoch:
            notable = []
        keys = [key for key in notable if key.startswith("train/")] or ["train/loss"]
        values = "  ".join(f"{key} {show(row[key])}" for key in dict.fromkeys(keys + notable) if key in row)
        line = f"step {step:,}/{self.steps.total:,}  epoch {step / self.steps.per_epoch:.2f}  {values}"
        if self.bar is not None:
            self.bar.set_postfix_str(f"loss {show(row.get('train/loss'))}", refresh=False)
            if notable:
                self.bar.write(line)
        elif notable or now - self.printed > SECONDS:
            speed, self.printed = (step - self.first_step) / (now - self.began), now
            left = (
                ""
                if self.steps.total == math.inf
                else f", {tqdm.format_interval((self.steps.total - step) / speed)} left"
            )
            print(f"{line}  ({speed:.1f} steps/s{left})", flush=True)

    def on_fit_end(self, trainer: Any, task: Any) -> None:
        if not trainer.is_global_zero:
            return
        self._close_bar()
        results = self.record.results
        hidden = ("train/lr", "train/epoch", "train/examples")
        rows = [
            [key, value, results["best"].get(key)]
            for key, value in sorted(results["metrics"].items())
            if key not in hidden
        ]
        header = ["", f"step {trainer.global_step:,}"] + (
            [f"best (step {results['best_step']:,})"] if results["best"] else []
        )
        print()
        print_table(header, [row[: len(header)] for row in rows])
        print(f"\ntrained in {self.record.throughput.seconds:.1f} s; the run is in {self.folder}")
        self._print_wandb()
        step = "generate" if task.info.vocabulary else "test" if "test" in task.info.sizes else "compare"
        print(f"next   {command(step, self.folder)}", flush=True)

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        self._close_bar()
        if trainer.is_global_zero and isinstance(exception, Interrupted | KeyboardInterrupt):
            self._print_wandb()
            print(f"stopped at step {trainer.global_step:,}; to go on: {command('resume', self.folder)}", flush=True)

    def _close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _print_wandb(self) -> None:
        if where := self.record.wandb:
            print(f"W&B    {'offline; to upload: ' if where.startswith('wandb sync') else ''}{where}")
