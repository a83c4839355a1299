"""What a fit prints: a short header, one bar (or plain lines), a table of results, and the next command to try."""

import math
import sys
import time
from typing import Any

from lightning import LightningModule
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.utilities.model_helpers import is_overridden
from tqdm import tqdm

from ..protocols import Generates, described, has_loader, traits
from ..runs.folder import read_rows
from ..runs.live import LiveCurves, in_notebook
from ..runs.terminal import advice, near, print_table, show
from ..runs.wording import for_caller
from .callbacks.record import Record, parameters_of
from .callbacks.steps import Steps
from .callbacks.throughput import Throughput
from .internals import Trainer
from .monitor import USUAL

SECONDS = 10  # between two plain lines of progress
NOTABLE = ("train/epoch_loss", "val/loss", "val/accuracy", "val/bpb")  # a step that has one of these gets a line


class Display:
    """Only the first rank has one that prints."""

    def __init__(self, steps: Steps, record: Record, throughput: Throughput, notes: list[str], progress: bool) -> None:
        self.steps, self.record, self.throughput, self.progress = steps, record, throughput, progress
        self.notes = notes  # about the model
        self.bar: tqdm[Any] | None = None
        self.curves: LiveCurves | None = None  # a notebook has these in the place of the bar

    @property
    def folder(self) -> str:
        return near(self.record.path)

    @property
    def given_in_python(self) -> list[str]:
        return self.record.metadata.get("given_in_python", [])

    def header(self, trainer: Trainer, module: LightningModule) -> None:
        known, data, total = traits(module), described(trainer.datamodule), self.steps.total
        names = dict.fromkeys(type(part).__name__ for part in (module, known.network))
        print(f"run    {self.folder}")
        print(f"model  {', '.join(names)}, {parameters_of(module):,} parameters")
        for note in [*known.notes(), *self.notes]:
            print(f"       {show(for_caller(note))}")
        if data:
            print(f"data   {known.unit}: " + ", ".join(f"{size:,} {split}" for split, size in data.info.sizes.items()))
            for note in data.notes:
                print(f"       {show(for_caller(note))}")
        else:
            batches = f", {trainer.num_training_batches:,} batches an epoch" if self.steps.per_epoch else ""
            print(f"data   {type(trainer.datamodule).__name__ if trainer.datamodule else 'of the model'}{batches}")
        epochs = "until it is stopped" if trainer.max_epochs == -1 else f"{trainer.max_epochs:,} epochs"
        length = epochs if total == math.inf else f"{total:,} steps"
        if total < trainer.max_steps:
            length += f" (trainer.max_epochs {trainer.max_epochs} ends it before max_steps)"
        start = f", from step {trainer.global_step:,}" if trainer.global_step else ""
        print(f"train  {length}{start}, {trainer.world_size} x {module.device.type}, {trainer.precision}", flush=True)

        self.began = self.printed = time.monotonic()
        self.first_step = trainer.global_step
        if self.progress and in_notebook():
            self.curves = LiveCurves(total)
            for row in read_rows(self.record.path):
                self.curves.add(row["step"], row)
        elif self.progress and sys.stdout.isatty():
            self.bar = tqdm(
                total=None if total == math.inf else total,
                initial=self.first_step,
                unit="step",
                leave=False,
                dynamic_ncols=True,
                file=sys.stdout,
            )

    def step(self, trainer: Trainer) -> None:
        row, step, total = self.record.latest, self.steps.now, self.steps.total
        if self.curves:
            self.curves.add(step, row)
            return self._draw(trainer, self.curves) if self.curves.due else None
        if self.bar is not None:
            self.bar.update(step - self.bar.n)
        if not (row and self.progress):
            return
        notable = [key for key in (*NOTABLE, self.record.monitor.name) if key in row]
        if notable == ["train/epoch_loss"] and total > 50 * self.steps.per_epoch:
            notable = []  # many short epochs would flood the screen
        keys = [key for key in notable if key == "train/epoch_loss"] or ["train/loss"]
        own = trainer.progress_bar_metrics  # what the module logs with `prog_bar`
        shown = {key: row[key] for key in keys + notable if key in row} | own
        values = "  ".join(f"{show(key)} {show(value)}" for key, value in shown.items())
        line = f"{self._position()}  {values}"
        if self.bar is not None:
            brief = own or ({"loss": row["train/loss"]} if "train/loss" in row else {})
            self.bar.set_postfix_str(", ".join(f"{key} {show(value)}" for key, value in brief.items()), refresh=False)
            if notable:
                self.bar.write(line)
        elif notable or time.monotonic() - self.printed > SECONDS:
            self.printed = time.monotonic()
            print(f"{line}  {self._pace()}", flush=True)

    def _position(self) -> str:
        total = self.steps.total
        return f"step {self.steps.now:,}{'' if total == math.inf else f'/{total:,}'}  epoch {self.steps.epochs:.2f}"

    def _pace(self) -> str:
        step, total = self.steps.now, self.steps.total
        speed = (step - self.first_step) / (time.monotonic() - self.began)
        left = f", {tqdm.format_interval((total - step) / speed)} left" if speed and step < total < math.inf else ""
        return f"({speed:.1f} steps/s{left})"

    def _draw(self, trainer: Trainer, curves: LiveCurves) -> None:
        """The losses and the main metric. A module that names none gets a panel for some of what it logs."""
        main, losses = self.record.monitor.name, ["train/loss", *USUAL]
        names = [main] if main else []
        if not traits(trainer.lightning_module).main_metric:
            names += [*self.record.results["final"], *trainer.progress_bar_metrics]
        others = [[name] for name in dict.fromkeys(names) if name not in losses and name in curves.curves]
        curves.draw(f"{self._position()}  {self._pace()}", [losses, *others[:2]])

    def results(self, trainer: Trainer) -> None:
        self.close_bar()
        if self.curves:
            self._draw(trainer, self.curves)
        results, monitor = self.record.results, self.record.monitor
        if self.record.out_of_patience:
            print(f"stopped early: {monitor.name} was no better in {self.record.waited} validations after its best")
        elif trainer.should_stop:
            reasons = [each.stopping_reason_message for each in trainer.callbacks if isinstance(each, EarlyStopping)]
            print(f"stopped early: {next(filter(None, reasons), 'a time limit, a callback or the model asked to')}")
        hidden = ("train/lr", "train/epoch", "train/examples")
        names = sorted(results["metrics"].keys() - hidden, key=lambda name: (name.startswith("speed/"), name))
        metrics = {name: results["metrics"][name] for name in names}
        header = ["", f"latest (by step {trainer.global_step:,})"]
        if results["best"]:
            header.append(f"best (step {results['best_step']:,})")
        print()
        print_table(header, [[key, value, results["best"].get(key)][: len(header)] for key, value in metrics.items()])
        print(f"\ntrained in {self.throughput.seconds:.1f} s; the run is in {self.folder}")

    def advice(self, trainer: Trainer, module: LightningModule) -> None:
        self._print_wandb()
        print(f"next   {advice(self._next_command(trainer, module), self.folder, self.given_in_python)}", flush=True)

    def _next_command(self, trainer: Trainer, module: LightningModule) -> str:
        info = traits(module).info
        if isinstance(module, Generates) and info and info.spells_text:
            return "generate"
        data = described(trainer.datamodule)
        has_data = "test" in data.info.sizes if data else has_loader("test_dataloader", module, trainer.datamodule)
        return "test" if has_data and is_overridden("test_step", module) else "compare"

    def stopped(self, trainer: Trainer) -> None:
        if self.curves:
            self._draw(trainer, self.curves)
        self._print_wandb()
        how = advice("resume", self.folder, self.given_in_python)
        print(f"stopped at step {trainer.global_step:,}; to go on: {how}", flush=True)

    def close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _print_wandb(self) -> None:
        where = self.record.wandb
        if where:
            print(f"W&B    {'offline; to upload: ' if where.startswith('wandb sync') else ''}{where}")
