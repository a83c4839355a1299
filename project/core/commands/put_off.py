"""torchmetrics, which Lightning imports, imports two large libraries that few runs use (torchmetrics#3457)."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# What it takes from each. It looks `hamming` up only to add it for a library that it does not use.
TAKEN = {"transformers": ("AutoModel", "AutoTokenizer"), "scipy.signal": ("hamming",)}


@dataclass
class Later:
    """A name of a module, which is imported when the name is first used."""

    module: str
    name: str

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return getattr(getattr(import_module(self.module), self.name), attribute)


class StandIn(ModuleType):
    """Gives way to the real module as soon as anything else is asked of it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        spec: Any = find_spec(name)
        vars(self).update(__spec__=spec, __file__=spec.origin, __path__=spec.submodule_search_locations)

    def __getattr__(self, attribute: str) -> Any:
        if attribute in TAKEN[self.__name__]:
            return Later(self.__name__, attribute)
        self.leave()
        return getattr(import_module(self.__name__), attribute)

    def leave(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def unused_libraries_put_off() -> Iterator[None]:
    """Afterwards, an `import` of one of them is an ordinary one."""
    stand_ins = [StandIn(name) for name in TAKEN if name not in sys.modules and find_spec(name.partition(".")[0])]
    sys.modules.update({module.__name__: module for module in stand_ins})
    try:
        yield
    finally:
        for module in stand_ins:
            module.leave()
