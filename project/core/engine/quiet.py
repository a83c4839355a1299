"""What Lightning says that does not apply here."""

import logging
import warnings

ADVICE = (
    "The number of training batches .* is smaller than the logging interval",  # an epoch's end is always logged
    ".* available but not used",
    ".* does not have many workers",  # it depends on the machine alone; `speed/` says what the data costs
    "The `srun` command is available on your system but is not used",
    "Checkpoint directory .* exists and is not empty",  # as on any resume
    "Be aware that when using `ckpt_path`, callbacks used to create",  # leaving one out on resume is a choice
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # raised inside Lightning by newer versions of torch
)
SPEAKING = ("profilers", "callbacks", "tuner")  # parts of Lightning that give their results through `logging`


def quieten() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)  # tips and advertisements
    for name in SPEAKING:
        logging.getLogger(f"lightning.pytorch.{name}").setLevel(logging.INFO)
    for message in ADVICE:
        warnings.filterwarnings("ignore", message)
