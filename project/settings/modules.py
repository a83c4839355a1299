"""What LightningCLI does around a module's constructor, and the one thing that is added: `info`."""

import inspect
import logging
import pkgutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from lightning import LightningModule
from lightning.pytorch.cli import LightningCLI, instantiate_class
from lightning.pytorch.core.mixins.hparams_mixin import _given_hyperparameters_context
from lightning.pytorch.utilities.model_helpers import is_overridden

from project.errors import blamed_on
from project.settings.compose import Settings

__all__: list[str] = []

Section = dict[str, Any]  # `class_path` and `init_args`


def subclasses(base: type) -> Iterator[type]:
    for child in base.__subclasses__():
        yield child
        yield from subclasses(child)


def first_parameter(constructor: Any) -> inspect.Parameter | None:
    with suppress(TypeError, ValueError):  # not callable, or built in
        return next(iter(inspect.signature(constructor).parameters.values()), None)
    return None


def info_parameter(settings: Settings) -> str | None:
    """The model's first parameter, if it is the data's description and so is no setting.

    It is called `info`. A subclass of such a model may give it another name, or pass it on in `*args`.
    """
    name = str(settings.get("model"))
    model = next((known for known in subclasses(LightningModule) if known.__name__ == name), None)
    if "." in name:
        with suppress(ImportError, AttributeError, ValueError):  # the parser reports a wrong class path
            model = pkgutil.resolve_name(name)
    first = first_parameter(model)
    if first is None or first.kind > first.VAR_POSITIONAL or f"model.{first.name}" in settings:
        return None
    made = model if isinstance(model, type) else inspect.signature(model).return_annotation  # type: ignore[arg-type]
    inherited = any(getattr(first_parameter(base), "name", None) == "info" for base in getattr(made, "__mro__", ()))
    if first.name == "info" or inherited and first.default is first.empty:
        return "info" if first.kind is first.VAR_POSITIONAL else first.name
    return None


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
