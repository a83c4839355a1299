"""Lightning's Trainer, made from the `trainer` section, with the plumbing attached."""

import sys
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins import Precision

from ..callback import CoreCallback
from ..errors import blamed_on
from .callbacks.compilation import Compile
from .callbacks.evaluating import Evaluating
from .callbacks.losses import Losses
from .callbacks.record import Record
from .callbacks.steps import Steps
from .callbacks.throughput import Throughput
from .checkpoint_io import AtomicCheckpointIO
from .cycle import Cycle
from .flags import check_parts, check_strategy, listed, precision_for
from .internals import Trainer
from .quiet import quieten


class Unfrozen(CoreCallback):
    """Under DDP, brings the parameters that a callback has unfrozen into the averaging of gradients."""

    def on_fit_start(self, trainer: Any, module: LightningModule) -> None:
        self.parameters = list(module.parameters())
        self.trainable = [parameter.requires_grad for parameter in self.parameters]

    def on_train_batch_start(self, trainer: Any, module: LightningModule, *_: Any) -> None:
        now = [parameter.requires_grad for parameter in self.parameters]
        if now != self.trainable:
            self.trainable = now
            trainer.wrap_again()


def make_trainer(
    flags: dict[str, Any], config: dict[str, Any], folder: Path, resumed: bool, extra: tuple[Callback, ...] = ()
) -> tuple[Trainer, Cycle]:
    """`flags` is the instantiated `trainer` section, and `config` the whole config as the run will store it."""
    quieten()
    own, plugins = listed(flags["callbacks"]), listed(flags["plugins"])
    check_parts(own + plugins)
    own_bar = any(isinstance(callback, ProgressBar) for callback in own)
    own_precision = any(isinstance(plugin, Precision) for plugin in plugins)

    steps = Steps(flags["accumulate_grad_batches"])
    losses = Losses(steps)
    throughput = Throughput(losses)
    record = Record(folder, config, resumed, throughput)
    progress, saves = (flags[name] is not False for name in ("enable_progress_bar", "enable_checkpointing"))
    cycle = Cycle(record, config, progress and not own_bar, saves)
    # Apart from the cycle, which calls them in its own order, these are callbacks only for their hooks and state.
    callbacks = [throughput.flops, cycle, cycle.gradients, steps, losses, throughput, record, *own, *extra]
    callbacks += [Evaluating()] if progress else []
    callbacks += [Compile(config["compile"])] if config["compile"] else []
    plumbing = dict(
        callbacks=callbacks,
        plugins=[*plugins, AtomicCheckpointIO()],
        precision=flags["precision"] if own_precision else precision_for(flags["accelerator"], flags["precision"]),
        default_root_dir=record.path,
        logger=flags["logger"] or False,
        # These three add a default callback, which the cycle makes unnecessary.
        enable_checkpointing=saves and any(isinstance(callback, Checkpoint) for callback in own),
        enable_progress_bar=progress and own_bar,
        enable_model_summary=bool(flags["enable_model_summary"]),
    )
    if config["validate_every"]:
        plumbing |= dict(check_val_every_n_epoch=None, val_check_interval=sys.maxsize)
    with blamed_on("trainer"):
        trainer = Trainer(config["seed_everything"], **flags | plumbing)
    trainer.loggers = [*trainer.loggers, record.logger] if not flags["fast_dev_run"] else [record.logger]
    check_strategy(trainer, flags)
    if trainer.world_size > 1:
        trainer.callbacks.append(Unfrozen())
    return trainer, cycle
