"""Which settings exist. jsonargparse reads them off the classes' signatures, checks the types and adds the defaults."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser

from ..errors import InputError, at_least, blamed_on
from .compose import Settings, merge, nest
from .defaults import without_damaged_defaults
from .faults import check_own_keys, check_storable, first_fault
from .modules import hyperparameters_of, set_optimizers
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


def resolve(settings: Settings) -> Settings:
    """Check the settings, and return all of them, typed and with their defaults."""
    resolved = merge({}, without_damaged_defaults(dump(settings, parse(settings))))
    del resolved["weights_only"], resolved["verbose"]
    if resolved["seed_everything"] is False:
        logging.getLogger(__name__).warning("seed_everything is false, but an exact resume needs a seed; using 0")
    if isinstance(resolved["seed_everything"], bool):
        resolved["seed_everything"] = 0  # Lightning's own choice for `true`
    if resolved["lr_scheduler"] and not resolved["optimizer"]:
        raise InputError("lr_scheduler would be ignored without `optimizer`; set that too")
    counts = ("validate_every", "checkpoint_every", "trainer.accumulate_grad_batches", "trainer.log_every_n_steps")
    at_least(1, **{key: resolved[key] for key in (*counts, "patience", "trainer.num_nodes")})
    at_least(1, **{key: resolved[key] for key in ("trainer.max_steps", "trainer.max_epochs") if resolved[key] != -1})
    at_least(0, **{key: resolved[key] for key in ("seed_everything", "trainer.gradient_clip_val")})
    return resolved


def class_help(key: str, name: str) -> str:
    """The arguments of a class, as the options of the section `key`."""
    settings = {key: name}
    made = ArgumentParser(usage=f"--{key} {name} [--{key}.ARGUMENT VALUE ...]", add_help=False)
    with blamed_on(key):
        made.add_class_arguments(class_of(settings, key), key, fail_untyped=False, skip=passed_by_caller(settings, key))
    return made.format_help()


def instantiate(settings: Settings, objects: Settings | None = None) -> Namespace:
    """Build `data` and the arguments of `trainer`. `model` is a factory, which takes the data's `info`.

    `objects` come from Python, by key: a constructor's argument, as `model.network`, or all of `model` or `data`.
    """
    objects = objects or {}
    config = parse(settings)
    plain = dump(settings, config)
    for key, value in objects.items():
        if "." in key:
            config[key.replace(".", ".init_args.")] = value

    def build(section: str) -> Any:
        return parser(settings).instantiate(Namespace({section: config[section]}))[section]

    def build_model(info: Any) -> LightningModule:
        if "model" in objects:
            module = objects["model"]
        elif name := info_parameter(settings):
            factory = build("model")
            described = asdict(info) if is_dataclass(info) else info  # type: ignore[arg-type]
            with hyperparameters_of(plain["model"], **{name: described}):
                module = factory(info)
        else:
            with hyperparameters_of(plain["model"]):
                module = build("model")
        if plain["optimizer"]:
            set_optimizers(module, build("optimizer"), build("lr_scheduler"))
        return module

    data = objects.get("data")
    if data is None and plain["data"]:
        with blamed_on("data"), hyperparameters_of(plain["data"]):
            data = build("data")
    with blamed_on("trainer"):
        trainer = build("trainer")
    return Namespace(model=build_model if plain["model"] or "model" in objects else None, data=data, trainer=trainer)
