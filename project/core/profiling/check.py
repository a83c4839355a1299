"""Proves, for the user's own code, that a resume is exact and that every parameter is trained."""

import zlib
from collections.abc import Iterator
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import DeviceStatsMonitor, ThroughputMonitor
from torch import Tensor, nn

from ..batch import tensors_in
from ..callback import CoreCallback
from ..engine import fitting
from ..engine.cycle import Cycle
from ..engine.flags import ONE_DEVICE
from ..engine.internals import Trainer
from ..engine.throwaway import fresh, throwaway
from ..errors import Interrupted, NotExact
from ..runs.folder import RunFolder
from ..settings.compose import Settings, flatten
from ..settings.config import Config, resolve

STEPS, EPOCHS = 6, 2  # the first is for each epoch
SAVE = (
    "look for a global variable, a file or a hook on a layer, and save it in `on_save_checkpoint` "
    "and `on_load_checkpoint`, or in the data module's `state_dict`"
)
CAUSES = {
    "batch": "the data has state that no checkpoint holds",
    "loss": "the model has state that no checkpoint holds",
    "tensor": "an optimizer, a scheduler, a callback or the model has state that no checkpoint holds",
    "logged": "what is logged depends on state that no checkpoint holds",
}
UNSEEDED = (
    "something is random beyond the seed, or outlives a run, as a generator without a seed or a global variable does. "
    "Draw from torch, numpy.random or random; log a duration under `speed/`; on a GPU, set trainer.deterministic"
)

Event = tuple[int, str, str]  # the step, the kind of thing, and its name


def digest(value: Any) -> int:
    parts = [tensor.detach().to_dense().cpu().reshape(-1).contiguous() for tensor in tensors_in(value)]
    return hash(tuple(zlib.crc32(part.view(torch.uint8).numpy().data) for part in parts if part.numel()))


class Trace(CoreCallback):
    """A digest of each batch, loss and tensor, in order. It stops the run after step `stop`, counted from 1."""

    def __init__(self, stop: int = 0) -> None:
        self.stop, self.step, self.batches = stop, 1, 0
        self.events: dict[Event, Any] = {}
        self.edges: list[int] = []
        self.refusal = ""  # why `resume` would not go on
        self.nonzero: dict[str, bool] = {}  # for each parameter that had a gradient

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        """These log the clock and the machine's load, which no two runs share."""
        monitors = DeviceStatsMonitor | ThroughputMonitor
        trainer.callbacks = [callback for callback in trainer.callbacks if not isinstance(callback, monitors)]

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        if not self.events:
            self.first = {
                name: digest(each) for name, each in module.named_parameters() if not nn.parameter.is_lazy(each)
            }
        self.events[self.step, "batch", f"batch {batch_idx} of epoch {trainer.current_epoch}"] = digest(batch)

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        self.events.setdefault((self.step, "loss", "the loss"), []).append(digest(loss))

    def on_after_backward(self, trainer: Trainer, module: LightningModule) -> None:
        for name, parameter in module.named_parameters():
            if parameter.grad is not None and not self.nonzero.get(name):
                self.nonzero[name] = bool(parameter.grad.to_dense().any())

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        cycle = trainer.find(Cycle)
        for name, tensor in module.state_dict().items():
            self.events[self.step, "tensor", name] = digest(tensor)
        for name, value in cycle.record.latest.items():
            if not name.startswith("speed/"):
                self.events[self.step, "logged", f"the logged {name}"] = value
        if cycle.steps.ends_epoch:
            self.edges.append(self.step)
        if self.step == self.stop:
            cycle.request_stop()
        self.step += 1

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.idle = list(self.never_updated(trainer, module))

    def never_updated(self, trainer: Trainer, module: LightningModule) -> Iterator[tuple[str, str]]:
        rates = {
            p: group.get("lr") for each in trainer.optimizers for group in each.param_groups for p in group["params"]
        }
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad or self.first.get(name) != digest(parameter):
                continue
            if parameter not in rates:
                yield name, "no optimizer has it; add it in `configure_optimizers`, or freeze it"
            elif name not in self.nonzero:
                yield name, "the loss does not depend on it; use it, remove it, or freeze it"
            elif not self.nonzero[name]:
                yield name, "its gradient is always zero; look for a product with zero"
            elif rates[parameter] == 0:
                yield name, "its learning rate is zero"


def short(config: Config) -> Settings:
    """A few short epochs, with every step logged and every epoch validated."""
    batches = STEPS * config["trainer.accumulate_grad_batches"]
    if isinstance(config["trainer.limit_train_batches"], int):
        batches = min(batches, config["trainer.limit_train_batches"])
    flags = {
        "max_steps": -1,
        "max_epochs": EPOCHS,
        "limit_train_batches": batches,
        "limit_val_batches": 0 if config["trainer.limit_val_batches"] == 0 else 2,
        "check_val_every_n_epoch": 1,
        "log_every_n_steps": 1,
        "fast_dev_run": False,
        **dict.fromkeys(["min_steps", "min_epochs", "max_time", "val_check_interval", "enable_checkpointing"]),
    }
    others = {"validate_every": None, "patience": None, "ckpt_path": None, "compile": False}
    return ONE_DEVICE | others | {f"trainer.{name}": value for name, value in flags.items()}


def traced(config: Config, stop: int = 0) -> Trace:
    trace = Trace(stop)
    with throwaway(config, short(config)) as settings:
        try:
            fitting.fit(settings, "check", fresh(config.objects), [trace])
        except Interrupted:
            if trace.step != stop + 1:
                raise  # by the user
            run = RunFolder(settings["run_dir"])
            try:
                fitting.resume(run, flatten(run.config), fresh(config.objects), [trace])
            except NotExact as refusal:
                trace.refusal = str(refusal).partition("\n")[0]
    return trace


def first_difference(one: Trace, other: Trace) -> Event | None:
    events = sorted([*one.events, *other.events], key=lambda event: event[0])
    return next((event for event in events if one.events.get(event) != other.events.get(event)), None)


def check(settings: Settings, objects: Settings | None = None) -> Iterator[tuple[bool, str]]:
    """Each finding, and whether it is good."""
    config = resolve(settings, objects)
    whole = traced(config)
    steps, edge = whole.step - 1, min(whole.edges, default=0)
    inside = [step for step in range(1, steps) if step not in whole.edges]
    stops = {"inside an epoch": inside[len(inside) * 2 // 3] if inside else 0, "at an epoch's end": edge}
    for where, stop in stops.items():
        if not 0 < stop < steps:
            continue
        resumed = traced(config, stop)
        if resumed.refusal:
            yield False, f"stopped {where}, after step {stop}, and `resume` refuses:\n{resumed.refusal}"
            break
        difference = first_difference(whole, resumed)
        if not difference:
            yield True, f"stopped {where}, after step {stop} of {steps}, and resumed: the same, bit for bit"
            continue
        unbroken = first_difference(whole, traced(config))
        if unbroken:
            yield False, f"two unbroken runs differ, first in {unbroken[2]}, at step {unbroken[0]}\nlikely: {UNSEEDED}"
        else:
            step, kind, name = difference
            finding = f"stopped {where}, after step {stop}, and resumed: {name} differs first, at step {step}"
            yield False, f"{finding}\nlikely: {CAUSES[kind]}; {SAVE}"
        break
    for reason in dict.fromkeys(reason for _, reason in whole.idle):
        names = [name for name, why in whole.idle if why == reason]
        more = f" and {len(names) - 6} more" if len(names) > 6 else ""
        yield False, f"never updated in {steps} steps: {', '.join(names[:6])}{more}\n{reason}"
    if not whole.idle:
        yield True, "every trainable parameter is updated"


def report(settings: Settings, objects: Settings | None = None) -> bool:
    """Print the findings, and return whether all are good."""
    well = True
    for good, finding in check(settings, objects):
        print("ok     " if good else "FAULT  ", finding.replace("\n", "\n       "), sep="", flush=True)
        well &= good
    return well
