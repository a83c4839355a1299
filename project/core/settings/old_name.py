"""`pytorch_lightning` is a second copy of `lightning.pytorch`, and neither takes the other's classes. This makes them one."""

import gc
import sys
from contextlib import suppress
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any

PACKAGES = {"pytorch_lightning": "lightning.pytorch", "lightning_fabric": "lightning.fabric"}


def new_name(module: str) -> str | None:
    top, dot, rest = module.partition(".")
    return PACKAGES[top] + dot + rest if top in PACKAGES else None


class Redirect(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:  # type: ignore[override]
        twin = new_name(name)
        return ModuleSpec(name, self) if twin and find_spec(twin) else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(str(new_name(module.__name__)))


def twins_in(modules: dict[str, ModuleType]) -> dict[Any, Any]:
    """For each of these modules, and each class and function that they define, the one of the same name."""
    twins: dict[Any, Any] = {}
    for name, old in modules.items():
        with suppress(ImportError):  # the two may be of different versions
            new = twins[old] = import_module(name)
            for key, value in vars(old).items():
                if isinstance(value, type | FunctionType) and value.__module__ == name and key in vars(new):
                    twins[value] = vars(new)[key]
    return twins


def adopt(twins: dict[Any, Any]) -> None:
    """Make all that was built on the old copy what it would be, had the import been redirected."""
    for old in (old for old in twins if isinstance(old, type)):
        children: list[type] = type.__subclasses__(old)
        for child in set(children) - twins.keys():
            with suppress(TypeError):
                child.__bases__ = tuple(twins.get(base, base) for base in child.__bases__)
    by_id = {id(old): new for old, new in twins.items()}
    for module in [*sys.modules.values(), *(old for old in twins if isinstance(old, ModuleType))]:
        names = vars(module) if isinstance(module, ModuleType) else {}
        names.update({key: by_id[id(value)] for key, value in names.items() if id(value) in by_id})
    for instance in gc.get_objects():
        if id(type(instance)) in by_id:
            with suppress(TypeError, AttributeError):
                object.__setattr__(instance, "__class__", by_id[id(type(instance))])


def unify() -> None:
    sys.meta_path.insert(0, Redirect())
    imported = {name: sys.modules.pop(name) for name in list(sys.modules) if new_name(name)}
    if imported:  # as in a notebook
        adopt(twins_in(imported))
