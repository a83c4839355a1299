"""The floating-point operations of a run's training. The figure is true, or NaN.

Counting slows a batch down, so batches of one kind are counted once: those with the same shapes, the same trainable
parameters and as many optimizer steps. Ever more rarely a batch is counted again. If the two counts differ, the work
depends on something else, such as the values, and the total is given up.
"""

import math
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch.distributed as dist
from lightning import LightningModule

from ...batch import tensors_in
from ...callback import CoreCallback
from ..internals import Trainer
from ..operations import Counter

MOST_COUNTED = 500  # batches; data with more shapes than this is not worth the slower run
COUNTED_AGAIN = {0, *(7**power for power in range(12))}  # the numbers of those batches
TOLERANCE = 0.005


@dataclass
class Tally:
    """One rank's."""

    total: float = 0.0
    batches: int = 0
    counted: int = 0  # of those
    costs: dict[int, dict[int, float]] = field(default_factory=dict)  # of a batch, by kind and by optimizer steps
    owed: list[tuple[int, int]] = field(default_factory=list)  # batches that only turned out to be new as they ran

    def wants_count(self, kind: int) -> bool:
        due = kind not in self.costs or bool(self.owed) or self.batches in COUNTED_AGAIN
        return due and not math.isnan(self.total)

    def add(self, kind: int, steps: int, count: float | None) -> None:
        self.batches += 1
        if math.isnan(self.total):
            return
        self.owed.append((kind, steps))
        if count is not None:
            self.counted += 1
            cost = self.costs.setdefault(kind, {}).setdefault(steps, count)
            if self.counted > MOST_COUNTED or not math.isclose(cost, count, rel_tol=TOLERANCE):
                self.total = math.nan
        if steps in self.costs.get(kind, {}):
            self.total += self.costs[kind][steps] * self.owed.count((kind, steps))
            self.owed = [other for other in self.owed if other != (kind, steps)]


class Flops(CoreCallback):
    """Checkpoints keep the tallies, so a resumed run counts the very batches that an unbroken one would."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.restored: list[Tally] = []
        self.ranks = 1
        self.counter: Counter | None = None  # while a batch is counted
        self.counting = ExitStack()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.ranks, self.parameters = trainer.world_size, list(module.parameters())
        if self.restored:
            taken_over = self.restored[trainer.global_rank :: self.ranks] or [Tally()]  # there may be other ranks now
            self.tally = replace(taken_over[0], total=sum(tally.total for tally in taken_over))
        elif trainer.global_step and not self.tally.batches:  # from a checkpoint without a count
            self.tally.total = math.nan
        self.restored = []

    def _kind(self) -> int:
        return hash((self.shapes, *[parameter.requires_grad for parameter in self.parameters]))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        shapes = [tensor.numel() if tensor.is_nested else tensor.shape for tensor in tensors_in(batch)]
        self.shapes, self.step = (*shapes, trainer.mid_window), trainer.global_step
        self.counter = self.counting.enter_context(Counter()) if self.tally.wants_count(self._kind()) else None

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self.counting.close()
        count, self.counter = self.counter.total if self.counter else None, None
        self.tally.add(self._kind(), trainer.global_step - self.step, count)  # the module may have unfrozen since

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.counting.close()  # a module that ends an epoch from `on_train_batch_start` skips the batch's end

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.counting.close()

    def _of_each_rank(self, value: Any) -> list[Any]:
        values = [value] * self.ranks
        if self.ranks > 1:
            dist.all_gather_object(values, value)
        return values

    def total(self) -> float:
        """Of all ranks, each of which must call this."""
        return sum(self._of_each_rank(math.nan if self.tally.owed else self.tally.total))

    def state_dict(self) -> dict[str, Any]:
        return {"tallies": [asdict(tally) for tally in self.restored or self._of_each_rank(self.tally)]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.restored = [Tally(**tally) for tally in state_dict.get("tallies", [])]
