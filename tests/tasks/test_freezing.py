"""`model.freeze` and `model.rates`, against a plain loop."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import project

from tests.helpers import assert_same_run, checkpoint, interrupted_in

pytestmark = pytest.mark.slow


class Normed(nn.Sequential):
    def __init__(self, inputs: int, outputs: int):
        super().__init__(
            nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, outputs)
        )


NORMED = {"model.network": f"{__name__}.Normed"}


@pytest.mark.parametrize("freeze", [["0", "network.1.*"], 0.4])
def test_it_trains_as_a_loop_with_two_rates_and_a_batch_norm_in_eval_mode(freeze):
    settings = {"model.freeze": freeze, "model.rates": {"4.*": 3}, "model.schedule": None, "model.average": None}
    settings |= {"data.batch_size": 50, "trainer.accumulate_grad_batches": 1, "trainer.max_steps": 4}
    trainer, task, data = project.build("toy.yaml", NORMED | settings | {"validate_every": 2})
    reference, before = copy.deepcopy(task.network).train(), copy.deepcopy(task.network.state_dict())
    trainer.fit(task, data)

    reference[1].eval()
    groups = [{"params": reference[layer].parameters(), "lr": lr} for layer, lr in ((2, 0.1), (3, 0.1), (4, 0.3))]
    optimizer = torch.optim.SGD(groups, 0.1, momentum=0.9)
    x, y = data.splits["train"].gather(torch.arange(50))
    for _ in range(4):
        optimizer.zero_grad()
        F.cross_entropy(reference(x), y).backward()
        optimizer.step()
    after = task.network.state_dict()
    torch.testing.assert_close(after, reference.state_dict())
    assert [name for name in after if name[0] in "01" and not after[name].equal(before[name])] == []
    assert after["3.num_batches_tracked"] == 4


def test_frozen_layers_stay_the_parents_through_a_resume_and_in_the_average(capsys):
    parent = project.fit("toy.yaml", NORMED | {"run_dir": "parent"}).load().network.state_dict()
    settings = NORMED | {"init_from": "parent", "model.freeze": ["[01].*"], "model.rates": {"4": 0.5}}
    project.fit("toy.yaml", settings | {"run_dir": "whole"})
    assert "72 of the parameters are frozen" in capsys.readouterr().out
    with interrupted_in(7):
        project.fit("toy.yaml", settings | {"run_dir": "stopped"})
    assert_same_run("whole", project.resume("stopped"))
    weights = checkpoint("stopped")["state_dict"]
    for prefix in ("network", "averaged"):
        kept = [name for name, value in parent.items() if weights[f"{prefix}.{name}"].equal(value)]
        assert kept == [name for name in parent if name[0] in "01"]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("freeze", '["0.wieght"]', "matches no parameter; did you mean 0.weight?"),
        ("freeze", '["*"]', "nothing would be trained"),
        ("freeze", "2", "below 1, not 2"),
        ("rates", '{"encoder": 2}', "the pattern encoder matches no parameter"),
        ("rates", '{"0.*": -1}', "cannot be negative"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(key, value, message, refused):
    assert message in refused("fit", "--config", "toy.yaml", f"--model.{key}", value)
