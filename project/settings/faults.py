"""Which setting the parser refused, and why. Its own report buries that under each type that it tried."""

import copy
import inspect
import re
import reprlib
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from project.errors import suggestion
from project.settings.compose import Settings, flatten, sections_of, under, value_of
from project.settings.signatures import (
    EMPTY,
    alternatives,
    base_classes,
    class_of,
    passed_by_caller,
    section_parameters,
    takes_dict,
)

__all__: list[str] = []


def first_fault(settings: Settings) -> str | None:
    return next(faults({key.removesuffix("+"): value for key, value in settings.items()}), None)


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
    if takes_dict(settings, key) or not isinstance(value, str | list | dict):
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
    if settings.get(key) is None and key in ("model", "data", "optimizer", "lr_scheduler"):
        yield f"the config has no class for `{key}`; give a recipe first, or add --{key} package.module.Class"
    elif bases and inspect.isclass(found) and not any(base in found.__mro__ for base in bases):
        yield f"{key} cannot be {settings[key]!r}: expected a subclass of {' or '.join(base.__name__ for base in bases)}"


def accepts(hint: Any, value: Any) -> bool:
    alone = ArgumentParser(exit_on_error=False)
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
    near = get_close_matches(name, section_parameters(settings, section) or {}, n=1, cutoff=0.7)
    sections = {"", "trainer", "wandb", *(outer for key in settings for outer in [*sections_of(key), key])}
    known = sorted(
        f"{outer}.{leaf}".lstrip(".") for outer in sections for leaf in section_parameters(settings, outer) or {}
    )
    elsewhere = [key for key in known if key.endswith(f".{name}")]
    choices = [prefix + near[0] + rest] if near else elsewhere or known
    return f"unknown key {prefix}{name}{rest}{suggestion(prefix + name + rest, choices, cutoff=0)}"
