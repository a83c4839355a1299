"""State that a network carries from one batch of a tape to the next."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import torch
import torch.distributed as dist
from lightning import LightningModule, Trainer
from lightning_utilities import apply_to_collection
from torch import Tensor

from project.core.batch import Batch
from project.core.callback import CoreCallback
from project.core.errors import InputError

Tensors = tuple[Tensor, ...]  # those of one state, in order


@runtime_checkable
class Recurrent(Protocol):
    """A network with these two methods has its state carried.

    A state is a tensor, or tuples, lists and dicts of tensors. Each may have its rows along any axis.
    """

    def initial_state(self, rows: int) -> Any: ...

    def forward(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]: ...


def flat(state: Any, like: Any) -> Iterator[Tensor]:
    """The tensors of a state, in the order of those of `like`."""
    if isinstance(like, Tensor):
        yield state
    else:
        for key in like if isinstance(like, dict) else range(len(like)):
            yield from flat(state[key], like[key])


def row_axes(network: Recurrent) -> list[tuple[int, int]]:
    """For each tensor of the state, the axis that grows with the rows and by how much; (0, 0) if none does."""
    found, small, large = [], network.initial_state(2), network.initial_state(3)
    for two, three in zip(flat(small, small), flat(large, small), strict=True):
        growth = [(axis, more - size) for axis, (size, more) in enumerate(zip(two.shape, three.shape, strict=True))]
        found.append(next(((axis, width) for axis, width in growth if width), (0, 0)))
    return found


class Carry:
    """The state of each tape, kept by row of the global batch, so that any devices can take it over."""

    def __init__(self) -> None:
        self.parts: dict[int, Tensors] = {}  # this device's micro-batches, by their first row
        self.restored: Tensors | None = None  # all the rows, from a checkpoint
        self.axes: list[tuple[int, int]] = []  # see `row_axes`
        self.like: Any = None  # any state, for its nesting

    def run(self, network: Recurrent, batch: Batch) -> Tensor:
        state = self.parts.get(batch.rows.start)
        if state is None and self.restored:
            state = tuple(part.to(batch.x.device).contiguous() for part in self.rows_of(self.restored, batch.rows))
        if state is None or batch.index == 0:  # the tapes start, or have wrapped
            self.like = network.initial_state(len(batch))
            state = tuple(flat(self.like, self.like))
        parts = iter(state)
        nested = apply_to_collection(self.like, Tensor, lambda _: next(parts))
        logits, after = network(batch.x, nested)  # type: ignore[operator]
        # A copy, as CUDA graphs reuse their outputs' memory; in the same type, which autocast would change.
        self.parts[batch.rows.start] = tuple(
            new.detach().to(old.dtype, copy=True) for new, old in zip(flat(after, self.like), state, strict=True)
        )
        return logits

    def rows_of(self, whole: Tensors, rows: slice) -> Tensors:
        return tuple(
            part.narrow(axis, rows.start * width, (rows.stop - rows.start) * width) if width else part
            for part, (axis, width) in zip(whole, self.axes, strict=True)
        )

    def gather(self) -> Tensors | None:
        """All the rows, on the CPU. Every rank must call this."""
        ranks = [{row: tuple(part.cpu() for part in state) for row, state in self.parts.items()}]
        if dist.is_available() and dist.is_initialized():
            own, ranks = ranks[0], ranks * dist.get_world_size()
            dist.all_gather_object(ranks, own)
        states = {row: state for rank in ranks for row, state in rank.items()}
        if not states:
            return self.restored
        pieces = zip(*(states[row] for row in sorted(states)), strict=True)
        return tuple(
            torch.cat(parts, axis) if width else parts[0]
            for parts, (axis, width) in zip(pieces, self.axes, strict=True)
        )


class Carrying(CoreCallback):
    """Puts the training's `Carry` into the checkpoints."""

    def __init__(self, carry: Carry) -> None:
        self.carry = carry

    def setup(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        if getattr(trainer.datamodule, "eval_stride", None):  # type: ignore[attr-defined]
            raise InputError(
                "this network carries its state, so it has the whole context already; omit data.eval_stride"
            )
        assert isinstance(task.network, Recurrent)
        with torch.random.fork_rng(devices=[]):  # an initial state may be random
            self.carry.axes, self.carry.like = row_axes(task.network), task.network.initial_state(1)

    def on_save_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["carried_state"] = self.carry.gather()

    def on_load_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.carry.parts, self.carry.restored = {}, checkpoint.get("carried_state")
