import copy

import pytest
import torch

import project
from project.networks.checkpointed_mlp import CheckpointedMLP

from tests.helpers import small


def test_it_has_its_stated_size():
    assert sum(p.numel() for p in project.build("checkpointed_mlp")[1].parameters()) == 12_103_690


def test_checkpointing_recomputes_the_blocks_and_changes_no_gradient():
    network, x, results = CheckpointedMLP(8, 3, width=16, blocks=3), torch.randn(5, 8), {}
    calls = []
    network.blocks[0].register_forward_pre_hook(lambda *_: calls.append(network.checkpointing))
    for network.checkpointing in (True, False):
        results[network.checkpointing] = torch.autograd.grad(network(x).square().sum(), list(network.parameters()))
    torch.testing.assert_close(results[True], results[False], rtol=0, atol=0)
    assert calls == [True, True, False]


def test_the_recipe_equals_a_plain_loop_with_a_short_last_window(files):
    overrides = small("checkpointed_mlp", files, run_dir="run") | {"data.drop_last": False, "trainer.max_steps": 10}
    trainer, task, data = project.build("checkpointed_mlp", overrides)
    network = copy.deepcopy(task.network)
    trainer.fit(task, data)
    optimizer, source = torch.optim.AdamW(network.parameters(), 1e-2), data.source("train", 16, torch.device("cpu"))
    means = [0, 0]
    for step in range(10):
        x, y = source.take(step, slice(0, 6 if step % 5 == 4 else 16))
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(network(x), y)).backward()
        optimizer.step()
        means[step // 5] += loss.item() * len(y) / 70
    assert list(project.Run("run").metrics["train/epoch_loss"].dropna()) == pytest.approx(means, rel=1e-5)
    torch.testing.assert_close(task.network.state_dict(), network.state_dict(), atol=2e-5, rtol=0)
