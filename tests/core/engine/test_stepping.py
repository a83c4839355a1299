import random
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, TensorDataset

import project

from tests.helpers import assert_same_run, crashing_in, interrupted_in
from tests.toy import Net


def test_it_yields_every_step_and_ends_as_fit_does():
    whole, seen = project.fit("toy.yaml", {"trainer.log_every_n_steps": 1}), []
    for step, loss, model, average, optimizer, scheduler in project.train_iter(
        "toy.yaml", {"run_dir": "run", "trainer.log_every_n_steps": 1}
    ):
        seen.append((step, loss))
        assert model is not average and scheduler.get_last_lr()[0] == optimizer.param_groups[0]["lr"]
        model.eval()(torch.randn(2, 6))  # neither the mode nor the draw may reach the run
    assert seen == list(zip(whole.metrics["step"], whole.metrics["train/loss"], strict=True))
    assert_same_run(whole, "run")


@pytest.mark.slow
def test_leaving_early_saves_and_ends_the_thread():
    threads = set(threading.enumerate())
    for stats in project.train_iter("toy.yaml", {"run_dir": "run"}):
        if stats.iter == 3:
            break
    assert not [thread for thread in set(threading.enumerate()) - threads if "train" in thread.name]
    assert [project.Run("run").summary[key] for key in ("status", "step")] == ["interrupted", 3]
    assert_same_run(project.fit("toy.yaml"), project.resume("run"))


def test_an_error_inside_reaches_the_caller():
    with crashing_in(2):
        list(project.train_iter("toy.yaml"))


def test_several_devices_are_refused():
    with pytest.raises(project.InputError, match="one device"):
        next(project.train_iter("toy.yaml", {"trainer.devices": 2}))


class Noisy(Dataset):
    def __len__(self):
        return 30

    def __getitem__(self, index):
        return np.full(6, index % 3 - 1.0) + 0.1 * (
            np.random.rand() + random.random() + torch.rand(()).item()
        ), index % 3


def own_parts():
    torch.manual_seed(0)
    return dict(network=Net(6, 3), dataset=Noisy(), val_dataset=Noisy())


@pytest.mark.slow
def test_a_network_and_data_set_of_ones_own_learn():
    parts = own_parts()
    *_, last = project.train_iter(
        overrides={"trainer.max_steps": 150, "model.optimizer.lr": 0.02, "data.batch_size": 16, "run_dir": "run"},
        **parts,
    )
    assert last.model is parts["network"] and project.Run("run").summary["final"]["val/accuracy"] == 1
    assert project.Run("run").load(network=Net(6, 3))(torch.ones(1, 6)).argmax() == 2
    with pytest.raises(project.InputError, match="pass `network=` again"):
        project.Run("run").load()


@pytest.mark.slow
def test_random_transforms_repeat_in_workers_and_after_a_resume():
    with interrupted_in(3):
        project.fit("toy.yaml", {"run_dir": "run", "data.num_workers": 1}, **own_parts())
    assert_same_run(project.fit("toy.yaml", **own_parts()), project.resume("run", **own_parts()))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("x", "y", "message"), [(torch.nan, 0, "sample 1 has a NaN"), (0, 3, "sample 1 has a label out of")]
)
def test_a_bad_sample_is_named(x, y, message, workers):
    dataset = TensorDataset(torch.zeros(64, 6), torch.zeros(64, dtype=torch.long))
    dataset.tensors[0][1], dataset.tensors[1][1] = x, y
    with pytest.raises(project.InputError, match=f"^train {message}"):
        project.fit("toy.yaml", {"data.classes": 3, "data.num_workers": workers}, dataset=dataset)
