"""Which objects of a fit are watched, and which of them Lightning saves itself."""

from collections import Counter
from functools import partial
from typing import Any

from lightning import Trainer

from .watch import Watch

# By run folder: the watches of this process's unfinished fits, whose very objects a notebook may pass to `resume`.
UNFINISHED: dict[str, Watch] = {}


def saved_by_lightning(trainer: Trainer) -> dict[str, Any]:
    found: dict[str, Any] = {"trainer": trainer}
    for prefix, part in trainer.lightning_module.named_modules():
        persistent = {
            name: each for name, each in part._buffers.items() if name not in part._non_persistent_buffers_set
        }
        found |= {f"weight {prefix}.{name}": each for name, each in (part._parameters | persistent).items()}
    found |= {f"optimizer {number}": each for number, each in enumerate(trainer.optimizers)}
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
