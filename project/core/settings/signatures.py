"""The parameter behind a key, and the class behind a section. `settings` are flat, and need not be complete or valid."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import yaml
from jsonargparse import _typehints, set_dumper, set_loader

# Unlike `inspect`, this follows `**kwargs` to the parameters that they end up in. It has no public name.
from jsonargparse._parameter_resolvers import get_signature_parameters
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LRSchedulerTypeUnion
from torch.optim import Optimizer

from ..errors import InputError
from .old_name import unify
from .sections import TopLevel
from .yaml_text import load_text, to_yaml

EMPTY = inspect.Parameter.empty

# jsonargparse reads every text as YAML, and passes each nested section through YAML when it dumps a config.
PARSER_MODE = "settings"
set_loader(PARSER_MODE, load_text, (yaml.YAMLError,))
set_dumper(PARSER_MODE, to_yaml)
unify()  # before any class of the user's is imported or looked at


def whole_numbers_first(*args: Any, stock: Any = _typehints.sort_subtypes_for_union) -> list[Any]:
    """The order in which jsonargparse tries a union's types. Trying `float` first would turn one batch into all of them,
    and which comes first in `Union[int, float]` depends on what `typing` has cached."""
    kinds = list(stock(*args))
    if int in kinds and float in kinds[: kinds.index(int)]:
        kinds.remove(int)
        kinds.insert(kinds.index(float), int)
    return kinds


_typehints.sort_subtypes_for_union = whole_numbers_first  # type: ignore[assignment]


class Parameter(NamedTuple):
    type: Any
    default: Any = None


@cache
def parameters(constructor: Any) -> dict[str, Parameter]:
    return {
        found.name: Parameter(Any if found.annotation is EMPTY else found.annotation, found.default)
        for found in get_signature_parameters(constructor)
        if found.kind not in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    }


PRECISION = Literal["auto"] | parameters(Trainer)["precision"].type
ROOT = parameters(TopLevel) | {
    "model": Parameter(LightningModule | None),
    "data": Parameter(LightningDataModule | None),
    "optimizer": Parameter(Callable[[Any], Optimizer] | None),
    "lr_scheduler": Parameter(Callable[[Any], LRSchedulerTypeUnion] | None),
    "trainer": Parameter(Trainer),
}


def alternatives(hint: Any) -> list[Any]:
    """The types that a hint allows, beside None."""
    if get_origin(hint) in (Union, UnionType):
        return [each for inner in get_args(hint) for each in alternatives(inner)]
    if get_origin(hint) is Annotated:
        return alternatives(get_args(hint)[0])
    return [] if hint is NoneType else [hint]


def base_classes(hint: Any) -> list[type]:
    """The classes that a section of this type may name subclasses of, also as a factory's result or a list's items."""
    found = []
    for each in alternatives(hint):
        origin = get_origin(each)
        if origin is Callable:
            found += base_classes(get_args(each)[-1]) if get_args(each) else []
        elif origin in (list, Sequence, Iterable):
            found += [base for item in get_args(each) for base in base_classes(item)]
        elif inspect.isclass(each) and not issubclass(each, Mapping):
            found += [each] if each.__module__ not in ("builtins", "typing", "pathlib") else []
    return found


def subclasses(base: type) -> Iterator[type]:
    yield base
    children: list[type] = base.__subclasses__()
    for child in children:
        yield from subclasses(child)


def class_of(settings: Mapping[str, Any], key: str) -> Any:
    """What a section is built by: the class that it names, or else its parameter's own. None if there is none."""
    name, found = settings.get(key), parameter(settings, key) or Parameter(Any)
    bases = base_classes(found.type)
    if isinstance(name, str) and "." in name:
        return pkgutil.resolve_name(name)
    if isinstance(name, str):
        known = (known for base in bases for known in subclasses(base) if known.__name__ == name)
        named = max(known, key=lambda known: known.__module__ == "lightning.pytorch.cli", default=None)
        if named:
            return named
        raise InputError("no imported class has that name; give its whole path, as in package.module.Class")
    defaults = [type(found.default), found.default]
    own = [each for each in defaults if inspect.isclass(each) and any(base in each.__mro__ for base in bases)]
    return next(iter(own + bases), None)


def look_in_working_directory() -> None:
    """A class may come from a file there, however Python was started."""
    if "" not in sys.path:
        sys.path.append("")


def are_one_class(path: str, other: str) -> bool:
    look_in_working_directory()
    with suppress(ImportError, AttributeError, ValueError):  # the parser reports a wrong path
        return pkgutil.resolve_name(path) is pkgutil.resolve_name(other)
    return False


def section_parameters(settings: Mapping[str, Any], key: str) -> dict[str, Parameter] | None:
    """The parameters of a section's class, if that can be found."""
    if not key:
        return ROOT
    look_in_working_directory()
    with suppress(ImportError, AttributeError, ValueError, TypeError):
        constructor = class_of(settings, key)
        if callable(constructor):
            return parameters(constructor) | ({"precision": Parameter(PRECISION)} if key == "trainer" else {})
    return None


def parameter(settings: Mapping[str, Any], key: str) -> Parameter | None:
    section, _, name = key.rpartition(".")
    return (section_parameters(settings, section) or {}).get(name)


def takes_text(settings: Mapping[str, Any], key: str) -> bool:
    found = parameter(settings, key)
    return found is not None and alternatives(found.type) == [str]


def takes_dict(settings: Mapping[str, Any], key: str) -> bool | None:
    """Whether a mapping given to `key` is a plain dict, and no section. None if the key is not known."""
    found = parameter(settings, key)
    if found is None:
        return None
    origins = [get_origin(each) or each for each in alternatives(found.type)]
    return dict in origins or Mapping in origins or not base_classes(found.type) and Callable not in origins


def passed_by_caller(settings: Mapping[str, Any], key: str) -> set[str]:
    """The parameters of a section's class that are no settings: a factory's arguments, or the model's `info`."""
    if key == "model":
        return {info_parameter(settings) or ""}
    hints = alternatives((parameter(settings, key) or Parameter(Any)).type)
    arguments: Any = next((get_args(each)[0] for each in hints if get_origin(each) is Callable and get_args(each)), [])
    return set(list(section_parameters(settings, key) or {})[: len(arguments) if isinstance(arguments, list) else 0])


def first_parameter(constructor: Any) -> inspect.Parameter | None:
    with suppress(TypeError, ValueError):  # not callable, or built in
        return next(iter(inspect.signature(constructor).parameters.values()), None)
    return None


def info_parameter(settings: Mapping[str, Any]) -> str | None:
    """The model's first parameter, if it is the data's description and so is no setting.

    It is called `info`. A subclass of such a model may give it another name, or pass it on in `*args`.
    """
    if section_parameters(settings, "model") is None:  # the parser reports a wrong class path
        return None
    model = class_of(settings, "model")
    first = first_parameter(model)
    if first is None or first.kind > first.VAR_POSITIONAL or f"model.{first.name}" in settings:
        return None
    made = model if isinstance(model, type) else inspect.signature(model).return_annotation
    inherited = any(getattr(first_parameter(base), "name", None) == "info" for base in getattr(made, "__mro__", ()))
    if first.name == "info" or inherited and first.default is first.empty:
        return "info" if first.kind is first.VAR_POSITIONAL else first.name
    return None
