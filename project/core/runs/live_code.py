"""Code that is not simply a file on the disk: a script's or a notebook's classes, and a module edited since its import."""

import ast
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

MAIN = "__main__"
FEW = 64  # a longer container holds data, and is not searched for code


def functions_in(owner: type | ModuleType) -> list[CodeType]:
    return [value.__code__ for value in vars(owner).values() if type(value) is FunctionType]


def behaviour(code: CodeType) -> tuple[Any, ...]:
    """What a function does, wherever it stands in its file."""
    constants = [behaviour(one) if isinstance(one, CodeType) else one for one in code.co_consts]
    return code.co_code, code.co_names, [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants]


@lru_cache(512)
def compiled(source: bytes) -> list[tuple[Any, ...]]:
    codes = []
    with suppress(SyntaxError, ValueError):
        codes.append(compile(source, "", "exec", dont_inherit=True))
    for code in codes:
        codes += [one for one in code.co_consts if isinstance(one, CodeType)]
    return [behaviour(code) for code in codes]


def outdated(module: ModuleType | None, source: bytes) -> list[tuple[Any, ...]]:
    """The functions of an imported module that its source no longer has."""
    if module is None or type(vars(module).get("__loader__")) is not SourceFileLoader:  # others may rewrite the code
        return []
    owners = [module, *(value for value in vars(module).values() if issubclass(type(value), type))]
    running = [
        behaviour(code) for owner in owners for code in functions_in(owner) if code.co_filename == module.__file__
    ]
    return [one for one in running if one not in compiled(source)]


def used_by(value: Any, seen: set[int], depth: int = 5) -> Iterator[type | FunctionType]:
    """The classes and functions of `__main__` that an object is made of."""
    if id(value) in seen or not depth:
        return
    seen.add(id(value))
    if isinstance(value, str) and value.startswith(f"{MAIN}."):  # a class path in a config
        value = vars(sys.modules[MAIN]).get(value.split(".")[1])
    kind = value if issubclass(type(value), type) else type(value)
    yield from (one for one in ([value] if kind is FunctionType else kind.__mro__) if one.__module__ == MAIN)
    inner: Any = ()
    if isinstance(value, dict | list | tuple) and len(value) <= FEW:
        inner = value.values() if isinstance(value, dict) else value
    elif isinstance(value, partial):
        inner = value.func, *value.args, *value.keywords.values()
    elif kind is not value and not isinstance(value, ModuleType | FunctionType):
        inner = [one for name, one in getattr(value, "__dict__", {}).items() if name.lstrip("_") != "trainer"]
    for one in list(inner):
        yield from used_by(one, seen, depth - 1)


def source_of(defined: type | FunctionType) -> str:
    """`inspect` cannot find a notebook's class, so this looks in the cell that its methods come from."""
    codes = functions_in(defined) if isinstance(defined, type) else [defined.__code__]
    main = vars(sys.modules[MAIN])
    places = [("".join(linecache.getlines(code.co_filename)), code.co_firstlineno) for code in codes]
    places += [(text, 0) for text in [*main.get("In", [])[::-1], "".join(linecache.getlines(main.get("__file__", "")))]]
    for text, line in places:
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse(text)) if defined.__name__.strip("<>") in text else ():
                if isinstance(node, ast.Lambda) and defined.__name__ == "<lambda>" and node.lineno == line:
                    return f"({ast.unparse(node)})\n"
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == defined.__name__:
                    first = min(one.lineno for one in [node, *node.decorator_list])
                    if not line or first <= line <= (node.end_lineno or 0):
                        whole = "\n".join(text.split("\n")[first - 1 : node.end_lineno])
                        return (ast.unparse(node) if node.col_offset else whole) + "\n"
    own = [behaviour(code) for code in codes]  # as under `python -c`
    return f"{defined.__name__.strip('<>')} = NotImplemented, {str(own)!r}  # its source was not to be found\n"


def globals_of(source: str) -> list[str]:
    """The global names that a definition reads, and does not set."""
    tables = []
    with suppress(SyntaxError):  # a `nonlocal` that has lost its function
        tables.append(symtable.symtable(source, "", "exec"))
    for table in tables:
        tables += table.get_children()
    symbols = [symbol for table in tables for symbol in table.get_symbols() if symbol.is_global()]
    return sorted({one.get_name() for one in symbols} - {one.get_name() for one in symbols if one.is_assigned()})


def is_constant(value: Any) -> bool:
    """Lists are left out, as a notebook collects results in them."""
    if type(value) in (tuple, dict):
        return 0 < len(value) <= FEW and all(map(is_constant, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)


def definitions(parts: Iterable[Any]) -> dict[str, str]:
    """What these objects use of `__main__`, by name, each after what it needs. The rest of a script does not count."""
    main, found, seen, begun = vars(sys.modules[MAIN]), {}, set[int](), set[int]()

    def add(defined: type | FunctionType) -> None:
        if id(defined) in begun:
            return
        begun.add(id(defined))
        source = source_of(defined)
        for name in (name for name in globals_of(source) if name in main and not name.startswith("__")):
            value = main[name]
            if isinstance(value, ModuleType):
                found[name] = f"import {value.__name__} as {name}\n"
            elif is_constant(value):
                found[name] = f"{name} = {0 if name.lower() == 'seed' else value!r}\n"  # seeds are for averaging
            elif (inspect.isclass(value) or inspect.isroutine(value)) and getattr(value, "__module__", MAIN) != MAIN:
                found[name] = f"from {value.__module__} import {value.__name__} as {name}\n"
            else:
                for one in used_by(value, set()):
                    add(one)
        name = defined.__qualname__
        found[name] = found.get(name, "") + source  # all lambdas have one name

    for defined in [one for part in list(parts) for one in used_by(part, seen)]:
        add(defined)
    return found
