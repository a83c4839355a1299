"""Where a run is, and all that Lightning's checkpoint lacks for going on from there."""

import copy
import math
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule
from lightning_utilities import apply_to_collection
from torch import Tensor

from ...callback import CoreCallback
from ...errors import InputError
from ...protocols import described
from ..internals import Trainer
from .attributes import Attributes


@dataclass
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

    @classmethod
    def of(cls, checkpoint: dict[str, Any], accumulation: int) -> "Position":
        """Also of a checkpoint that stock Lightning wrote, or an earlier version of this package."""
        if "resume" in checkpoint:
            return cls(**checkpoint["resume"]["place"])
        step, loop = checkpoint["global_step"], checkpoint["loops"]["fit_loop"]
        per_epoch = checkpoint.get("callbacks", {}).get("Steps", {}).get("per_epoch")
        if "updates" in checkpoint and per_epoch:
            epoch, within = divmod(step, per_epoch)
            return cls(epoch, within * accumulation, step * accumulation, step, accumulation)
        epochs, batches = loop["epoch_progress"]["current"], loop["epoch_loop.batch_progress"]
        windows, in_all = loop["epoch_loop.state_dict"]["_batches_that_stepped"], batches["total"]["processed"]
        if epochs["processed"] >= epochs["started"] and batches["is_last_batch"]:
            return cls(epochs["processed"], 0, in_all, windows, accumulation)
        if batches["is_last_batch"]:
            return cls(epochs["processed"] + 1, 0, in_all, windows + 1, accumulation)
        done = batches["current"]["processed"] // accumulation * accumulation
        return cls(max(epochs["started"] - 1, 0), done, in_all, max(windows, in_all // accumulation), accumulation)


@cache
def lightnings_own() -> frozenset[str]:
    more = {"_hparams", "_hparams_initial", "_hparams_name", "_computed"}  # the last is torchmetrics' cache
    return frozenset({*vars(LightningModule()), *vars(LightningDataModule()), *more} - {"training"})


def keeps_no_state(callback: Callback) -> bool:
    """Whether this is a user's callback, and has no `state_dict`."""
    package = type(callback).__module__.partition(".")[0]
    ours = isinstance(callback, CoreCallback) or hasattr(callback, "plumbing") or package == "lightning"
    return not ours and type(callback).state_dict is Callback.state_dict


class ResumeState:
    """Each rank's own state. The watch on attributes begins when this is made."""

    def __init__(self, trainer: Trainer) -> None:
        module = trainer.lightning_module
        owners: dict[str, Any] = {f"model.{name}": part for name, part in module.named_modules()}
        owners |= {"hparams": module.hparams, "data": getattr(trainer, "datamodule", None)}
        owners |= {f"callback.{own.state_key}": own for own in trainer.callbacks if keeps_no_state(own)}
        self.attributes = Attributes(owners, lightnings_own())

    def gather(self, trainer: Trainer, place: Position, row: dict[str, float]) -> dict[str, Any]:
        """Every rank must call this."""
        module, loop = trainer.lightning_module, trainer.fit_loop
        _, ahead = loop.fetched
        own = {
            "attributes": self.attributes.changed(),
            "feeds": [
                loader.before_latest if ahead and place.batches else loader.state(not place.batches)
                for loader in loop.resumable_loaders
            ],
            "logged": loop.logged_so_far(),
            "metrics": dict(trainer.callback_metrics),
            "row": dict(row),
            "buffers": dict(module.named_buffers()) if trainer.global_rank else {},
            "syncs_buffers": getattr(trainer.strategy.model, "require_forward_param_sync", None),  # DDP's next forward
            "gradients": {},
        }
        if not module.automatic_optimization:  # it may be accumulating by hand
            own["gradients"] = {name: p.grad for name, p in module.named_parameters() if p.grad is not None}
        ranks = [apply_to_collection(own, Tensor, lambda tensor: tensor.detach().cpu())]
        if trainer.world_size > 1:
            own, ranks = ranks[0], ranks * trainer.world_size
            torch.distributed.all_gather_object(ranks, own)
        frozen = [name for name, parameter in module.named_parameters() if not parameter.requires_grad]
        return {"place": asdict(place), "ranks": ranks, "frozen": frozen}

    def own_part(self, trainer: Trainer, checkpoint: dict[str, Any]) -> dict[str, Any]:
        ranks = checkpoint.get("resume", {}).get("ranks", [])
        if len(ranks) == trainer.world_size:
            return ranks[trainer.global_rank]
        if ranks and not described(getattr(trainer, "datamodule", None)):
            raise InputError(
                f"the run had {len(ranks)} devices and would now have {trainer.world_size}, "
                "which would lose its place in the data; keep their number"
            )
        return ranks[0] | {"buffers": {}} if ranks else {}

    def go_to(self, trainer: Trainer, place: Position, checkpoint: dict[str, Any]) -> None:
        """Before the loaders are made, which may depend on the epoch and on attributes."""
        own, loop = self.own_part(trainer, checkpoint), trainer.fit_loop
        self.attributes.restore(own.get("attributes", {}), trainer.strategy.root_device)
        loop.go_to(place.epoch, place.batches, place.in_all, place.windows, place.loaded_in)
        loop.epoch_loop.fetched_before = place.batches if place.fetched is None else place.fetched
        loop.epoch_loop.owes_validation = place.before_validation
        loop.epoch_loop.batch_progress.is_last_batch = place.before_validation and place.ends_epoch

    def restore(self, trainer: Trainer, place: Position, checkpoint: dict[str, Any]) -> None:
        """After `on_train_start`.

        The start of the stopped epoch is played again, as it may have set up things that no checkpoint has, such as a
        data set's difficulty or another scheduler. What it does to all that a checkpoint does have is then undone.
        """
        module, loop, own = trainer.lightning_module, trainer.fit_loop, self.own_part(trainer, checkpoint)
        device = trainer.strategy.root_device
        if place.batches or place.epoch and "resume" in checkpoint:  # else attributes could not be put back
            schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
            states: list[Any] = [(scheduler, copy.deepcopy(scheduler.state_dict())) for scheduler in schedulers]
            stored = checkpoint.get("callbacks", {})
            states += [(each, stored[each.state_key]) for each in trainer.callbacks if each.state_key in stored]
            groups = [[dict(group) for group in optimizer.param_groups] for optimizer in trainer.optimizers]
            loop.replay_epoch_start(place.epoch - (not place.batches))
            for part, state in states:
                part.load_state_dict(copy.deepcopy(state))
            for optimizer, before in zip(trainer.optimizers, groups, strict=True):
                for group, settings in zip(optimizer.param_groups, before, strict=False):
                    group.update(settings)
            weights = checkpoint.get("current_model_state", checkpoint["state_dict"])  # `WeightAveraging` swaps them
            module.load_state_dict(weights, strict=False)

        self.attributes.restore(own.get("attributes", {}), device)
        for name, parameter in module.named_parameters():
            if "resume" in checkpoint:
                parameter.requires_grad_(name not in checkpoint["resume"]["frozen"])
            if name in own.get("gradients", {}):
                parameter.grad = own["gradients"][name].to(device)
        for name, values in own.get("buffers", {}).items():
            module.get_buffer(name).copy_(values)
        if own.get("syncs_buffers") is False and trainer.world_size > 1:
            vars(trainer.strategy.model)["require_forward_param_sync"] = False
        states = own.get("feeds") or [loader.state_after(place.batches) for loader in loop.resumable_loaders]
        for loader, state in zip(loop.resumable_loaders, states, strict=True):
            loader.restore(state)
        loop.go_on_logging(own.get("logged", []))
        trainer.callback_metrics.update({name: value.to(device) for name, value in own.get("metrics", {}).items()})


def split_anew(place: Position, accumulation: int) -> None:
    """The shipped data may cut its global batch into another number of micro-batches."""
    place.batches = math.ceil(place.batches / place.accumulation) * accumulation
    place.in_all = math.ceil(place.in_all / place.accumulation) * accumulation
    place.accumulation, place.fetched = accumulation, None
