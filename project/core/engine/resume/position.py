"""Where a run is, as a checkpoint holds it."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Position:
    epoch: int
    batches: int  # done in that epoch
    in_all: int  # batches of the whole run
    windows: int  # of accumulation, in the whole run
    accumulation: int  # as configured
    loaded_in: int = 0  # the epoch in which the loaders were made
    fetched: int | None = None  # in this epoch, where a step takes several batches
    before_validation: bool = False
    ends_epoch: bool = False  # with that validation
    stopping: bool = False  # `trainer.should_stop`
    rows: int | None = None  # in metrics.jsonl

    def with_accumulation(self, accumulation: int) -> "Position":
        """The shipped data may cut its global batch into another number of micro-batches."""
        if accumulation == self.accumulation:
            return self
        batches, in_all = (math.ceil(done / self.accumulation) * accumulation for done in (self.batches, self.in_all))
        return replace(self, batches=batches, in_all=in_all, accumulation=accumulation, fetched=None)
