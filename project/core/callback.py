"""The bases of callbacks that run between optimizer steps."""

from typing import Any

from lightning import Callback, LightningModule, Trainer


class StepCallback(Callback):
    # Lightning spends some microseconds on each hook of each callback, even an empty one, unless it is None.
    on_train_batch_start: Any = None
    on_before_zero_grad = on_before_backward = on_after_backward = on_train_batch_start
    on_before_optimizer_step = on_train_batch_end = on_train_batch_start

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Called between optimizer steps, after any validation and before the next batch is fetched.

        Lightning has no such hook. It is the only moment at which a checkpoint is a whole state.
        """


class CoreCallback(StepCallback):
    """One of this package's own. Its `state_dict` is all of its state, so a checkpoint ignores its attributes."""
