"""Recipes, overlays and overrides, merged into one flat dict of settings.

In the flat form a key has no `init_args`, and a section's own value is its class:
`{"model.optimizer": "torch.optim.SGD", "model.optimizer.lr": 0.1}`. The command line uses the same keys. A mapping
that this form would damage, such as `{}` or `{"a.b": 1}`, stays one value.

Torch is imported only where the meaning of a value depends on its parameter's type.
"""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError, suggestion
from .yaml_text import MAX_DEPTH, load_text, read_yaml

Settings = dict[str, Any]
Source = str | os.PathLike[str]

PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the checkout's other files inside the package.
ROOT = PACKAGE / "_template" if (PACKAGE / "_template").is_dir() else PACKAGE.parent

SECTIONS = ("model", "data", "trainer", "optimizer", "lr_scheduler", "wandb")
# Where these name something on the disk, and not an address or a name on a hub, they are stored as absolute paths.
PATHS = ("data.path", "data.val_path", "data.test_path", "init_from", "ckpt_path")


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((ROOT / "configs").glob("*.yaml"))}


def find(source: Source) -> Path:
    """A config by its path, or by the bare name of a recipe or an overlay."""
    path = Path(os.path.expanduser(source))
    named = {path.stem: path for path in (ROOT / "configs").rglob("*.yaml")}
    if str(source) in named:
        return named[str(source)]
    if not os.path.exists(path):
        raise InputError(f"no config file or recipe {source}{suggestion(path.stem, named) or '; `recipes` lists them'}")
    return path


def signatures() -> ModuleType:
    from . import signatures

    return signatures


def entries(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A mapping's values by their flat keys. They keep their order, but a class comes before its arguments."""
    keyed: dict[str, list[Any]] = {}
    for name, value in sorted(tree.items(), key=lambda item: item[0] != "class_path"):
        parts = [part for part in f"{prefix}.{name}".split(".") if part not in ("", "class_path", "init_args")]
        if len(parts) > MAX_DEPTH:
            raise InputError(f"{'.'.join(parts[:4])}... is nested more than {MAX_DEPTH} levels deep, or holds itself")
        if str(name).endswith("init_args") and isinstance(value, Mapping | None):
            for key, argument in entries(value or {}, ".".join(parts)):
                keyed.setdefault(key, []).append(argument)
        else:
            keyed.setdefault(".".join(parts), []).append(value)
    for key in list(keyed):
        for outer in [*sections_of(key), key]:
            yield from ((outer, value) for value in keyed.pop(outer, []))


def sections_of(key: str) -> list[str]:
    """`a.b.c` lies in `a` and in `a.b`."""
    return [key[:place] for place, character in enumerate(key) if character == "."]


def is_section(key: str, value: Any) -> bool:
    """Whether `value` is a mapping that `nest` can put together again from flat keys."""
    if not isinstance(value, Mapping) or "." not in key:
        return isinstance(value, Mapping)
    if "class_path" in value or "init_args" in value:
        return is_section(key, value.get("init_args")) and value.keys() <= {"class_path", "init_args", "dict_kwargs"}
    return bool(value) and all(isinstance(name, str) and name.isidentifier() for name in value)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    """The flat form of a whole config. To change one, use `merge`."""
    flat: Settings = {}
    for key, value in entries(tree, prefix):
        flat |= flatten(value, key) if is_section(key, value) else {key: plain(value)}
    return flat


def plain(value: Any) -> Any:
    """A path or a class as text, and NumPy's numbers as Python's."""
    if isinstance(value, type) and "<" not in value.__qualname__:  # no path leads to a function's own class
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if type(value).__module__ == "numpy" else value


def under(settings: Settings, section: str) -> Settings:
    return {key[len(section) + 1 :]: value for key, value in settings.items() if key.startswith(f"{section}.")}


def nest(settings: Settings) -> dict[str, Any]:
    """The inverse of `flatten`."""
    tree = {}
    for name in dict.fromkeys(key.partition(".")[0] for key in settings):
        own = copy.deepcopy(settings.get(name))  # jsonargparse changes lists in place
        inner = nest(under(settings, name))
        if inner and own:
            own = dict(own) if isinstance(own, Mapping) else {"class_path": own}
            if "class_path" in own:
                unchecked = {"dict_kwargs": inner.pop("dict_kwargs")} if "dict_kwargs" in inner else {}
                inner = {"init_args": inner, **unchecked} if inner else unchecked
            inner = own | inner
        tree[name] = inner or own
    return tree


def value_of(settings: Settings, key: str) -> Any:
    """A key's value with all that lies under it, nested."""
    inner = {f"value.{name}": value for name, value in under(settings, key).items()}
    return nest({"value": settings.get(key)} | inner)["value"]


def differences(old: Settings, new: Settings) -> Settings:
    """The new values of what has changed. A key that has gone, such as a dict's entry, is None."""
    return {key: new.get(key) for key in new | old if new.get(key) != old.get(key)}


def merge(base: Settings, changes: Mapping[str, Any]) -> Settings:
    """Later settings win. Another class drops the old one's arguments, a dict replaces a dict, and `key+` appends.

    `key?` stays as it is, until `resolve` knows whether the section's class has such an argument.
    """
    merged = dict(base)
    for key, value in entries(changes):
        assign(merged, key, value)
    return merged


def assign(settings: Settings, key: str, value: Any) -> None:
    value = plain(value)
    if value is None and key in ("trainer", "wandb"):  # a heading with nothing under it
        return None
    listed = list_around(settings, key)
    if listed:
        return change_last_item(settings, listed, key, value)
    if key.endswith("+"):
        return append(settings, key[:-1], value)
    if isinstance(value, str) and value.startswith(("[", "{")) and not signatures().takes_text(settings, key):
        value = load_text(value)
    if isinstance(value, Mapping) and not is_one_value(settings, key, value):
        for inner_key, inner in entries(value, key):
            assign(settings, inner_key, inner)
        return None
    arguments = under(settings, key)
    if arguments and (isinstance(value, Mapping | None) or key in settings and not same_class(value, settings[key])):
        for name in arguments:
            del settings[f"{key}.{name}"]
    for earlier in (f"{key}+", key[:-1] if key.endswith("?") else f"{key}?"):
        settings.pop(earlier, None)
    settings[key] = value
    path = os.path.expanduser(value) if key in PATHS and isinstance(value, str) else ""
    if os.path.exists(path):
        settings[key] = os.path.abspath(path)
    return None


def same_class(new: Any, old: Any) -> bool:
    """`SGD` stands for `torch.optim.SGD`, and so does `torch.optim.sgd.SGD`."""
    if not (isinstance(new, str) and isinstance(old, str)):
        return False
    if new == old or old.endswith(f".{new}") or new.endswith(f".{old}"):
        return True
    same_name = new.rpartition(".")[2] == old.rpartition(".")[2]  # which spares the others an import of torch
    return same_name and signatures().are_one_class(new, old)


def is_one_value(settings: Settings, key: str, value: Mapping[Any, Any]) -> bool:
    """A dict replaces what was there, where a section's keys are merged into it. Often that comes to the same."""
    nothing_there = not under(settings, key) and settings.get(key) is None
    if is_section(key, value) and (nothing_there or "." not in key or "init_args" in value):
        return False
    takes_dict = signatures().takes_dict(settings, key)
    return not is_section(key, value) if takes_dict is None else takes_dict


def append(settings: Settings, key: str, value: Any) -> None:
    """While the list is not known, the key stays `key+`: a later merge, or else the parser, appends."""
    value = parse_value(value) if isinstance(value, str) else value
    items = list(value) if isinstance(value, list | tuple) else [value]
    if key not in settings:
        settings[f"{key}+"] = [*settings.get(f"{key}+", []), *items]
        return
    old = value_of(settings, key)
    old = load_text(old) if isinstance(old, str) else old
    old = [] if isinstance(old, bool | None) else old  # as in `logger: false`
    assign(settings, key, None)
    settings[key] = [*(old if isinstance(old, list | tuple) else [old]), *items]


def list_around(settings: Settings, key: str) -> str | None:
    """The key of the list, if any, that `key` points into."""
    names = (name for section in sections_of(key) for name in (f"{section}+", section))
    return next((name for name in names if isinstance(settings.get(name), list) and settings[name]), None)


def change_last_item(settings: Settings, listed: str, key: str, value: Any) -> None:
    """As in `--trainer.callbacks+ EarlyStopping --trainer.callbacks.patience 5`."""
    *others, last = settings[listed]
    item = merge(flatten({"item": last}), {"item" + key.removeprefix(listed.rstrip("+")): value})
    settings[listed] = [*others, nest(item)["item"]]


def parse_value(text: str) -> Any:
    """A command-line value. Scalars stay text until their type is known, so that a file may be called `1e3`."""
    return load_text(text) if text == "null" or text.startswith(("[", "{")) else text


def gather(options: Iterable[tuple[str, str]]) -> Settings:
    """The overrides that `--key value` pairs add up to. Their order matters to lists."""
    overrides: Settings = {}
    for key, text in (entry for option in options for entry in entries(dict([option]))):
        value = None if text == "null" else text
        if key.endswith("+") or list_around(overrides, key):
            assign(overrides, key, value)
        else:
            overrides.pop(f"{key}+", None)
            overrides[key] = value
    return overrides


def with_section_files(layer: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """As in LightningCLI, a section may be a file of its own: `--model model.yaml`."""
    files = {key: layer[key] for key in SECTIONS if str(layer.get(key)).endswith((".yaml", ".yml", ".json"))}
    return {**layer, **{key: read_yaml(folder / os.path.expanduser(name)) for key, name in files.items()}}


def read_config(source: Source) -> dict[str, Any]:
    path = find(source)
    tree = read_yaml(path)
    if isinstance(tree.get("fit"), dict):  # LightningCLI's config for all of its subcommands
        tree = tree["fit"]
    return with_section_files(tree, path.parent)


def compose(
    sources: Source | Sequence[Source], overrides: Mapping[str, Any] | None = None, base: Settings | None = None
) -> Settings:
    """Merge config files in order, and then the overrides, over `base`."""
    settings = base or {}
    for layer in [*map(read_config, as_list(sources)), with_section_files(overrides or {}, Path())]:
        settings = merge(settings, layer)
    return settings


def as_list(sources: Source | Iterable[Source]) -> list[Source]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(sources)


def name_of(sources: Source | Sequence[Source]) -> str:
    """What to call a run that starts from these configs."""
    return next((Path(source).stem for source in as_list(sources)), "run")
