"""What happens around each optimizer step, in order. `pause` is the heart of it."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.trainer.states import TrainerFn

from ..callback import StepCallback
from ..errors import InputError, Interrupted
from ..runs.terminal import silence_output
from .callbacks.gradients import GradientNorm
from .callbacks.losses import Losses
from .callbacks.record import Record
from .callbacks.steps import Steps, all_reduce_max
from .checkpoints import Checkpoints
from .display import Display
from .internals import Pauses, Trainer
from .resume.state import Position, ResumeState, split_anew
from .signals import Signals

LONG = 2.0  # seconds from which a validation has a checkpoint before it, and a signal does not wait for its end


class Cycle(Pauses):
    def __init__(self, record: Record, config: dict[str, Any], progress: bool, saves: bool) -> None:
        self.record, self.throughput = record, record.throughput
        self.losses: Losses = self.throughput.losses
        self.steps: Steps = self.losses.steps
        self.gradients, self.signals = GradientNorm(), Signals()
        self.checkpoints = Checkpoints(self.steps, record, config["checkpoint_every"], saves)
        self.display = Display(self.steps, record, progress)
        self.validate_every: int | None = config["validate_every"]
        self.memory: ResumeState | None = None
        self.loaded: dict[str, Any] | None = None  # the checkpoint to go on from
        self.stays_stopped = True  # if that checkpoint's run had been told to stop
        self.saving = False
        self.validation: dict[str, float] | None = None  # what this step's validation logged
        self.validation_seconds = math.inf
        self.latest: dict[str, Any] | None = None  # what the latest checkpoint has beyond Lightning's
        self.validation_due = self.measured = self.stepped = False
        self.may_stop_for = 0.0  # batches of this validation, after each of which a signal may end it
        self.validated_batches = 0

    # One step

    def before_batch(self, trainer: Trainer) -> None:
        self.measured = False
        self.gradients.watch((trainer.fit_loop.epoch_loop.windows + 1) % trainer.log_every_n_steps == 0)
        self.throughput.go()

    def on_train_batch_start(self, trainer: Any, module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.throughput.count(waiting=True)

    def on_train_batch_end(self, trainer: Any, module: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        loop = trainer.fit_loop.epoch_loop
        self.losses.add(trainer, module, outputs, batch)
        if loop.mid_window:
            return
        self.stepped = True
        self.steps.advance(trainer, index + 1, loop.ends_epoch)
        self.throughput.end_step()
        if loop.ends_epoch or (loop.windows + 1) % trainer.log_every_n_steps == 0:
            self.measure(trainer)

    def wants_validation(self, trainer: Trainer, by_lightning: bool) -> bool:
        """After each batch and its hooks. A validation that falls inside an accumulation window waits for its end."""
        self.validation_due |= by_lightning and not self.validate_every
        self.throughput.count()
        if trainer.fit_loop.epoch_loop.mid_window:
            return False
        self.steps.last = ends_run(trainer)
        due = (
            self.validation_due
            or self.steps.last
            or bool(self.validate_every and self.steps.passed(self.validate_every))
        )
        self.validation_due = False
        if due:
            self.measure(trainer)
        return due and trainer.enable_validation

    def measure(self, trainer: Trainer) -> None:
        """Log the loss and the speed, once a step. The loggers are called directly, as `self.log` is slow."""
        if self.measured or not self.stepped:
            return
        self.measured = True
        self.throughput.wait_for_device()
        figures = self.losses.report(trainer) | self.gradients.report() | self.throughput.report()
        own = trainer.fit_loop.logged_names()
        figures = {name: value for name, value in figures.items() if name not in own}
        for logger in trainer.loggers:
            logger.log_metrics(figures, step=trainer.global_step)
        trainer.callback_metrics.update(zip(figures, torch.tensor(list(figures.values())), strict=True))

    def validate(self, trainer: Trainer, run: Callable[[], Any]) -> None:
        may_be_long = all_reduce_max(trainer, self.validation_seconds > LONG) and self.checkpoints.enabled
        if may_be_long:
            with as_in_training(trainer):
                self.save(trainer, self.place(trainer, before_validation=True))
        self.may_stop_for = math.inf if may_be_long else 0
        self.validated_batches = 0
        self.validation_began = time.monotonic()

        logger = self.record.logger
        of_training, logger.values = logger.values, {}
        run()
        self.validation = logger.values
        logger.values = of_training | self.validation

        self.validation_seconds = time.monotonic() - self.validation_began
        self.may_stop_for = 0

    def on_validation_start(self, trainer: Any, module: LightningModule) -> None:
        if self.may_stop_for and trainer.world_size > 1:  # the ranks can agree only while all of them have batches
            batches = sum(trainer.num_val_batches)
            self.may_stop_for = -all_reduce_max(trainer, 0 if batches == math.inf else -batches)

    def on_validation_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if self.may_stop_for and self.validated_batches < self.may_stop_for:
            self.validated_batches += 1
            late = time.monotonic() - self.validation_began > LONG
            signum = all_reduce_max(trainer, self.signals.received if late else 0)
            if signum:
                raise Interrupted(signum)

    def pause(self, trainer: Trainer, epoch_ended: bool) -> None:
        """Between two optimizer steps, after the validation and the epoch's end, if there were any."""
        module, record, steps = trainer.lightning_module, self.record, self.steps
        validation, self.validation = self.validation, None
        if epoch_ended:
            steps.ends_epoch = True
            self.measure(trainer)

        record.write_row(trainer, module, validation)
        judged = validation is not None or (epoch_ended and record.monitor.asked_for and not trainer.enable_validation)
        best = judged and self.judge(trainer, epoch_ended)
        trainer.should_stop |= judged and record.out_of_patience
        steps.last = trainer.fit_loop.done or (not epoch_ended and trainer.fit_loop.epoch_loop.done)

        saved = self.checkpoints.enabled and (best or steps.last or self.checkpoints.due(trainer))
        if saved:
            self.save(trainer, self.place(trainer, epoch_ended=epoch_ended), best)
        if trainer.is_global_zero:
            with self.printing():
                self.display.step(trainer)
        if self.stepped:
            self.stepped = False
            for callback in trainer.callbacks:
                if isinstance(callback, StepCallback):
                    callback.on_step_end(trainer, module)

        signum = self.signals.pending(trainer)
        if signum and not steps.last:
            if not saved:
                self.save(trainer, self.place(trainer, epoch_ended=epoch_ended))
            raise Interrupted(signum)

    def judge(self, trainer: Trainer, epoch_ended: bool) -> bool:
        try:
            return self.record.judge(trainer)
        except InputError:  # the monitored metric is missing, which `resume` can put right
            self.save(trainer, self.place(trainer, epoch_ended=epoch_ended))
            raise

    def request_stop(self, signum: int = signal.SIGINT) -> None:
        """From `on_step_end`: save and stop, as a signal would."""
        self.signals.received = signum

    # Checkpoints

    def place(self, trainer: Trainer, epoch_ended: bool = False, before_validation: bool = False) -> Position:
        loop = trainer.fit_loop
        progress = loop.epoch_loop.batch_progress
        return Position(
            epoch=trainer.current_epoch if epoch_ended else loop.epoch_progress.current.started - 1,  # type: ignore[attr-defined]
            batches=0 if epoch_ended else progress.current.ready,
            in_all=progress.total.ready,
            windows=loop.epoch_loop.windows,
            accumulation=self.steps.accumulation,
            loaded_in=loop.loaded_in,
            fetched=loop.fetched[0],
            before_validation=before_validation,
            ends_epoch=loop.epoch_loop.ends_epoch,
            stopping=trainer.should_stop,
            rows=self.record.rows,
        )

    def save(self, trainer: Trainer, place: Position, best: bool = False) -> None:
        assert self.memory
        self.losses.read()  # a loss that is not finite is the earlier news
        self.steps.measure_epoch(trainer)
        self.latest = self.memory.gather(trainer, place, self.record.logger.values)
        self.write(trainer, best)

    def write(self, trainer: Trainer, best: bool = False) -> None:
        self.saving = True
        try:
            self.checkpoints.save(trainer, trainer.lightning_module)
        finally:
            self.saving = False
        if best or self.record.results["best_step"] is None:
            self.checkpoints.keep_as_best(trainer)
        self.record.summarise(trainer, trainer.lightning_module)

    def on_save_checkpoint(self, trainer: Any, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self.saving and self.latest:
            checkpoint["resume"] = self.latest

    def on_load_checkpoint(self, trainer: Any, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == TrainerFn.FITTING and not trainer.only_tuning:
            self.loaded = checkpoint

    # The start and the end of a fit

    def setup(self, trainer: Any, module: LightningModule, stage: str) -> None:
        if stage == "fit" and not trainer.only_tuning:
            self.record.open(trainer, module)
            trainer.move_to(self.record.path)

    def on_fit_start(self, trainer: Any, module: LightningModule) -> None:
        self.memory = ResumeState(trainer)

    def before_data(self, trainer: Trainer) -> None:
        if self.loaded and self.memory:
            self.start = Position.of(self.loaded, self.steps.accumulation)
            if self.start.accumulation != self.steps.accumulation:
                split_anew(self.start, self.steps.accumulation)
            self.memory.go_to(trainer, self.start, self.loaded)

    def after_start(self, trainer: Trainer) -> None:
        module, checkpoint = trainer.lightning_module, self.loaded
        self.loaded = None
        self.steps.start(trainer)
        if checkpoint:
            self.go_on_from(trainer, checkpoint)
        self.losses.start(trainer, module)
        self.throughput.start(module)
        self.record.start(trainer, module, self.start.rows if checkpoint else 0)
        self.signals.listen(trainer)
        self.checkpoints.saved_at = time.monotonic()
        if trainer.is_global_zero:
            with self.printing():
                self.display.header(trainer, module)

    def go_on_from(self, trainer: Trainer, checkpoint: dict[str, Any]) -> None:
        assert self.memory
        place, steps, record = self.start, self.steps, self.record
        self.memory.restore(trainer, place, checkpoint)
        before = checkpoint.get("callbacks", {}).get("Steps", {}).get("per_epoch")
        steps.measure_epoch(trainer)
        if before and before != steps.per_epoch:
            raise InputError(
                f"an epoch would now be {steps.per_epoch} steps, not {before}; keep the run's data and accumulation"
            )
        if not record.resumed:  # a new run, from `ckpt_path`
            record.results, record.waited = {"metrics": {}, "final": {}, "best": {}, "best_step": None}, 0
        elif record.results["best_step"] in (trainer.global_step, None) and self.checkpoints.last.exists():
            self.checkpoints.keep_as_best(trainer)  # the run may have been killed between its two files
        record.logger.values = dict(self.memory.own_part(trainer, checkpoint).get("row", {}))
        self.latest = checkpoint.get("resume")
        trainer.should_stop = place.stopping and self.stays_stopped
        if place.before_validation:
            self.stepped = self.measured = True
            steps.advance(trainer, place.batches, place.ends_epoch)

    def after_end(self, trainer: Trainer) -> None:
        """A callback may change the weights as training ends, as `StochasticWeightAveraging` does."""
        if self.checkpoints.enabled:
            changed = trainer.is_global_zero and self.checkpoints.differs_from(trainer.lightning_module)
            if all_reduce_max(trainer, changed):
                self.write(trainer)

    def on_fit_end(self, trainer: Any, module: LightningModule) -> None:
        self.signals.stop_listening()

    def teardown(self, trainer: Any, module: LightningModule, stage: str) -> None:
        """After the module's `on_fit_end`, which may still log."""
        if stage == "fit" and not trainer.only_tuning:
            self.record.finish(trainer, module)
            if trainer.is_global_zero:
                with self.printing():
                    self.display.results(trainer, module)

    def on_exception(self, trainer: Any, module: LightningModule, exception: BaseException) -> None:
        was_open = self.record.lock is not None
        try:
            self.display.close_bar()
            self.record.abandon(trainer, module, exception)
        finally:
            self.signals.stop_listening()
        if was_open and isinstance(exception, Interrupted | KeyboardInterrupt):
            with self.printing():
                self.display.stopped(trainer)

    @contextmanager
    def printing(self) -> Iterator[None]:
        """Output that nobody reads any more must not cost the run its work."""
        try:
            yield
        except OSError as error:
            silence_output()
            if isinstance(error, BrokenPipeError):  # as after `| head`
                self.signals.received = self.signals.received or getattr(signal, "SIGPIPE", signal.SIGTERM)


def ends_run(trainer: Trainer) -> bool:
    """Whether the step that has just been taken is the last, as far as is known before its validation."""
    epochs = trainer.current_epoch + trainer.fit_loop.epoch_loop.ends_epoch
    if 0 <= trainer.max_steps <= trainer.global_step or 0 <= (trainer.max_epochs or -1) <= epochs:
        return True
    long_enough = trainer.global_step >= (trainer.min_steps or 0) and epochs >= (trainer.min_epochs or 0)
    return trainer.should_stop and long_enough


@contextmanager
def as_in_training(trainer: Trainer) -> Iterator[None]:
    trainer.training = True
    try:
        yield
    finally:
        trainer.validating = True
