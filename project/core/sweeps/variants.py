"""`--grid config=A,B`: each is a recipe or an overlay that is merged over the base, and names its trials."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..settings.compose import Settings, compose, merge
from .grid import VARIANT, Grid, read_list

CONFIG = "config"


@dataclass
class Base:
    """The settings that a trial's changes are merged over."""

    common: Settings
    variants: dict[str, Settings] = field(default_factory=dict)  # whole, by name

    def __or__(self, more: Settings) -> "Base":
        return Base(self.common | more, {name: settings | more for name, settings in self.variants.items()})

    def of(self, changes: Settings) -> Settings:
        return merge(self.variants[changes[VARIANT]] if self.variants else self.common, changes)


def files_of(listed: Any) -> list[tuple[str, ...]]:
    """A variant is one config, or a list of them."""
    listed = read_list(listed) if isinstance(listed, str) else listed
    found = (
        [each if isinstance(each, list | tuple) else [each] for each in listed] if isinstance(listed, Sequence) else []
    )
    if not (found and all(found)) or not all(isinstance(file, str | os.PathLike) for each in found for file in each):
        raise InputError(f"--grid config takes recipes or YAML files, as in config=lstm.yaml,mine.yaml, not {listed}")
    return list(dict.fromkeys(tuple(map(os.fspath, each)) for each in found))


def names_of(variants: list[tuple[str, ...]]) -> list[str]:
    """What its files give as `variant`; or else the shortest name, made of theirs, that no other variant has."""
    choices = []
    for files in variants:
        given, stems = compose(files).get(VARIANT), [Path(file).stem for file in files]
        made = [stems[0], "+".join(stems), "+".join(os.path.splitext(file)[0] for file in files)]
        choices.append([str(given)] * len(made) if given else made)
    names = []
    for own in choices:
        free = [name for place, name in enumerate(own) if sum(other[place] == name for other in choices) == 1]
        if not free or free[0] in names:
            raise InputError(f"two variants would be called {own[0]}; write `variant: NAME` into one of their files")
        names.append(free[0])
    return names


def with_variants(configured: Settings, overrides: Settings, grid: Grid) -> tuple[Base, Grid]:
    """The grid comes back with the variants' names in place of their files. Overrides win over a variant."""
    base = Base(compose([], overrides, configured))
    if CONFIG not in grid:
        return base, grid
    if VARIANT in grid:
        raise InputError(f"--grid config sets `{VARIANT}`; leave that out of the grid")
    variants = files_of(grid[CONFIG])
    for name, files in zip(names_of(variants), variants, strict=True):
        base.variants[name] = compose(files, overrides, configured) | {VARIANT: name}
    return base, {VARIANT: list(base.variants)} | {key: values for key, values in grid.items() if key != CONFIG}
