"""The rhythm of a run, in optimizer steps: when to log and to validate, and where a resumed run picks up."""

import math
import sys
import time
from typing import Any, TypeVar

import torch
from lightning import Callback, LightningModule, Trainer

from project.batch import reseed
from project.errors import InputError

__all__ = ["StepCallback"]

Found = TypeVar("Found", bound=Callback)


class StepCallback(Callback):
    # Lightning spends some microseconds on each hook of each callback, even an empty one, unless it is None.
    on_train_batch_start: Any = None
    on_before_zero_grad = on_before_backward = on_after_backward = on_train_batch_start
    on_before_optimizer_step = on_train_batch_end = on_train_batch_start

    def on_step_end(self, trainer: Trainer, task: Any) -> None:
        """Called between optimizer steps, after any validation and before the next forward pass.

        Lightning has no such hook. It is the only moment at which a checkpoint is a whole state.
        """


def find(trainer: Any, kind: type[Found]) -> Found:
    return next(callback for callback in trainer.callbacks if isinstance(callback, kind))


def agree(trainer: Trainer, value: int) -> int:
    """The largest of the ranks' values, so that all of them take the same branch."""
    if trainer.world_size == 1:
        return value
    largest = torch.tensor(value, device=trainer.strategy.root_device)
    torch.distributed.all_reduce(largest, torch.distributed.ReduceOp.MAX)
    return int(largest)


def log(trainer: Trainer, metrics: dict[str, float]) -> None:
    """Straight to the loggers: `self.log` costs about half a millisecond a key."""
    for logger in trainer.loggers:
        logger.log_metrics(metrics, step=trainer.global_step)


class Steps(StepCallback):
    """Runs before the other plumbing, which reads its attributes."""

    def __init__(self, seed: int, validate_every: int | None, every_n_epochs: int | None) -> None:
        self.seed, self.validate_every, self.every_n_epochs = seed, validate_every, every_n_epochs
        self.per_epoch = 0
        self.total: float = math.inf
        self.stepped = False  # the latest batch ended with an optimizer step
        self.logged = False  # that step is one to log
        self.last = False  # and it ends the run
        self.batch_arrived = 0.0  # on the clock of `time.perf_counter`

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        if self.per_epoch not in (0, per_epoch):
            raise InputError(
                f"an epoch would now be {per_epoch} steps, not {self.per_epoch}; keep the run's accumulation"
            )
        self.per_epoch = per_epoch
        self.total = trainer.estimated_stepping_batches if trainer.estimated_stepping_batches > 0 else math.inf
        self.interval = self.validate_every or self.per_epoch * (self.every_n_epochs or 1)
        self._step, self._stopping, self.stepped = trainer.global_step, False, False

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, batch_idx: int) -> None:
        self.batch_arrived = time.perf_counter()
        self._end_step(trainer, task)
        seed = reseed(self.seed, self._step, batch_idx % trainer.accumulate_grad_batches, trainer.global_rank)
        if task.device.type != "cpu":
            getattr(torch, task.device.type).manual_seed(seed)

    def on_train_batch_end(self, trainer: Any, task: LightningModule, *_: Any) -> None:
        step = trainer.global_step
        self.stepped, self._step = step > self._step, step
        self._stopping = self._stopping or trainer.should_stop
        trainer.should_stop = self._stopping and self.stepped  # a time limit waits for the window to end
        may_stop = step >= max(trainer.min_steps or 0, (trainer.min_epochs or 0) * self.per_epoch)
        self.last = self.stepped and (step >= self.total or self._stopping and may_stop)
        validate = self.last or self.stepped and step % self.interval == 0
        self.logged = validate or self.stepped and 0 in (step % trainer.log_every_n_steps, step % self.per_epoch)
        # Lightning counts micro-batches towards a validation, so it is told, batch by batch, whether one is due.
        trainer.val_check_batch = 1 if validate else sys.maxsize

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self.last = True
        self._end_step(trainer, task)

    def _end_step(self, trainer: Any, task: LightningModule) -> None:
        if self.stepped:
            self.stepped = False
            for callback in trainer.callbacks:
                if isinstance(callback, StepCallback):
                    callback.on_step_end(trainer, task)

    def state_dict(self) -> dict[str, Any]:
        return {"per_epoch": self.per_epoch}

    def on_load_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Work Lightning's counters out from the step alone.

        Those that it saved depend on the hook that saved them and on the accumulation, and it misreads some.
        """
        self.per_epoch = checkpoint["callbacks"][self.state_key]["per_epoch"]
        step, accumulation = checkpoint["global_step"], trainer.accumulate_grad_batches
        epoch, within = divmod(step, self.per_epoch)

        def counts(begun: int, ended: int) -> dict[str, int]:
            return {"ready": begun, "started": begun, "processed": ended, "completed": ended}

        epochs, batches, done = counts(epoch + (within > 0), epoch), step * accumulation, within * accumulation
        checkpoint["loops"]["fit_loop"] |= {
            "epoch_progress": {"total": epochs, "current": epochs},
            "epoch_loop.batch_progress": {
                "total": counts(batches, batches),
                "current": counts(done, done),
                "is_last_batch": False,
            },
            "epoch_loop.state_dict": {"_batches_that_stepped": step},
        }
