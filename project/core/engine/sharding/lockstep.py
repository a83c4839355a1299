"""Ranks that gather different weights would wait for ever, or mix up the shards of two layers of one size."""

import time
import zlib
from datetime import timedelta

import torch
import torch.distributed as dist

from ...errors import InputError

# Seconds that the first rank waits for the others. It may keep them waiting, as it writes the run's files.
IN_A_STEP, IN_A_HOOK, FOR_DATA = 300, 30, 1800
ADVICE = (
    "under fsdp, every rank must use the same layers in the same order, except in validation up to "
    "`on_validation_epoch_end` and from `on_train_end` on; move the code there, or use trainer.strategy ddp"
)


class Lockstep:
    """Compares on the host, so a GPU never waits for it."""

    def __init__(self) -> None:
        self.group = dist.new_group(backend="gloo")
        self.patience = IN_A_HOOK

    def check(self, action: str, detail: object = None, patience: float | None = None) -> None:
        """Refuse to go on unless every rank is about to do the same."""
        mark = zlib.crc32(f"{action} {detail}".encode())
        extremes, options = torch.tensor([mark, -mark], device="cpu"), dist.AllreduceOptions()
        seconds = FOR_DATA if dist.get_rank() else patience or self.patience
        options.reduceOp, options.timeout = dist.ReduceOp(dist.ReduceOp.MAX), timedelta(seconds=seconds)
        began = time.monotonic()
        try:
            self.group.allreduce([extremes], options).wait()
        except RuntimeError:
            if time.monotonic() - began < seconds:
                raise  # a rank has died
        else:
            if extremes.tolist() == [mark, -mark]:
                return
        raise InputError(f"rank {dist.get_rank()} was about to {action}, unlike another rank\n{ADVICE}")
