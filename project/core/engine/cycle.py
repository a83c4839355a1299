"""What happens around each optimizer step, in order. `pause` is the heart of it."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import LightningModule

from ..callback import StepCallback
from ..errors import InputError, Interrupted
from ..runs.terminal import silence_output
from .callbacks.gradients import GradientNorm
from .callbacks.long_validation import LongValidation
from .callbacks.losses import Losses
from .callbacks.record import Record
from .callbacks.steps import Steps
from .callbacks.throughput import Throughput
from .checkpoints import Checkpoints
from .display import Display
from .internals import Pauses, Trainer
from .resume.state import ResumeState
from .signals import Signals


@dataclass
class Step:
    """What has happened since the last pause. Each step gets a fresh one."""

    taken: bool = False  # the optimizer has stepped
    measured: bool = False  # its loss and speed are logged
    validation_due: bool = False
    validation: dict[str, float] | None = None  # what its validation logged
    after_end: bool = False  # it is no step, but a callback's last change of the weights


@dataclass(eq=False, kw_only=True)
class Cycle(Pauses):
    steps: Steps
    losses: Losses
    gradients: GradientNorm
    throughput: Throughput
    record: Record
    state: ResumeState
    checkpoints: Checkpoints
    signals: Signals
    long_validation: LongValidation
    display: Display
    validate_every: int | None

    # The start of a fit

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage == "fit" and not trainer.only_tuning:
            self.record.open(trainer, module)
            trainer.move_to(self.record.path)

    def before_data(self, trainer: Trainer) -> None:
        self.state.go_to(trainer)

    def after_start(self, trainer: Trainer) -> None:
        module, record, self.step = trainer.lightning_module, self.record, Step()
        self.steps.start(trainer)
        position = self.state.restore(trainer, record.logger.values)
        if position and record.resumed and record.latest_is_best(trainer):
            self.checkpoints.keep_as_best(trainer)  # the run may have been killed between its two files
        if position and position.before_validation:
            self.step = Step(taken=True, measured=True)
            self.steps.advance(trainer, position.batches, position.ends_epoch)
        self.losses.start(trainer, module)
        self.throughput.start(module)
        record.start(trainer, module, position.rows if position else 0)
        self.signals.listen(trainer)
        self.checkpoints.start()
        if trainer.is_global_zero:
            with self.printing():
                self.display.header(trainer, module)

    # One step

    def before_batch(self, trainer: Trainer) -> None:
        self.gradients.wanted = trainer.logs_this_window
        self.throughput.go()

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.throughput.count(waiting=True)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self.losses.add(trainer, module, outputs, batch)
        if trainer.mid_window:
            return
        self.step.taken, ends_epoch = True, trainer.ends_epoch
        self.steps.advance(trainer, index + 1, ends_epoch)
        self.throughput.end_step()
        if ends_epoch or trainer.logs_this_window:
            self.measure(trainer)

    def wants_validation(self, trainer: Trainer, by_lightning: bool) -> bool:
        """After each batch and its hooks. A validation that falls inside an accumulation window waits for its end."""
        self.step.validation_due |= by_lightning and not self.validate_every
        self.throughput.count()
        if trainer.mid_window:
            return False
        self.steps.last = ends_run(trainer)
        by_count = bool(self.validate_every and self.steps.passed(self.validate_every))
        due = self.step.validation_due or self.steps.last or by_count
        if due:
            self.measure(trainer)
        return due and trainer.enable_validation

    def measure(self, trainer: Trainer) -> None:
        """Log the loss and the speed, once a step. The loggers are called directly, as `self.log` is slow."""
        if self.step.measured or not self.step.taken:
            return
        self.step.measured = True
        self.throughput.wait_for_device()
        figures = self.losses.report(trainer) | self.gradients.report() | self.throughput.report()
        own = trainer.logged_names()
        figures = {name: value for name, value in figures.items() if name not in own}
        for logger in trainer.loggers:
            logger.log_metrics(figures, step=trainer.global_step)
        trainer.callback_metrics.update(zip(figures, torch.tensor(list(figures.values())), strict=True))

    def validate(self, trainer: Trainer, run: Callable[[], Any]) -> None:
        may_be_long = self.long_validation.expected(trainer) and self.checkpoints.enabled and not self.step.after_end
        if may_be_long:
            trainer.training = True  # as the checkpoint's hooks expect
            self.save(trainer, before_validation=True)
            trainer.validating = True
        logger = self.record.logger
        of_training, logger.values = logger.values, {}
        with self.long_validation.watching(may_stop=may_be_long):
            run()
        self.step.validation = logger.values
        logger.values = of_training | logger.values

    def pause(self, trainer: Trainer, epoch_ended: bool) -> None:
        """Between two optimizer steps, after the validation and the epoch's end, if there were any."""
        module, record, steps = trainer.lightning_module, self.record, self.steps
        if epoch_ended:
            steps.ends_epoch = True
            self.measure(trainer)
        step, self.step = self.step, Step()

        record.write_row(trainer, module, step.validation)
        without_validation = epoch_ended and record.monitor.asked_for and not trainer.enable_validation
        judged = step.validation is not None or without_validation
        best = judged and self.judge(trainer, epoch_ended)
        trainer.should_stop |= judged and record.out_of_patience
        steps.last = trainer.is_done(epoch_ended)

        saved = self.checkpoints.enabled and (best or steps.last or self.checkpoints.due(trainer))
        if saved:
            self.save(trainer, epoch_ended=epoch_ended, best=best)
        if trainer.is_global_zero:
            with self.printing():
                self.display.step(trainer)
        for callback in trainer.callbacks if step.taken else ():
            if isinstance(callback, StepCallback):
                callback.on_step_end(trainer, module)

        signum = self.signals.pending(trainer)
        if signum and not steps.last:
            if not saved:
                self.save(trainer, epoch_ended=epoch_ended)
            raise Interrupted(signum)

    def judge(self, trainer: Trainer, epoch_ended: bool) -> bool:
        try:
            return self.record.judge(trainer)
        except InputError:  # the monitored metric is missing, which `resume` can put right
            self.save(trainer, epoch_ended=epoch_ended)
            raise

    def save(
        self, trainer: Trainer, epoch_ended: bool = False, before_validation: bool = False, best: bool = False
    ) -> None:
        self.losses.read()  # a loss that is not finite is the earlier news
        self.steps.measure_epoch(trainer)
        position = trainer.position(self.steps.accumulation, epoch_ended)
        position = replace(position, before_validation=before_validation, rows=self.record.rows)
        self.state.capture(trainer, position, self.record.logger.values)
        self.checkpoints.save(trainer, self.state.latest, best)

    def request_stop(self, signum: int = signal.SIGINT) -> None:
        """From `on_step_end`: save and stop, as a signal would."""
        self.signals.received = signum

    # The end of a fit

    def after_end(self, trainer: Trainer) -> None:
        """A callback may change the weights as training ends, as `StochasticWeightAveraging` does. They may be the best."""
        module, record = trainer.lightning_module, self.record
        changed = self.checkpoints.enabled and trainer.is_global_zero and self.checkpoints.differs_from(module)
        if not trainer.all_reduce_max(changed):
            return
        self.step = Step(after_end=True)
        if trainer.enable_validation:
            trainer.validate_once_more()
        record.write_row(trainer, module, self.step.validation)
        best = self.step.validation is not None and record.judge(trainer)
        saved = self.state.latest
        self.checkpoints.save(trainer, saved and saved | {"position": saved["position"] | {"rows": record.rows}}, best)

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.signals.stop_listening()

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """After the module's `on_fit_end`, which may still log."""
        if stage == "fit" and not trainer.only_tuning:
            self.record.write_row(trainer, module, None)
            if trainer.is_global_zero:
                with self.printing():
                    self.display.results(trainer)  # while W&B still records the output
            self.record.finish(trainer, module)
            if trainer.is_global_zero:
                with self.printing():
                    self.display.advice(trainer, module)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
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
                self.signals.received = self.signals.received or signal.SIGPIPE


def ends_run(trainer: Trainer) -> bool:
    """Whether the step that has just been taken is the last, as far as is known before its validation."""
    epochs = trainer.current_epoch + trainer.ends_epoch
    if 0 <= trainer.max_steps <= trainer.global_step or 0 <= (trainer.max_epochs or -1) <= epochs:
        return True
    long_enough = trainer.global_step >= (trainer.min_steps or 0) and epochs >= (trainer.min_epochs or 0)
    return trainer.should_stop and long_enough
