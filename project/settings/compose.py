"""Recipes, overlays and overrides, merged into one flat dict of settings. Imports no torch.

In the flat form a key has no `init_args`, and a section's own value is its class:
`{"model.optimizer": "torch.optim.SGD", "model.optimizer.lr": 0.1}`. The command line uses the same keys.
"""

import copy
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from project.errors import InputError, suggestion

__all__: list[str] = []

Settings = dict[str, Any]
Source = str | os.PathLike[str]

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the checkout's other files inside the package.
ROOT = PACKAGE / "_template" if (PACKAGE / "_template").is_dir() else PACKAGE.parent


class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """YAML in which `1e-3` is a number, and a key given twice is a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), None)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), Loader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        advice = "check the indentation (spaces, no tabs), quotes and brackets"
        raise InputError(f"{path}, line {line}: {error.problem}{begun}; {advice}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not Unicode text; save it as UTF-8") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings; expected lines such as `trainer: {{max_steps: 100}}`")
    return content


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((ROOT / "configs").glob("*.yaml"))}


def find(source: Source) -> Path:
    """A config by its path, or by the bare name of a recipe or an overlay."""
    path = Path(source).expanduser()
    named = {path.stem: path for path in (ROOT / "configs").rglob("*.yaml")}
    if str(source) in named:
        return named[str(source)]
    if not path.is_file():
        raise InputError(f"no config file or recipe {source}{suggestion(path.stem, named) or '; `recipes` lists them'}")
    return path


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in sorted(tree.items(), key=lambda item: item[0] != "class_path"):
        parts = [part for part in f"{prefix}.{name}".split(".") if part not in ("", "class_path", "init_args")]
        if isinstance(value, Mapping):
            flat |= flatten(value, ".".join(parts))
        elif value is not None or name != "init_args":
            flat[".".join(parts)] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return flat


def nest(settings: Settings) -> dict[str, Any]:
    """The inverse of `flatten`."""
    tree = {}
    for name in dict.fromkeys(key.partition(".")[0] for key in settings):
        inner = nest({key.partition(".")[2]: value for key, value in settings.items() if key.startswith(f"{name}.")})
        own = copy.deepcopy(settings.get(name))  # jsonargparse changes lists in place
        tree[name] = {"class_path": own, "init_args": inner} if inner and own else inner or own
    return tree


def merge(base: Settings, changes: Settings) -> Settings:
    """Later settings win. Giving a section another class drops the old one's arguments; `key+` appends to a list."""
    merged = dict(base)
    for key, value in sorted(changes.items(), key=lambda item: item[0].count(".")):  # a class, then its arguments
        if key.endswith("+"):
            key = key[:-1]
            value = [*(merged.get(key) or []), *(value if isinstance(value, list) else [value])]
        if key in merged and merged[key] != value or value is None:
            merged = {old: kept for old, kept in merged.items() if not old.startswith(f"{key}.")}
        if key in ("data.path", "init_from") and value is not None:
            value = os.path.abspath(os.path.expanduser(str(value)))
        merged[key] = value
    return merged


def parse_value(text: str) -> Any:
    """A command-line value. Scalars stay text until their type is known, so that a file may be called `1e3`."""
    if text == "null" or text.startswith(("[", "{")):
        with suppress(yaml.YAMLError):
            return yaml.load(text, Loader)
    return text


def compose(
    sources: Source | Sequence[Source], overrides: Mapping[str, Any] | None = None, base: Settings | None = None
) -> Settings:
    """Merge config files in order, and then the overrides, over `base`."""
    settings = base or {}
    for layer in [*(read_yaml(find(source)) for source in as_list(sources)), overrides or {}]:
        settings = merge(settings, flatten(layer))
    return settings


def as_list(sources: Source | Iterable[Source]) -> list[Source]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(sources)


def name_of(sources: Source | Sequence[Source]) -> str:
    """What to call a run that starts from these configs."""
    return next((Path(source).stem for source in as_list(sources)), "run")
