"""State that a network carries from one batch of a tape to the next."""

from typing import Any, Protocol, runtime_checkable

import torch
import torch.distributed as dist
from torch import Tensor

from project.core.batch import Batch
from project.core.errors import InputError
from project.core.task.training import Companion

State = tuple[Tensor, ...]


@runtime_checkable
class Recurrent(Protocol):
    """A network with these two methods has its state carried. Every tensor of a state has the rows first."""

    def initial_state(self, rows: int) -> State: ...

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]: ...


class Carry:
    """The state of each tape, kept by row of the global batch, so that any devices can take it over."""

    def __init__(self, restored: State | None = None) -> None:
        self.restored = restored  # all the rows, from a checkpoint
        self.parts: dict[int, State] = {}  # this device's micro-batches, by their first row

    def run(self, network: Recurrent, batch: Batch) -> Tensor:
        state = self.parts.get(batch.rows.start)
        if state is None and self.restored:
            state = tuple(part[batch.rows].to(batch.x.device) for part in self.restored)
        if state is None or batch.index == 0:  # the tapes start, or have wrapped
            state = network.initial_state(len(batch))
        logits, after = network(batch.x, state)  # type: ignore[operator]
        # A copy, as CUDA graphs reuse their outputs' memory; in the same type, which autocast would change.
        self.parts[batch.rows.start] = tuple(
            new.detach().to(old.dtype, copy=True) for new, old in zip(after, state, strict=True)
        )
        return logits

    def gather(self) -> State | None:
        """All the rows, on the CPU. Every rank must call this."""
        ranks = [{row: tuple(part.cpu() for part in state) for row, state in self.parts.items()}]
        if dist.is_available() and dist.is_initialized():
            own, ranks = ranks[0], ranks * dist.get_world_size()
            dist.all_gather_object(ranks, own)
        parts = {row: state for rank in ranks for row, state in rank.items()}
        return tuple(map(torch.cat, zip(*(parts[row] for row in sorted(parts)), strict=True))) or self.restored


class Carrying(Companion):
    """Puts a task's `carry` into its checkpoints."""

    def setup(self, trainer: Any, task: Any, stage: str) -> None:
        if task.carries_state and getattr(trainer.datamodule, "eval_stride", None):
            raise InputError(
                "this network carries its state, so it has the whole context already; omit data.eval_stride"
            )

    def on_save_checkpoint(self, trainer: Any, task: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["carried_state"] = task.carry.gather()

    def on_load_checkpoint(self, trainer: Any, task: Any, checkpoint: dict[str, Any]) -> None:
        task.carry = Carry(checkpoint.get("carried_state"))
