"""Which settings exist. jsonargparse reads them off the classes' signatures, checks the types and adds the defaults."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace
from lightning import Trainer

from project.batch import DataInfo
from project.data.base import DataModule
from project.errors import InputError, at_least, blamed_on, suggestion
from project.settings.compose import Settings, flatten, nest
from project.settings.sections import Wandb
from project.tasks.base import Task

__all__: list[str] = []


@dataclass
class TopLevel:
    """The keys beside `trainer`."""

    model: Callable[[DataInfo], Task] | None = None
    data: DataModule | None = None
    seed_everything: int = 0
    run_dir: str | None = None
    validate_every: int | None = None
    checkpoint_every: int | None = None
    compile: bool | Literal["reduce-overhead", "max-autotune"] = False
    matmul_precision: Literal["highest", "high", "medium"] = "highest"
    wandb: Wandb = field(default_factory=Wandb)


@cache
def parser() -> ArgumentParser:
    made = ArgumentParser(exit_on_error=False)
    made.add_class_arguments(TopLevel, as_group=False, instantiate=False, fail_untyped=False)
    made.add_class_arguments(Trainer, "trainer", instantiate=False, fail_untyped=False)
    defaults = dict(devices=1, log_every_n_steps=50, num_sanity_val_steps=0, use_distributed_sampler=False)
    made.set_defaults({f"trainer.{key}": value for key, value in defaults.items()})
    return made


def parse(settings: Settings) -> Namespace:
    try:
        return parser().parse_object(nest(settings))
    except ArgumentError as error:
        raise diagnose(settings, error) from None


def dump(config: Namespace) -> dict[str, Any]:
    return yaml.safe_load(parser().dump(config, skip_unset=False))


def resolve(settings: Settings) -> Settings:
    """Check the settings, and return all of them, typed and with their defaults."""
    resolved = flatten(dump(parse(settings)))
    for section in ("model", "data"):
        if resolved[section] is None:
            raise InputError(f"the config has no `{section}` section; give a recipe first, and overlays after it")
    counts = ("validate_every", "checkpoint_every", "trainer.accumulate_grad_batches", "trainer.log_every_n_steps")
    at_least(1, **{key: resolved[key] for key in (*counts, "trainer.num_nodes")})
    at_least(1, **{key: resolved[key] for key in ("trainer.max_steps", "trainer.max_epochs") if resolved[key] != -1})
    at_least(0, **{key: resolved[key] for key in ("seed_everything", "trainer.gradient_clip_val")})
    return resolved


def instantiate(settings: Settings, objects: Settings | None = None) -> Namespace:
    """Build what the settings name; `model` comes as a factory. `objects` go straight to constructors, by key."""
    config = parse(settings)
    for key, value in (objects or {}).items():
        config[key.replace(".", ".init_args.")] = value
    with blamed_on("config"):
        return parser().instantiate(config)


def diagnose(settings: Settings, error: ArgumentError) -> InputError:
    """Name the setting at fault, which jsonargparse's nested report buries: add them one by one until one fails."""
    good: Settings = {}
    known = flatten(dump(parser().get_defaults()))
    for key, value in sorted(settings.items(), key=lambda item: item[0].count(".")):
        try:
            known = flatten(dump(parser().parse_object(nest(good | {key: value}))))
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
