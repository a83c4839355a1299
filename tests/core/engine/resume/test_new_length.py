"""After a limit is raised, the rate is that of a run which had the new limit from its start, or the resume is refused."""

import math

import pytest
import torch
from torch.optim import lr_scheduler as schedulers

import project

from tests.helpers import checkpoint, interrupted_in
from tests.plain import PLAIN, Simple

pytestmark = pytest.mark.slow


def cosine(optimizer, steps):
    return schedulers.LambdaLR(optimizer, lambda step: (1 + math.cos(math.pi * step / steps)) / 2)


def warm_cosine(optimizer, steps):
    parts = [schedulers.LinearLR(optimizer, total_iters=2), schedulers.CosineAnnealingLR(optimizer, steps - 2)]
    return schedulers.SequentialLR(optimizer, parts, [2])


KINDS = {
    "cosine": schedulers.CosineAnnealingLR,
    "cycle": lambda optimizer, steps: schedulers.OneCycleLR(optimizer, 0.1, total_steps=steps),
    "sequence": warm_cosine,
    "function": cosine,
    "stairs": lambda optimizer, steps: schedulers.StepLR(optimizer, 3),
    "restarts": schedulers.CosineAnnealingWarmRestarts,
}


class Scheduled(Simple):
    def __init__(self, kind: str, length: int | None = None, interval: str = "step"):
        super().__init__()
        self.kind, self.length, self.interval = kind, length, interval

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.05)
        self.steps = self.trainer.estimated_stepping_batches if self.interval == "step" else self.trainer.max_epochs
        if self.kind == "by_hand":
            return optimizer
        return [optimizer], [
            {"scheduler": KINDS[self.kind](optimizer, self.length or self.steps), "interval": self.interval}
        ]

    def on_train_batch_start(self, batch, batch_idx):
        if self.kind == "by_hand":
            self.optimizers().param_groups[0]["lr"] = 1.01 + math.cos(math.pi * self.global_step / self.steps)


def settings(kind, **arguments):
    given = {f"model.{name}": value for name, value in arguments.items()}
    return (
        PLAIN
        | {"model": Scheduled, "model.kind": kind, "trainer.max_epochs": 2, "trainer.log_every_n_steps": 1}
        | given
    )


def rates(run):
    return list(run.metrics["train/lr"].dropna())


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        *((kind, {}) for kind in [*KINDS, "by_hand"]),
        ("cosine", {"interval": "epoch"}),
        ("restarts", {"length": 8}),
        ("cycle", {"length": 16}),
    ],
)
def test_the_rate_follows_the_new_length(kind, arguments):
    longer = project.fit([], settings(kind, **arguments) | {"trainer.max_epochs": 4})
    project.fit([], settings(kind, **arguments) | {"run_dir": "run"})
    with interrupted_in(11):
        project.resume("run", {"trainer.max_epochs": 4})
    run = project.resume("run")
    assert rates(run)[8:] == pytest.approx(rates(longer)[8:]) and len(rates(run)) == 16


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        *((kind, {"length": 8}) for kind in ("cosine", "cycle", "sequence", "function")),
        ("cosine", {"length": 2, "interval": "epoch"}),
    ],
)
def test_a_schedule_of_a_fixed_length_is_not_run_past_its_end(kind, arguments):
    run = project.fit([], settings(kind, **arguments))
    before = run.config, run.summary
    with pytest.raises(project.InputError, match="estimated_stepping_batches"):
        project.resume(run, {"trainer.max_epochs": 4})
    assert (project.Run(run.path).config, project.Run(run.path).summary) == before
    assert checkpoint(run)["global_step"] == 8
