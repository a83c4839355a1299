"""Defaults that YAML cannot hold, such as a tensor or a lambda. They stay out of a config, so the signature's own hold."""

import pkgutil
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

from jsonargparse import ArgumentParser

from .signatures import EMPTY, PARSER_MODE, parameters
from .yaml_text import from_yaml


@cache
def damaged_defaults(constructor: Any) -> dict[str, Any]:
    """The defaults that would not read back the same, as they are written."""
    known, damaged = parameters(constructor), {}
    for name, found in known.items():
        if found.default is EMPTY or isinstance(found.default, bool | int | float | str | None):
            continue
        alone = ArgumentParser(exit_on_error=False, parser_mode=PARSER_MODE)
        add = alone.add_class_arguments if isinstance(constructor, type) else alone.add_function_arguments
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # also where the two cannot be compared
            others: set[Any] = known.keys() - {name}
            add(constructor, skip=others, fail_untyped=False)
            default = alone.parse_object({})
            written = alone.dump(default, skip_validation=True)
            damaged[name] = from_yaml(written)[name]
            if alone.parse_string(written) == default:
                del damaged[name]
    return damaged


def without_damaged_defaults(tree: Any) -> Any:
    if isinstance(tree, list):
        return [without_damaged_defaults(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    with suppress(KeyError, ImportError, AttributeError, ValueError, TypeError):  # a dict that is no class's section
        damaged = damaged_defaults(pkgutil.resolve_name(tree["class_path"])).items()
        tree = tree | {
            "init_args": {name: value for name, value in tree["init_args"].items() if (name, value) not in damaged}
        }
    return {name: without_damaged_defaults(value) for name, value in tree.items()}
