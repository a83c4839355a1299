import copy

import pytest
import torch

import project

from tests.helpers import small


def test_deep_mlp_equals_a_plain_loop(files):
    trainer, task, data = project.build(
        "deep_mlp", small("deep_mlp", files, run_dir="run") | {"trainer.log_every_n_steps": 1}
    )
    network = copy.deepcopy(task.network)
    trainer.fit(task, data)
    optimizer, source, losses = (
        torch.optim.Adam(network.parameters(), 1e-3),
        data.source("train", 8, torch.device("cpu")),
        [],
    )
    for step in range(6):
        x, _ = source.take(step, slice(0, source.size(step)))
        optimizer.zero_grad()
        (loss := ((network(x) - x.cos()) ** 2).mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert list(project.Run("run").metrics["train/loss"]) == pytest.approx(losses, rel=1e-5)


def test_deep_mlp_has_its_stated_size():
    _, task, data = project.build("deep_mlp", {"data.samples": 1000})
    assert sum(p.numel() for p in task.parameters()) == 577_892
    assert 9.9 < data.splits["train"].x.abs().max() <= 10
