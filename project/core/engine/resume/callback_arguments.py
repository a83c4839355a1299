"""A callback's argument that changes on resume takes effect, or is refused, although the callback loads its state."""

from functools import partial
from typing import Any

from lightning import Callback

from ...errors import InputError
from ...settings.compose import differences, value_of
from ...settings.config import Config
from ..flags import listed


def arguments_by_state_key(config: Config) -> dict[str, dict[str, Any]]:
    entries = listed(value_of(config.settings, "trainer.callbacks"))
    callbacks = listed(config.instantiate("trainer.callbacks"))
    return {callback.state_key: entry.get("init_args", {}) for callback, entry in zip(callbacks, entries, strict=True)}


def load_keeping(callback: Callback, names: list[str], state: dict[str, Any]) -> None:
    kept = {name: vars(callback)[name] for name in names}
    type(callback).load_state_dict(callback, state)
    vars(callback).update(kept)


def keep_new_arguments(stored: Config, config: Config, callbacks: list[Callback], checkpoint: dict[str, Any]) -> None:
    """`EarlyStopping`, for one, would load its old `patience`. An argument is found by an attribute of its name."""
    old, new = arguments_by_state_key(stored), arguments_by_state_key(config)
    restored = old.keys() & new.keys() & checkpoint["callbacks"].keys()
    for callback in (callback for callback in callbacks if callback.state_key in restored):
        names = list(differences(old[callback.state_key], new[callback.state_key]))
        hidden = [name for name in names if name not in vars(callback)]
        if hidden:
            raise InputError(
                f"{hidden[0]} of {type(callback).__name__} cannot change on resume: "
                "its stored state may hold the old value\nfor that, start a new `fit`"
            )
        callback.load_state_dict = partial(load_keeping, callback, names)  # type: ignore[method-assign]
