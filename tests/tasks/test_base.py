"""The base task against plain loops: the same weights and batches must give the same losses and weights."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F

import project
from project.tasks.classifier import Classifier

from tests.helpers import assert_same_run, checkpoint, interrupted_in

pytestmark = pytest.mark.slow

EXACT = {"model.network.dropout": 0, "trainer.log_every_n_steps": 1, "run_dir": "run"}


@pytest.mark.parametrize(("batch_size", "accumulation"), [(16, 1), (8, 2), (4, 4)])
@pytest.mark.parametrize("clip", [None, 0.5])
def test_any_split_of_the_batch_equals_a_plain_loop(batch_size, accumulation, clip):
    split = {"data.batch_size": batch_size, "trainer.accumulate_grad_batches": accumulation}
    extras = {"trainer.gradient_clip_val": clip, "model.optimizer.weight_decay": 0.1}
    trainer, task, data = project.build("toy.yaml", EXACT | split | extras)
    network, average = copy.deepcopy(task.network), copy.deepcopy(task.network)
    trainer.fit(task, data)

    matrices, vectors = ([p for p in network.parameters() if p.ndim == ndim] for ndim in (2, 1))
    optimizer = torch.optim.SGD([{"params": matrices, "weight_decay": 0.1}, {"params": vectors}], momentum=0.9)
    source, losses = data.source("train", 16, torch.device("cpu")), []
    for step in range(10):
        for group in optimizer.param_groups:
            group["lr"] = 0.1 * ((step + 1) / 2 if step < 2 else (1 + math.cos(math.pi * (step - 2) / 8)) / 2)
        x, y = source.take(step, slice(0, source.size(step)))
        optimizer.zero_grad()
        (loss := F.cross_entropy(network(x), y)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), clip or math.inf)
        optimizer.step()
        losses.append(loss.item())
        kept = min(0.9, (step + 1) / (step + 10))
        for mean, weights in zip(average.parameters(), network.parameters(), strict=True):
            mean.data = kept * mean.data + (1 - kept) * weights.data

    run = project.Run("run")
    assert list(run.metrics["train/loss"]) == pytest.approx(losses, rel=1e-5)
    torch.testing.assert_close(run.load("last", raw=True).network.state_dict(), network.state_dict())
    torch.testing.assert_close(run.load("last").network.state_dict(), average.state_dict())
    val = data.splits["val"]
    for name, net in (("", average), ("raw_", network)):
        assert run.summary["final"][f"val/{name}loss"] == pytest.approx(
            F.cross_entropy(net(val.x), val.y).item(), rel=1e-5
        )
        assert run.summary["final"][f"val/{name}accuracy"] == pytest.approx(
            (net(val.x).argmax(1) == val.y).float().mean().item()
        )


def with_scaler(initial_scale, **overrides):
    scaler = {"class_path": "torch.amp.GradScaler", "init_args": {"device": "cpu", "init_scale": initial_scale}}
    plugin = {"precision": "16-mixed", "device": "cpu", "scaler": scaler}
    return {
        "trainer.plugins": [{"class_path": "lightning.pytorch.plugins.MixedPrecision", "init_args": plugin}]
    } | overrides


@pytest.mark.parametrize("fused", [False, True])
def test_an_fp16_overflow_advances_neither_the_schedule_nor_the_average(fused):
    overrides = with_scaler(2.0**40, **{"model.optimizer": "torch.optim.AdamW", "model.optimizer.fused": fused})
    trainer, task, data = project.build("toy.yaml", overrides | EXACT | {"trainer.gradient_clip_val": 1.0})
    before = copy.deepcopy(task.state_dict())
    trainer.fit(task, data)
    run = project.Run("run")
    assert (run.summary["status"], run.summary["step"], task.updates) == ("finished", 10, 0)
    assert set(run.metrics["train/lr"]) == {0.0005}
    torch.testing.assert_close(task.state_dict(), before, rtol=0, atol=0)


def test_the_scaler_comes_back_on_resume():
    whole = project.fit("toy.yaml", with_scaler(2.0**21))
    assert 0 < checkpoint(whole)["updates"] < 9
    with interrupted_in(2):
        project.fit("toy.yaml", with_scaler(2.0**21, run_dir="run"))
    assert_same_run(whole, project.resume("run"))


def test_clipping_sees_unscaled_gradients_with_a_fused_optimizer():
    shared = {"trainer.gradient_clip_val": 0.1, "model.network.dropout": 0}
    plain = project.fit("toy.yaml", shared)
    scaled = project.fit("toy.yaml", with_scaler(256.0, **shared, **{"model.optimizer.fused": True}))
    torch.testing.assert_close(checkpoint(scaled)["state_dict"], checkpoint(plain)["state_dict"], atol=2e-3, rtol=0)


def test_overfit_batches_repeats_the_same_batches(monkeypatch):
    seen, loss = [], Classifier.loss
    monkeypatch.setattr(
        Classifier, "loss", lambda task, out, y: seen.append(task.training and y.tolist()) or loss(task, out, y)
    )
    project.fit("toy.yaml", {"trainer.overfit_batches": 2, "trainer.max_steps": 3})
    assert seen[0] and seen[0:2] == seen[2:4] == seen[4:6]
