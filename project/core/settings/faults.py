"""Which setting the parser refused, and why. Its own report buries that under each type that it tried."""

import copy
import inspect
import re
import reprlib
from collections.abc import Iterator
from difflib import get_close_matches
from types import NoneType
from typing import Any, get_args

from jsonargparse import ArgumentError, ArgumentParser
from lightning import Callback
from lightning.pytorch.loggers import Logger
from torch import Tensor
from torch.nn import Module

from ..errors import InputError, suggestion
from .compose import Settings, flatten, sections_of, under, value_of
from .signatures import (
    EMPTY,
    PARSER_MODE,
    alternatives,
    base_classes,
    class_of,
    parameter,
    passed_by_caller,
    section_parameters,
    takes_dict,
)


def first_fault(settings: Settings) -> str | None:
    return next(faults({key.removesuffix("+"): value for key, value in settings.items()}), None)


def check_storable(settings: Settings) -> None:
    """Refuse a module, a callback or the like from Python, of which the parser would store only the `repr`."""

    def objects(value: Any) -> Iterator[Any]:
        if isinstance(value, list | tuple | set | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from objects(item)
        elif "<" in getattr(value, "__qualname__", "") or isinstance(value, Module | Tensor | Callback | Logger):
            yield value

    for key, value in settings.items():
        for found in objects(value):
            fix = "give a class's path and its arguments, or a function's path"
            raise InputError(f"{key} cannot be a {type(found).__name__} object, which no config can hold; {fix}")


def check_own_keys(settings: Settings) -> None:
    """Refuse what the parser lets pass in the keys that the machinery itself reads."""
    for key, value in settings.items():
        if key in ("trainer", "wandb"):
            raise InputError(f"{key} cannot be {reprlib.repr(value)}: it is a section of keys; see --print_config")
        if value is None and key.rpartition(".")[0] in ("", "trainer", "wandb"):
            found = parameter(settings, key)
            if found and found.default is not None and NoneType not in get_args(found.type):
                raise InputError(f"{key} cannot be empty; give it a value, or leave it out for {found.default}")


def faults(settings: Settings, section: str = "") -> Iterator[str]:
    """The faults in a section's arguments."""
    known = section_parameters(settings, section)
    if known is None:
        return
    prefix = f"{section}." if section else ""
    given = dict.fromkeys(key.partition(".")[0] for key in (under(settings, section) if section else settings))
    for name in given:
        if name in known:
            yield from value_faults(settings, prefix + name, known[name].type)
        elif name != "dict_kwargs":
            yield unknown(settings, section, name)
    needless = passed_by_caller(settings, section) | set(given)
    for name in (name for name, found in known.items() if found.default is EMPTY and name not in needless):
        yield f"the config is incomplete: {prefix}{name} is required"


def value_faults(settings: Settings, key: str, hint: Any) -> Iterator[str]:
    value = value_of(settings, key)
    if value is None and not under(settings, key) or accepts(hint, value):
        return
    # Of `float | Tensor`, the class is meant only by a path or with arguments.
    plain_too = any(each in (bool, int, float, str) for each in alternatives(hint))
    no_class = isinstance(value, str) and plain_too and not re.fullmatch(r"([^\W\d]\w*\.)+\w+", value)
    if takes_dict(settings, key) or no_class or not isinstance(value, str | list | dict):
        expected = " or ".join(
            re.sub(r"[\w.]+\.(?=[A-Za-z])|<class '|'>|Literal", "", str(each)) for each in alternatives(hint)
        )
        quotes = "; put it in quotes" if str in alternatives(hint) and isinstance(value, int | float) else ""
        yield f"{key} cannot be {reprlib.repr(value)}: expected {expected}{quotes}"
    elif isinstance(value, list):
        for item in value:
            inner = {key + name.removeprefix("item"): each for name, each in flatten({"item": item}).items()}
            yield from value_faults(settings | {key: None} | inner, key, hint)
    else:
        yield from class_faults(settings, key, hint)
        yield from faults(settings, key)


def class_faults(settings: Settings, key: str, hint: Any) -> Iterator[str]:
    bases = base_classes(hint)
    try:
        found = class_of(settings, key)
    except (ImportError, AttributeError, ValueError) as error:
        yield f"{key} cannot be {settings[key]!r}: {error}"
        return
    if settings.get(key) is not None and not callable(found):
        yield f"{key} cannot be {settings[key]!r}: that is no class or function"
    elif settings.get(key) is None and key in ("model", "data", "optimizer", "lr_scheduler"):
        yield f"the config has no class for `{key}`; give a recipe first, or add --{key} package.module.Class"
    elif bases and inspect.isclass(found) and not any(base in found.__mro__ for base in bases):
        yield f"{key} cannot be {settings[key]!r}: expected a subclass of {' or '.join(base.__name__ for base in bases)}"


def accepts(hint: Any, value: Any) -> bool:
    alone = ArgumentParser(exit_on_error=False, parser_mode=PARSER_MODE)
    try:
        alone.add_argument("--value", type=hint)
    except ValueError:  # the parser lets anything pass for a type that it does not know
        return True
    try:
        alone.parse_object({"value": copy.deepcopy(value)})
    except ArgumentError:
        return False
    return True


def unknown(settings: Settings, section: str, name: str) -> str:
    """Offer a near name in the same section, or else the same name in another."""
    prefix = f"{section}." if section else ""
    rest = next((f".{key}" for key in under(settings, prefix + name)), "")
    beside = (section_parameters(settings, section) or {}).keys() - passed_by_caller(settings, section)
    near = get_close_matches(name, beside, n=1, cutoff=0.7)
    sections = {"", "trainer", "wandb", *(outer for key in settings for outer in [*sections_of(key), key])}
    known = sorted(
        f"{outer}.{leaf}".lstrip(".") for outer in sections for leaf in section_parameters(settings, outer) or {}
    )
    elsewhere = [key for key in known if key.endswith(f".{name}")]
    choices = [prefix + near[0] + rest] if near else elsewhere or known
    return f"unknown key {prefix}{name}{rest}{suggestion(prefix + name + rest, choices, cutoff=0)}"
