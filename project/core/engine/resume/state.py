"""All that Lightning's checkpoint lacks for going on exactly: `capture` takes it, and `restore` puts it back."""

import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.trainer.states import TrainerFn
from lightning_utilities import apply_to_collection
from torch import Tensor

from ... import migrations
from ...callback import CoreCallback
from ...errors import InputError
from ...protocols import described, traits
from ...runs.terminal import notice
from ..internals import Trainer, position_in
from ..start import Start
from .position import Position
from .roots import watch_optimizers
from .watch import CURE, Snapshot

LARGE = 2**28  # bytes of such state that are worth a word


@dataclass
class RankState:
    """What each rank has of its own. A checkpoint holds these fields, under `resume` and `ranks`."""

    objects: Snapshot | None = None  # what has changed in the user's
    at_loading: Snapshot | None = None  # the same, as the training loaders were made
    at_validation: Snapshot | None = None  # and as persistent workers for validation were started
    loaders: list[dict[str, Any]] = field(default_factory=list)
    logged: list[dict[str, Any]] = field(default_factory=list)  # the sums behind `self.log`
    metrics: dict[str, Tensor] = field(default_factory=dict)  # `trainer.callback_metrics`
    row: dict[str, float] = field(default_factory=dict)  # logged in this step, and not yet written
    buffers: dict[str, Tensor] = field(default_factory=dict)  # the first rank's are in the `state_dict`
    syncs_buffers: bool | None = None  # whether DDP's next forward pass does
    gradients: dict[str, Tensor] = field(default_factory=dict)  # of a module that may be accumulating by hand


class ResumeState(CoreCallback):
    def __init__(self, accumulation: int, start: Start) -> None:
        self.accumulation, self.stays_stopped, self.inexact = accumulation, start.stays_stopped, start.inexact
        self.new_length = start.new_length
        self.checkpoint: dict[str, Any] | None = None  # that the fit goes on from, until it is restored
        self.latest: dict[str, Any] = {}  # what `capture` or that checkpoint last had
        self.said: set[str] = set()

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == TrainerFn.FITTING and not trainer.only_tuning:
            migrations.lift_optimizers(checkpoint, traits(module).network)
            self.checkpoint = checkpoint

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.watch.accept(held for part in module.modules() for held in (part._buffers, part._parameters))

    def capture(self, trainer: Trainer, position: Position, row: dict[str, float]) -> None:
        """Every rank must call this. The result is `latest`."""
        module, epoch_ends = trainer.lightning_module, position.ends_epoch or not position.batches
        own = RankState(
            objects=trainer.watch.snapshot(),
            at_loading=trainer.at_loading,
            at_validation=trainer.validation_loop.at_fork,
            loaders=[loader.state(epoch_ends, trainer.fetched_ahead > 0) for loader in trainer.resumable_loaders],
            logged=trainer.logged_so_far(),
            metrics=dict(trainer.callback_metrics),
            row=dict(row),
            buffers=dict(module.named_buffers()) if trainer.global_rank else {},
            syncs_buffers=trainer.syncs_buffers,
        )
        if trainer.is_global_zero:
            self.warn(own)
        if not module.automatic_optimization:
            own.gradients = {name: p.grad for name, p in module.named_parameters() if p.grad is not None}
        # Sharded ones are one tensor for all ranks, which the strategy gathers as it saves.
        shared = {name: own.gradients.pop(name) for name, each in [*own.gradients.items()] if type(each) is not Tensor}
        on_host = apply_to_collection(vars(own), Tensor, lambda tensor: tensor.detach().cpu())
        ranks = [on_host] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(ranks, on_host)
        frozen = [name for name, parameter in module.named_parameters() if not parameter.requires_grad]
        self.latest = {"position": asdict(position), "ranks": ranks, "frozen": frozen, "gradients": shared}

    def warn(self, own: RankState) -> None:
        for snapshot in filter(None, [own.objects, *(loader["at_start"] for loader in own.loaders)]):
            refused = "has changed, and no checkpoint can hold it, so `resume` will refuse unless a hook makes it again"
            lines = {name: f"{name} {refused}; {CURE}" for name in snapshot["lost"]}
            if (size := len(snapshot["bytes"])) > LARGE:
                name, cure = snapshot["largest"], "if it is only a cache, list it in the class's `not_state`"
                lines[name] = f"each checkpoint holds {size / 2**30:.1f} GiB of attributes, above all {name}; {cure}"
            for name in lines.keys() - self.said:
                self.said.add(name)
                notice(lines[name])

    def go_to(self, trainer: Trainer) -> None:
        """The first half of restoring: the loaders are made again, as in the epoch and with the attributes of then."""
        watch_optimizers(trainer.watch, trainer)
        if self.checkpoint is None:
            return
        saved = self.latest = self.checkpoint.get("resume", {})  # stock Lightning's checkpoints have none
        position = Position(**saved["position"]) if saved else position_in(self.checkpoint, self.accumulation)
        self.position = position.with_accumulation(self.accumulation)
        own, watch = own_part(trainer, saved), trainer.watch
        if self.new_length and own.objects:  # such as `self.total_steps`, which the hooks are to work out anew
            watch.left_alone = {(path, name) for path, name in own.objects.get("from_start", [])}
        by_load_hooks = watch.snapshot()
        if own.at_loading:
            watch.restore(own.at_loading)
        trainer.go_to(self.position)
        for snapshot in filter(None, [by_load_hooks, own.objects]):  # for `on_train_start` to see
            watch.restore(snapshot, only_add=True)

    def restore(self, trainer: Trainer, row: dict[str, float]) -> Position | None:
        """The second half, after `on_train_start`. It fills `row`, and returns None if there is no checkpoint."""
        checkpoint, self.checkpoint = self.checkpoint, None
        if checkpoint is None:
            trainer.watch.note_remade()
            return None
        module, device = trainer.lightning_module, trainer.strategy.root_device
        saved, position = self.latest, self.position
        own = own_part(trainer, saved)
        check_epoch_length(trainer, checkpoint, self.accumulation)
        if position.batches or position.epoch and saved.get("ranks"):  # else attributes could not be put back
            replay_epoch_start(trainer, position.epoch - (not position.batches), checkpoint)
        trainer.watch.note_remade()
        self.restore_objects(trainer, own)
        trainer.watch.left_alone = set()
        gradients = own.gradients or saved.get("gradients", {})
        for name, parameter in module.named_parameters():
            if "frozen" in saved:
                parameter.requires_grad_(name not in saved["frozen"])
            if name in gradients:
                parameter.grad = gradients[name].to(device)
        for name, values in own.buffers.items():
            module.get_buffer(name).copy_(values)
        if own.syncs_buffers is False:
            trainer.skip_buffer_sync()
        trainer.go_on_logging(own.logged)
        trainer.callback_metrics.update({name: value.to(device) for name, value in own.metrics.items()})
        trainer.should_stop = position.stopping and self.stays_stopped
        row.clear()
        row.update(own.row)
        return position

    def restore_objects(self, trainer: Trainer, own: RankState) -> None:
        """The loaders first, since reading up to their position changes what they hold."""
        position, loaders = self.position, trainer.resumable_loaders
        faults = []
        if own.objects and any(root.startswith("val_") for root in own.objects["roots"]):
            faults += trainer.validation_loop.restore(own.at_validation)
        states = (
            own.loaders
            if len(own.loaders) == len(loaders)
            else [each.state_after(position.batches) for each in loaders]
        )
        for loader, state in zip(loaders, states, strict=True):
            faults += loader.restore(state, position.epoch, position.batches > 0, self.inexact.allowed)
        if own.objects:
            faults += trainer.watch.restore(own.objects)
        if trainer.world_size > 1:
            ranks = [faults] * trainer.world_size
            torch.distributed.all_gather_object(ranks, faults)
            faults = [fault for rank in ranks for fault in rank]
        for fault in dict.fromkeys(faults):
            self.inexact.because(fault)


def own_part(trainer: Trainer, saved: dict[str, Any]) -> RankState:
    ranks = saved.get("ranks")
    if not ranks:
        return RankState()
    if len(ranks) == trainer.world_size:
        return RankState(**ranks[trainer.global_rank])
    if not described(trainer.datamodule):
        raise InputError(
            f"the run had {len(ranks)} devices and would now have {trainer.world_size}, "
            "which would lose its position in the data; keep their number"
        )
    return replace(RankState(**ranks[0]), buffers={})


def check_epoch_length(trainer: Trainer, checkpoint: dict[str, Any], accumulation: int) -> None:
    before, now = checkpoint.get("callbacks", {}).get("Steps", {}).get("per_epoch"), trainer.epoch_steps(accumulation)
    if before and before != now:
        raise InputError(f"an epoch would now be {now} steps, not {before}; keep the run's data and accumulation")


def replay_epoch_start(trainer: Trainer, epoch: int, checkpoint: dict[str, Any]) -> None:
    """The start of an epoch may set up what no checkpoint has, such as a data set's difficulty or another scheduler.

    So its hooks run again, and what they do to all that a checkpoint does have is then undone.
    """
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    states: list[Any] = [(scheduler, copy.deepcopy(scheduler.state_dict())) for scheduler in schedulers]
    stored = checkpoint.get("callbacks", {})
    states += [(each, stored[each.state_key]) for each in trainer.callbacks if each.state_key in stored]
    groups = [[dict(group) for group in optimizer.param_groups] for optimizer in trainer.optimizers]
    trainer.call_epoch_start(epoch)
    for part, state in states:
        part.load_state_dict(copy.deepcopy(state))
    for optimizer, before in zip(trainer.optimizers, groups, strict=True):
        for group, settings in zip(optimizer.param_groups, before, strict=False):
            group.update(settings)
    weights = checkpoint.get("current_model_state", checkpoint["state_dict"])  # `WeightAveraging` swaps them
    trainer.lightning_module.load_state_dict(weights, strict=False)
