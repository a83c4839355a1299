"""Which settings exist. jsonargparse reads them off the classes' signatures, checks the types and adds the defaults."""

import logging
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, is_dataclass
from functools import cache
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentError, Namespace
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser

from project.errors import InputError, at_least, blamed_on, suggestion
from project.settings.compose import Settings, flatten, nest
from project.settings.modules import hyperparameters_of, info_parameter, set_optimizers
from project.settings.sections import Wandb

__all__: list[str] = []


@dataclass
class TopLevel:
    """The keys that name no class."""

    seed_everything: bool | int = 0
    run_dir: str | None = None
    init_from: str | None = None
    ckpt_path: str | None = None
    validate_every: int | None = None
    checkpoint_every: int | None = None
    monitor: str | None = None
    monitor_mode: Literal["min", "max"] | None = None
    patience: int | None = None
    compile: bool | Literal["reduce-overhead", "max-autotune"] = False
    matmul_precision: Literal["highest", "high", "medium"] = "highest"
    wandb: Wandb = field(default_factory=Wandb)


@dataclass
class ModelFromInfo:
    """To jsonargparse, a callable's arguments are the constructor's first ones, and no settings."""

    model: Callable[[Any], LightningModule] | None = None


@cache
def make_parser(takes_info: bool) -> LightningArgumentParser:
    made = LightningArgumentParser(exit_on_error=False)
    if takes_info:
        made.add_class_arguments(ModelFromInfo, as_group=False, instantiate=False, fail_untyped=False)
    else:
        made.add_lightning_class_args(LightningModule, "model", subclass_mode=True, required=False)
    made.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True, required=False)
    made.add_optimizer_args()
    made.add_lr_scheduler_args()
    made.add_class_arguments(TopLevel, as_group=False, instantiate=False)
    made.add_lightning_class_args(Trainer, "trainer")
    made.set_defaults({"trainer.devices": 1, "trainer.log_every_n_steps": 50, "trainer.num_sanity_val_steps": 0})
    return made


def parser(settings: Settings) -> LightningArgumentParser:
    if "" not in sys.path:
        sys.path.append("")  # a class may come from a file in the working directory, however Python was started
    return make_parser(info_parameter(settings) is not None)


def parse(settings: Settings) -> Namespace:
    try:
        return parser(settings).parse_object(nest(settings))
    except ArgumentError as error:
        raise diagnose(settings, error) from None


def dump(settings: Settings, config: Namespace) -> dict[str, Any]:
    return yaml.safe_load(parser(settings).dump(config, skip_unset=False, skip_validation=True))


def resolve(settings: Settings) -> Settings:
    """Check the settings, and return all of them, typed and with their defaults."""
    resolved = flatten(dump(settings, parse(settings)))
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


def diagnose(settings: Settings, error: ArgumentError) -> InputError:
    """Name the setting at fault, which jsonargparse's nested report buries: add them one by one until one fails."""
    good: Settings = {}
    known = flatten(dump({}, parser({}).get_defaults()))
    for key, value in sorted(settings.items(), key=lambda item: item[0].count(".")):
        try:
            known = flatten(dump(settings, parser(settings).parse_object(nest(good | {key: value}))))
        except ArgumentError as failure:
            if "required" not in str(failure):  # a required argument may be among those still to come
                return explain(key, value, known, str(failure))
        good[key] = value
    return InputError(f"the config is incomplete: {reasons(str(error))}")


def explain(key: str, value: Any, known: Settings, report: str) -> InputError:
    if key in known and known[key] is not None or not re.search(r"not accept|not expected|[Uu]nexpected", report):
        return InputError(f"{key} cannot be {value!r}: {reasons(report)}")
    leaf = key.rpartition(".")[2]
    section = [other for other in known if other.rpartition(".")[0] == key.rpartition(".")[0]]
    near = suggestion(leaf, [other.rpartition(".")[2] for other in section], cutoff=0.7).replace(
        "mean ", "mean " + key[: -len(leaf)]
    )
    elsewhere = [other for other in known if other.endswith(f".{leaf}")]
    return InputError(f"unknown key {key}{near or suggestion(key, elsewhere or known, cutoff=0)}")


def reasons(report: str) -> str:
    """The innermost complaints of a jsonargparse report, in one line."""
    report = re.sub(r"<class '([\w.]+)'>|typing\.(?:Literal)?", lambda match: match[1] or "", report)
    expected = re.findall(r"Expected (?:an? )?(.+?)(?:\. Got value.*)?$", report, flags=re.MULTILINE)
    if other := re.search(
        r"(No module named|module '|Import path|Expected a dot|[Oo]ption '[^']*' is required|the following).*", report
    ):
        return other[0].partition(". Got value")[0]
    kinds = [kind for kind in dict.fromkeys(expected) if kind != "NoneType"]
    return f"expected {' or '.join(kinds)}" if kinds else " ".join(report.split())[:300]
