"""What LightningCLI does around a module's constructor."""

import logging
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from lightning import LightningModule
from lightning.pytorch.cli import LightningCLI, instantiate_class
from lightning.pytorch.core.mixins.hparams_mixin import _given_hyperparameters_context
from lightning.pytorch.utilities.model_helpers import is_overridden

from ..errors import blamed_on

Section = dict[str, Any]  # `class_path` and `init_args`


def hyperparameters_of(section: Section | str, **more: Any) -> AbstractContextManager[None]:
    """Within this, `save_hyperparameters()` keeps the config's plain values, in place of the objects made from them.

    Only LightningCLI has a public way to that, so this uses the private function behind it.
    """
    section = {"class_path": section} if isinstance(section, str) else section
    values = {"_class_path": section["class_path"], **section.get("init_args", {}), **section.get("dict_kwargs", {})}
    return _given_hyperparameters_context(values | more, "lightning.pytorch.cli.instantiate_module")


def configure_optimizers(module: LightningModule, optimizer: Section, lr_scheduler: Section | None) -> Any:
    with blamed_on("optimizer"):
        made = instantiate_class(module.parameters(), optimizer)
    with blamed_on("lr_scheduler"):
        scheduler = instantiate_class(made, lr_scheduler) if lr_scheduler else None
    return LightningCLI.configure_optimizers(module, made, scheduler)


def set_optimizers(module: LightningModule, optimizer: Section, lr_scheduler: Section | None) -> None:
    """Let the config's `optimizer` and `lr_scheduler` take the place of the module's own."""
    if is_overridden("configure_optimizers", module):
        logging.getLogger(__name__).warning("`optimizer` replaces %s.configure_optimizers", type(module).__name__)
    # Unlike a bound method, a partial survives the pickling of `ddp_spawn`.
    module.configure_optimizers = partial(configure_optimizers, module, optimizer, lr_scheduler)  # type: ignore[method-assign]
    if any(True for _ in module.parameters()):
        module.configure_optimizers()  # a wrong argument fails now, before there is a run folder
