"""How long a run will be, which both the progress bar and a schedule need to know."""

import math

from lightning import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler


def planned_steps(trainer: Trainer) -> float:
    """Optimizer steps in the whole run, or infinity where that is not known. Unlike Lightning's estimate, it follows
    a `GradientAccumulationScheduler`."""
    limit = trainer.max_steps if trainer.max_steps > 0 else math.inf
    if trainer.max_epochs == -1 or not trainer.lightning_module.automatic_optimization:
        return limit
    estimate = trainer.estimated_stepping_batches  # this also opens the data
    schedules = [each for each in trainer.callbacks if isinstance(each, GradientAccumulationScheduler)]  # type: ignore[attr-defined]
    if not schedules or estimate < 0 or trainer.num_training_batches == math.inf:
        return estimate if estimate > 0 else limit
    windows = map(schedules[0].get_accumulate_grad_batches, range(trainer.max_epochs or 0))
    return min(limit, sum(math.ceil(trainer.num_training_batches / window) for window in windows))
