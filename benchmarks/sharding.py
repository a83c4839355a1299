"""The memory of a rank under `fsdp` and under DDP, with 100M parameters and AdamW on two processes."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch
from lightning import LightningModule, Trainer

from project.core.callback import StepCallback
from project.core.profiling.bench import peak_memory

from benchmarks.timing import ON_CPU, python, within

WORK = {"model.network.width": 2080, "model.network.blocks": 7, "model.optimizer": "torch.optim.AdamW"}
WORK |= {"model.optimizer.fused": True, "data.samples": 1000, "data.batch_size": 8, "data.eval_batch_size": 8}
PLAN = {"trainer.devices": 2, "trainer.max_steps": 3, "trainer.limit_val_batches": 2}
LIBRARIES = psutil.Process().memory_info().rss  # a rank imports this file before it builds its model


class Peaks(StepCallback):
    """The last step is followed by the run's only validation and checkpoint."""

    def note(self, trainer: Trainer, moment: str) -> None:
        Path(f"{moment}-{trainer.global_rank}").write_text(str(peak_memory(torch.device("cpu")) - LIBRARIES))

    def on_train_batch_end(self, trainer: Trainer, *args: object) -> None:
        self.note(trainer, "training")

    def on_step_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.note(trainer, "saving")


def peaks(strategy: str) -> dict[str, list[int]]:
    settings = ON_CPU | WORK | PLAN | {"trainer.strategy": strategy, "run_dir": "run"}
    settings["trainer.callbacks"] = f"{__name__}.Peaks"
    python("-m", "project.cli", "fit", "--config=deep_mlp", *(f"--{key}={value}" for key, value in settings.items()))
    found = {name: [int(Path(f"{name}-{rank}").read_text()) for rank in (0, 1)] for name in ("training", "saving")}
    found["state"] = [12 * json.loads(Path("run/summary.json").read_text())["parameters"]]  # weights and two moments
    shutil.rmtree("run")
    return found


def rows() -> Iterator[str]:
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**20)  # or glibc keeps what has been freed, on both sides
    ddp, fsdp = peaks("ddp"), peaks("fsdp")
    training = [max(ddp["training"])], [max(fsdp["training"])]
    yield within("peak memory of a rank in training, against DDP", *training, "MiB", 0.55)
    for rank, (before, after) in enumerate(zip(fsdp["training"], fsdp["saving"], strict=True)):
        work = f"what a validation and a checkpoint add on rank {rank}, against one copy of the state"
        yield within(work, fsdp["state"], [after - before], "MiB", 0.1 if rank else 1)
