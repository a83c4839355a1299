"""Which objects of a fit are watched, and which of them Lightning saves itself."""

from collections import Counter
from functools import partial
from typing import Any

from lightning import Trainer
from torch.optim import Optimizer

from .watch import Watch

# By run folder: the watches of this process's unfinished fits, whose very objects a notebook may pass to `resume`.
UNFINISHED: dict[str, Watch] = {}


def is_torchs(optimizer: Optimizer) -> bool:
    return type(optimizer).__module__.startswith("torch.")


def saved_by_lightning(trainer: Trainer) -> dict[str, Any]:
    found: dict[str, Any] = {"trainer": trainer}
    for prefix, part in trainer.lightning_module.named_modules():
        persistent = {
            name: each for name, each in part._buffers.items() if name not in part._non_persistent_buffers_set
        }
        found |= {f"weight {prefix}.{name}": each for name, each in (part._parameters | persistent).items()}
    for number, each in enumerate(trainer.optimizers):
        found |= {f"optimizer {number} {name}": getattr(each, name, None) for name in ("state", "param_groups")}
        found |= {f"optimizer {number}": each} if is_torchs(each) else {}
    found |= {f"scheduler {number}": each.scheduler for number, each in enumerate(trainer.lr_scheduler_configs)}
    return {name: each for name, each in found.items() if each is not None}


def begin_watch(trainer: Trainer, from_python: bool) -> Watch:
    """Objects that come `from_python` were built before the seed was set, and may outlive the fit."""
    earlier = UNFINISHED.pop(trainer.default_root_dir, None)
    watch = Watch(partial(saved_by_lightning, trainer), trainer.strategy.root_device, earlier)
    watch.add("data", trainer.datamodule)  # type: ignore[attr-defined]
    watch.add("model", trainer.lightning_module, unseeded=from_python)
    watch.add("hparams", trainer.lightning_module.hparams)
    seen: Counter[str] = Counter()
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        name = type(callback).__name__
        watch.add(f"{name}[{seen[name]}]" if seen[name] else name, callback)
        seen[name] += 1
    if from_python:
        UNFINISHED[trainer.default_root_dir] = watch
    return watch


def watch_optimizers(watch: Watch, trainer: Trainer) -> None:
    """Once their state is loaded. Others than torch's may keep a counter or an inner optimizer beside it."""
    for number, optimizer in enumerate(trainer.optimizers):
        if not is_torchs(optimizer):
            watch.add(f"optimizers[{number}]", optimizer)
