"""A run's own logger is a WandbLogger. One in `trainer.logger` would start a second W&B run, which gets every secret
and is not resumed, so its arguments become the `wandb` section."""

import logging
import pkgutil
from dataclasses import asdict

from lightning.pytorch.loggers import WandbLogger

from .compose import Settings, merge, value_of
from .sections import Wandb

WITHOUT_EFFECT = {"save_dir", "dir", "add_file_policy", "resume", "reinit", "allow_val_change"}


def as_wandb_section(settings: Settings) -> Settings | None:
    """Whole settings without that logger, or None if they have none. What the section sets itself stays."""
    loggers = value_of(settings, "trainer.logger")
    loggers = [
        {"class_path": each} if isinstance(each, str) else each
        for each in (loggers if isinstance(loggers, list) else [loggers])
    ]
    found = [
        each for each in loggers if isinstance(each, dict) and pkgutil.resolve_name(each["class_path"]) is WandbLogger
    ]
    if not found:
        return None
    arguments = found[0].get("init_args", {}) | found[0].get("dict_kwargs", {})
    arguments = {name: value for name, value in arguments.items() if value and name not in WITHOUT_EFFECT}
    if arguments.pop("offline", False):
        arguments["mode"] = "offline"
    defaults = asdict(Wandb())
    ignored = [name for name in arguments if name not in defaults]
    if arguments.get("log_model") == "all":
        arguments["log_model"] = True
        ignored.append("log_model: all (only the best checkpoint is logged)")
    if ignored:
        logging.getLogger(__name__).warning(
            "the run's own logger takes the place of trainer.logger's WandbLogger, without its %s", ", ".join(ignored)
        )
    unset = [name for name, default in defaults.items() if settings[f"wandb.{name}"] == default]
    section = {f"wandb.{name}": arguments[name] for name in unset if name in arguments}
    others = [each for each in loggers if each not in found]
    return merge(settings, {"trainer.logger": None}) | section | {"trainer.logger": others or None}
