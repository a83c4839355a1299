"""A run that stops being finite is played again, and the first place is named."""

import pytest
import torch
from torch import nn

import project
from project.core.engine import diagnosis

from tests.helpers import checkpoint
from tests.plain import PLAIN, ByHand, Data, Simple


class Root(nn.Module):
    """The root of a negative number is NaN. That of zero is finite, but its gradient is not."""

    factor = None

    def forward(self, x):
        return x if self.factor is None else (x.abs() * self.factor).sqrt()


class Failing(Simple):
    def __init__(self, factor: float = -1.0):
        super().__init__()
        self.factor = factor
        self.backbone.insert(2, Root())

    def on_train_batch_start(self, batch, batch_idx):
        self.backbone[2].factor = self.factor if (self.current_epoch, batch_idx) == (1, 2) else None


class FailingByHand(ByHand):
    def loss(self, batch):
        return super().loss(batch) / (self.current_epoch != 2)


class Holed(Data):
    def on_before_batch_transfer(self, batch, index):
        return (batch[0] * torch.nan, batch[1]) if self.trainer.global_step == 6 and self.trainer.training else batch


FAILING = PLAIN | {"model": f"{__name__}.Failing", "run_dir": "run"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ({}, r"the output of backbone.2 \(Root\), at batch 2 of epoch 1 .* in step 7"),
        ({"checkpoint_every": 100, "trainer.limit_val_batches": 0}, r"backbone.2 \(Root\), at batch 2 of epoch 1"),
        ({"model.factor": 0.0}, r"the gradient of the output of backbone.1 \(BatchNorm1d\), at batch 2 of epoch 1"),
        ({"model": PLAIN["model"], "data": f"{__name__}.Holed"}, "the batch itself, at batch 2 of epoch 1"),
        (
            {"model": f"{__name__}.FailingByHand"},
            "the loss, though every layer's output was finite, at batch 0 of epoch 2",
        ),
    ],
    ids=["output", "no_checkpoint", "gradient", "batch", "by_hand"],
)
def test_the_first_place_that_is_not_finite_is_named(settings, place):
    with pytest.raises(project.RunError, match=place):
        project.fit([], FAILING | settings)
    assert project.Run("run").summary["status"] == "failed"
    if "checkpoint_every" not in settings:
        assert all(tensor.isfinite().all() for tensor in checkpoint("run")["state_dict"].values())


def test_the_replay_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(diagnosis, "SECONDS", 0)
    with pytest.raises(project.RunError, match="step 7 is not finite(.|\n)*checkpoint_every"):
        project.fit([], FAILING)
