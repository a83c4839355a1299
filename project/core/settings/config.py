"""Settings, parsed once. The `Config` that results is what travels down to every part of a run."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jsonargparse import Namespace

from ..errors import InputError, at_least
from . import schema
from .compose import Settings, merge, nest
from .defaults import without_damaged_defaults
from .signatures import info_parameter, parameter
from .wandb_logger import as_wandb_section


@dataclass(frozen=True, eq=False)
class Config(Mapping[str, Any]):
    """Every setting by its flat key: checked, typed, and with its default where none was given."""

    settings: Settings
    objects: Settings  # from Python, by key: a constructor's argument, as `model.network`, or all of `model` or `data`
    parsed: Namespace  # the same settings, as jsonargparse makes objects of them
    written: dict[str, Any]  # and as it writes them, which is what `save_hyperparameters` keeps

    def __getitem__(self, key: str) -> Any:
        return self.settings[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.settings)

    def __len__(self) -> int:
        return len(self.settings)

    def __or__(self, changes: Settings) -> Settings:
        """The settings of another run, which are yet to be resolved."""
        return self.settings | changes

    def noting(self, key: str, value: str) -> "Config":
        """With what was found for a setting that the config leaves open, such as the precision that `auto` means."""
        return replace(self, settings=self | {key: value})

    def stored(self) -> dict[str, Any]:
        """As config.yaml has it. A run may move, so it stores neither its folder nor its mirror."""
        return nest({key: value for key, value in self.items() if key not in ("run_dir", "mirror")})

    def instantiate(self, section: str) -> Any:
        """The object of a section, or the arguments of the Trainer. A model that takes `info` is a factory."""
        parsed = Namespace()
        parsed[section] = self.parsed.clone()[section]
        for key, value in self.objects.items():
            if key.startswith(f"{section}."):
                parsed[key.replace(".", ".init_args.")] = value
        return schema.parser(self.settings).instantiate(parsed)[section]

    @property
    def info_parameter(self) -> str | None:
        return info_parameter(self.settings)


def resolve(settings: Settings, objects: Settings | None = None) -> Config:
    """Check merged settings against the signatures of their classes."""
    unknown = {key for key in settings if key.endswith("?") and not parameter(settings, key[:-1])}
    settings = {key.removesuffix("?"): value for key, value in settings.items() if key not in unknown}
    parsed = schema.parse(settings)
    written = schema.dump(settings, parsed)
    resolved = merge({}, without_damaged_defaults(written))
    del resolved["verbose"]
    resolved["weights_only"] = resolved["weights_only"] is not False
    if without_logger := as_wandb_section(resolved):
        return resolve(without_logger, objects)
    if resolved["seed_everything"] is False:
        logging.getLogger(__name__).warning("seed_everything is false, but an exact resume needs a seed; using 0")
    if isinstance(resolved["seed_everything"], bool):
        resolved["seed_everything"] = 0  # Lightning's own choice for `true`
    if resolved["lr_scheduler"] and not resolved["optimizer"]:
        raise InputError("lr_scheduler would be ignored without `optimizer`; set that too")
    counts = ("validate_every", "checkpoint_every", "trainer.accumulate_grad_batches", "trainer.log_every_n_steps")
    at_least(1, **{key: resolved[key] for key in (*counts, "patience", "trainer.num_nodes")})
    at_least(1, **{key: resolved[key] for key in ("trainer.max_steps", "trainer.max_epochs") if resolved[key] != -1})
    at_least(0, **{key: resolved[key] for key in ("seed_everything", "trainer.gradient_clip_val")})
    return Config(resolved, objects or {}, parsed, written)
