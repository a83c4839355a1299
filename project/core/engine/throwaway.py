"""The settings of a run that is made only to measure or to prove something, and leaves nothing behind."""

import contextlib
import copy
import io
import pkgutil
import tempfile
from collections.abc import Iterator

from lightning.pytorch.callbacks import Checkpoint

from ..errors import InputError
from ..settings.compose import Settings, merge, value_of
from ..settings.config import Config
from .flags import listed

# Training steps alone, until whatever watches them has seen enough.
STEPS_ALONE = {
    "trainer.max_steps": 10**6,  # a schedule needs some length
    "trainer.max_epochs": -1,
    "trainer.max_time": None,
    "trainer.min_steps": None,
    "trainer.min_epochs": None,
    "trainer.limit_val_batches": 0,
    "trainer.num_sanity_val_steps": 0,
    "trainer.enable_checkpointing": False,
    "monitor": None,
    "patience": None,
    "ckpt_path": None,
}


@contextlib.contextmanager
def throwaway(config: Config, changes: Settings) -> Iterator[Settings]:
    """Within this, a run of the yielded settings prints nothing, and writes only into a folder that is then deleted."""
    entries = listed(value_of(config.settings, "trainer.callbacks"))
    callbacks = [entry for entry in entries if not writes_checkpoints(entry)]
    outputs = {"trainer.logger": None, "trainer.profiler": None, "trainer.callbacks": None, "wandb.mode": "disabled"}
    outputs["mirror"] = None
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        yield merge(config.settings, outputs | changes) | {"trainer.callbacks": callbacks or None, "run_dir": folder}


def fresh(objects: Settings) -> Settings:
    """Copies, as a run in another process would get new objects. The user's own stay untrained."""
    copies = {}
    for key, given in objects.items():
        try:
            copies[key] = copy.deepcopy(given)
        except (TypeError, RuntimeError) as error:  # an open file, a lock, or a tensor with a graph
            if key in ("model", "model.network"):
                raise InputError(f"the model cannot be copied ({error}); give its class or a function") from error
            copies[key] = given
    return copies


def writes_checkpoints(entry: Settings | str) -> bool:
    made_by = pkgutil.resolve_name(entry if isinstance(entry, str) else entry["class_path"])
    return isinstance(made_by, type) and issubclass(made_by, Checkpoint)
