"""Objects that were given in Python. A run cannot store them, so whatever opens it needs them again."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from ..errors import InputError, suggestion
from ..protocols import traits
from ..runs.folder import RunFolder
from ..runs.terminal import ARGUMENTS, advice, arguments_for, near
from ..settings.compose import Settings
from ..settings.config import Config

Kind = TypeVar("Kind")
DATASETS = {"data.train", "data.val", "data.test"}
HOOKS = {  # that each argument answers
    "data.train_dataloaders": ["train_dataloader"],
    "data.val_dataloaders": ["val_dataloader"],
    "data.dataloaders": ["val_dataloader", "test_dataloader", "predict_dataloader"],
}


def by_key(arguments: Mapping[str, Any], dataloaders: Any = None) -> Settings:
    """The arguments of `fit`, checked, as a config's `objects`. `dataloaders` are those of an evaluation."""
    keys = {name: key for key, name in ARGUMENTS.items()}
    for name in arguments.keys() - keys:
        hint = suggestion(name, keys, 0.7) or f"; the objects are {', '.join(keys)}, and settings go into `overrides`"
        raise InputError(f"unknown argument `{name}`{hint}")
    given = {keys[name]: value for name, value in arguments.items()} | {"data.dataloaders": dataloaders}
    given = {key: value for key, value in given.items() if value is not None}
    has_sets = bool(given.keys() & DATASETS)
    if {"model", "model.network"} <= given.keys():
        raise InputError("`model` takes the place of `network`; give one of them")
    has_own_loaders = bool(given.keys() & {"data.train_dataloaders", "data.val_dataloaders"})
    if (has_sets and has_own_loaders) or ("data" in given and (has_sets or has_loaders(given))):
        raise InputError("a `datamodule`, loaders and data sets take each other's place; give one kind of them")
    for key, kind in (("model", LightningModule), ("data", LightningDataModule), ("model.network", nn.Module)):
        if key in given:
            check_kind(ARGUMENTS[key], given[key], kind)
    for key in given.keys() & HOOKS:
        if isinstance(given[key], Dataset) and not isinstance(given[key], IterableDataset):
            raise InputError(f"`{key.removeprefix('data.')}` must be a DataLoader, not a Dataset; wrap it in one")
    for key in given.keys() & DATASETS:
        given[key] = as_dataset(given[key])
    if "model.network" in given:
        given["model.network"] = partial(network_for, given["model.network"])
    return given


def check_kind(name: str, given: Any, kind: type) -> None:
    if isinstance(given, kind):
        return
    found = given if isinstance(given, type) else type(given)
    if not issubclass(found, kind) and (found is given or issubclass(found, nn.Module) or not callable(given)):
        others = "a plain nn.Module is a `network`, a Dataset a `dataset`, and a DataLoader `train_dataloaders`"
        raise InputError(f"`{name}` must be a {kind.__name__}, not a {found.__name__}; {others}")
    needed = required_arguments(given)
    if needed and not (kind is nn.Module and len(needed) == 2):
        called = getattr(given, "__name__", "function")
        fix = f"give `{name}=lambda: {called}({', '.join(f'{each}=...' for each in needed)})`"
        if "info" in needed:
            fix = f'a task is built for its data, so give it as a setting: overrides={{"model": {called}}}'
        raise InputError(f"`{name}` is called without arguments, but {called} needs some; {fix}")


def as_dataset(samples: Any) -> Dataset[Any]:
    """A list, or anything else with indexing and a length, will do, as it does for a DataLoader."""
    if isinstance(samples, Dataset):
        return samples
    if not (hasattr(samples, "__getitem__") and hasattr(samples, "__len__")):
        loader = "; a loader is `train_dataloaders` or `val_dataloaders`" if isinstance(samples, DataLoader) else ""
        raise InputError(f"a data set needs indexing and a length, which a {type(samples).__name__} lacks{loader}")
    return Subset(samples, range(len(samples)))


def has_loaders(objects: Settings) -> bool:
    return bool(objects.keys() & HOOKS)


def is_plain(model: Any) -> bool:
    """As against a task, which takes only the batches of the package's own data."""
    return not (isinstance(model, LightningModule) and traits(model).info)


def made(given: Any, kind: type[Kind], *sizes: int) -> Kind:
    """The object itself, or what its class or function makes. That gets the `sizes` only if it needs arguments."""
    if isinstance(given, kind):
        return given
    result = given(*sizes) if required_arguments(given) else given()
    if not isinstance(result, kind):
        raise InputError(f"the function must return a {kind.__name__}, not a {type(result).__name__}")
    return result


def required_arguments(function: Any) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def network_for(given: Any, inputs: int, outputs: int) -> nn.Module:
    return made(given, nn.Module, inputs, outputs)


def built_already(config: Config) -> bool:
    """Whether the first weights were drawn before the run began."""
    network = config.objects.get("model.network")
    return isinstance(network.args[0] if network else config.objects.get("model"), nn.Module)


def check_given(run: RunFolder, config: Config, verb: str, with_data: bool = True) -> None:
    """A resume needs all that `fit` was given. Anything else needs the model, and some data."""
    given = run.metadata.get("given_in_python", [])
    other_data = any(key.partition(".")[0] == "data" for key in config.objects) or (
        config["data"] and ("data" in given or HOOKS.keys() & given)
    )
    if not with_data or (other_data and verb != "resume"):
        given = [key for key in given if key.partition(".")[0] != "data"]
    missing = [key for key in ARGUMENTS if key in given and key not in config.objects and not config.get(key)]
    if missing:
        names = " and ".join(f"`{name}=`" for name in arguments_for(verb, missing))
        raise InputError(
            f"the run was given objects in Python, so pass {names} again: {advice(verb, near(run.path), given)}"
        )


class Loaders(LightningDataModule):
    """Loaders as `Trainer.fit` takes them. The module's own hooks give those that are left out."""

    def __init__(self, objects: Settings) -> None:
        super().__init__()
        self.loaders = {hook: objects[key] for key, hooks in HOOKS.items() if key in objects for hook in hooks}
        for hook in self.loaders:  # Lightning asks which hooks exist
            setattr(self, hook, partial(self.loader, hook))

    def loader(self, hook: str) -> Any:
        return self.loaders[hook]

    def fall_back_on(self, module: LightningModule) -> None:
        for hook in {"train_dataloader", *HOOKS["data.dataloaders"]} - self.loaders.keys():
            if is_overridden(hook, module):
                setattr(self, hook, getattr(module, hook))
