"""Which settings exist. jsonargparse reads them off the classes' signatures, checks the types and adds the defaults."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser

from ..errors import InputError, blamed_on
from .compose import Settings, nest
from .faults import check_own_keys, check_storable, first_fault
from .sections import TopLevel
from .signatures import PARSER_MODE, PRECISION, class_of, info_parameter, passed_by_caller
from .yaml_text import from_yaml


@dataclass
class ModelFromInfo:
    """To jsonargparse, a callable's arguments are the constructor's first ones, and no settings.

    With `| None`, each parse would take three times as long.
    """

    model: Callable[[Any], LightningModule]


@cache
def make_parser(takes_info: bool) -> LightningArgumentParser:
    made = LightningArgumentParser(exit_on_error=False, parser_mode=PARSER_MODE)
    if takes_info:
        made.add_class_arguments(ModelFromInfo, as_group=False, instantiate=False, fail_untyped=False, sub_configs=True)
    else:
        made.add_lightning_class_args(LightningModule, "model", subclass_mode=True, required=False)
    made.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True, required=False)
    made.add_optimizer_args()
    made.add_lr_scheduler_args()
    made.add_class_arguments(TopLevel, as_group=False, instantiate=False)
    made.add_class_arguments(
        Trainer, "trainer", skip={"precision"}, instantiate=False, fail_untyped=False, sub_configs=True
    )
    made.add_argument("--trainer.precision", type=PRECISION)
    made.set_defaults({"trainer.devices": 1, "trainer.log_every_n_steps": 50, "trainer.num_sanity_val_steps": 0})
    return made


def parser(settings: Settings) -> LightningArgumentParser:
    return make_parser(info_parameter(settings) is not None)


def parse(settings: Settings) -> Namespace:
    check_storable(settings)
    check_own_keys(settings)
    try:
        return parser(settings).parse_object(nest(settings))
    except ArgumentError as error:
        report = " ".join(str(error).split())[:400]
        raise InputError(first_fault(settings) or f"the config is not valid: {report}") from None


def dump(settings: Settings, config: Namespace) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # of the defaults that `resolve` leaves out
        written = from_yaml(parser(settings).dump(config, skip_unset=False, skip_validation=True))
    return with_text_kept(written, config)


def with_text_kept(written: Any, parsed: Any) -> Any:
    """jsonargparse garbles text that was given for a parameter which takes a callable or text."""
    fields = vars(parsed) if isinstance(parsed, Namespace) else parsed
    if isinstance(written, dict) and isinstance(fields, dict):
        return {name: with_text_kept(value, fields.get(name)) for name, value in written.items()}
    if isinstance(written, list) and isinstance(parsed, list):
        return list(map(with_text_kept, written, parsed))
    return parsed if type(parsed) is str and isinstance(written, str) else written


def class_help(key: str, name: str) -> str:
    """The arguments of a class, as the options of the section `key`."""
    settings = {key: name}
    made = ArgumentParser(usage=f"--{key} {name} [--{key}.ARGUMENT VALUE ...]", add_help=False)
    with blamed_on(key):
        made.add_class_arguments(class_of(settings, key), key, fail_untyped=False, skip=passed_by_caller(settings, key))
    return made.format_help()
