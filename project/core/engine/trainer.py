"""Lightning's Trainer, made from the `trainer` section, with the core's callbacks attached."""

import sys
from collections.abc import Sequence
from typing import Any

from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins import Precision

from ..callback import CoreCallback
from ..errors import blamed_on
from ..settings.config import Config
from .callbacks.compilation import Compile
from .callbacks.devices import DeviceFixes
from .callbacks.evaluating import Evaluating
from .callbacks.flops import Flops
from .callbacks.gradients import GradientNorm
from .callbacks.long_validation import LongValidation
from .callbacks.losses import Losses
from .callbacks.record import Record
from .callbacks.steps import Steps
from .callbacks.throughput import Throughput
from .callbacks.time_limit import TimeLimit
from .checkpoint_io import AtomicCheckpointIO
from .checkpoints import Checkpoints
from .cycle import Cycle
from .display import Display
from .flags import check_parts, check_strategy, listed, own_launcher, precision_for
from .hyperparameters import Hyperparameters
from .internals import Trainer
from .quiet import quieten
from .resume.state import ResumeState
from .signals import Signals
from .start import Start


class Unfrozen(CoreCallback):
    """Under DDP, brings the parameters that a callback has unfrozen into the averaging of gradients."""

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.parameters = list(module.parameters())
        self.trainable = [parameter.requires_grad for parameter in self.parameters]

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        now = [parameter.requires_grad for parameter in self.parameters]
        if now != self.trainable:
            self.trainable = now
            trainer.wrap_again()


def core_callbacks(config: Config, start: Start, notes: list[str], progress: bool) -> list[Callback]:
    """The cycle calls the others in its own order. They are callbacks for their hooks and their state."""
    accumulation, saves = config["trainer.accumulate_grad_batches"], config["trainer.enable_checkpointing"] is not False
    steps, flops, gradients, signals = Steps(accumulation), Flops(), GradientNorm(), Signals()
    losses = Losses(steps)
    throughput = Throughput(losses, flops)
    record = Record(config, start, throughput)
    state, long_validation = ResumeState(accumulation, start), LongValidation(signals)
    cycle = Cycle(
        steps=steps,
        losses=losses,
        gradients=gradients,
        throughput=throughput,
        record=record,
        state=state,
        checkpoints=Checkpoints(steps, record, config["checkpoint_every"], saves, config["weights_only"]),
        signals=signals,
        long_validation=long_validation,
        display=Display(steps, record, throughput, notes, progress),
        validate_every=config["validate_every"],
    )
    return [flops, cycle, state, long_validation, gradients, steps, losses, throughput, record]


def make_trainer(
    config: Config, start: Start, extra: Sequence[Callback] = (), notes: list[str] | None = None
) -> Trainer:
    """`extra` are callbacks that no config names, and `notes` lines about the model for the header of a fit."""
    quieten()
    with blamed_on("trainer"):
        flags = vars(config.instantiate("trainer"))
    own, plugins = listed(flags["callbacks"]), listed(flags["plugins"])
    check_parts(own + plugins)
    own_bar = any(isinstance(callback, ProgressBar) for callback in own)
    progress, saves = (flags[name] is not False for name in ("enable_progress_bar", "enable_checkpointing"))
    precision = config["trainer.precision"]
    if any(isinstance(plugin, Precision) and plugin.precision == precision for plugin in plugins):
        precision = None  # Lightning refuses the two together, even where they agree
    precision = precision_for(flags["accelerator"], precision)

    callbacks = [*core_callbacks(config, start, [] if notes is None else notes, progress and not own_bar), *own, *extra]
    callbacks += [DeviceFixes(), Evaluating()] if progress else [DeviceFixes()]
    callbacks += [Compile(config["compile"])] if config["compile"] else []
    sharded = flags["strategy"] == "fsdp"
    if sharded:
        from .sharding.strategy import Gathering, Sharded, check_callbacks

        check_callbacks(callbacks)
        flags["strategy"] = Sharded()
        callbacks.insert(0, Gathering(flags["strategy"]))
    checkpoint_io = AtomicCheckpointIO(Hyperparameters.of(config), start.checkpoint)
    flags |= dict(
        callbacks=callbacks,
        plugins=[*plugins, *own_launcher(plugins, flags["strategy"]), checkpoint_io],
        precision=precision,
        default_root_dir=start.folder.absolute(),
        logger=flags["logger"] or False,
        # These three add a default callback, which the cycle makes unnecessary.
        enable_checkpointing=saves and any(isinstance(callback, Checkpoint) for callback in own),
        enable_progress_bar=progress and own_bar,
        enable_model_summary=bool(flags["enable_model_summary"]),
    )
    if config["validate_every"]:
        flags |= dict(check_val_every_n_epoch=None, val_check_interval=sys.maxsize)
    with blamed_on("trainer"):
        trainer = Trainer(config["seed_everything"], **flags)
    trainer.from_python = bool(config.objects)
    logger = trainer.find(Record).logger
    trainer.loggers = [logger] if flags["fast_dev_run"] else [*trainer.loggers, logger]
    check_strategy(trainer, flags)
    if trainer.has_time_limit:
        trainer.callbacks.append(TimeLimit())
    if trainer.world_size > 1 and not sharded:
        trainer.callbacks.append(Unfrozen())
    return trainer
