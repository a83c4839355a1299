import os

import pytest

from project.core.commands.submit import as_option
from project.core.errors import InputError
from project.core.slurm.resources import layout, with_variables


def parsed(text):
    return dict(map(as_option, text.split()))


def laid_out(text, devices=1):
    return layout({"trainer.num_nodes": 1, "trainer.devices": devices}, with_variables(parsed(text)))


@pytest.mark.parametrize(
    "asked, expected",
    [
        ("nodes=2 gpus=8", "nodes=2 gpus-per-node=4 ntasks-per-node=4"),
        ("nodes=2 gpus=a100:4,h100:2", "nodes=2 gpus-per-node=a100:2,h100:1 ntasks-per-node=3"),
        ("gpus=3 gres=gpumem:10g", "nodes=1 gpus-per-node=3 ntasks-per-node=3 gres=gpumem:10g"),
        ("gpus-per-task=1 ntasks-per-node=4", "nodes=1 gpus-per-node=4 ntasks-per-node=4"),
        ("gpus-per-task=v100:1", "nodes=1 gpus-per-node=v100:2 ntasks-per-node=2"),
        ("gres=nvme:100,gpu:1g.10gb:3", "nodes=1 gres=nvme:100,gpu:1g.10gb:3 ntasks-per-node=3"),
        ("gres=gpu", "nodes=1 gres=gpu ntasks-per-node=1"),
        ("gres=gpu:a100", "nodes=1 gres=gpu:a100 ntasks-per-node=1"),
        ("gres=gpu:0", "nodes=1 gres=gpu:0 ntasks-per-node=2"),
        ("nodes=3", "nodes=3 ntasks-per-node=2"),
    ],
)
def test_each_gpu_gets_a_task_that_sees_all_of_its_node(asked, expected):
    assert laid_out(asked, devices=2) == parsed(expected)


@pytest.mark.parametrize(
    "asked, message",
    [
        ("nodes=2 gpus=7", "evenly"),
        ("nodes=2-4 gpus=8", "one whole number"),
        ("gpus-per-node=8 ntasks-per-node=1", "hold 8 GPUs and run 1 tasks"),
        ("gpus-per-task=2", "a task trains on one GPU"),
        ("gpus=2 gres=gpu:2", "both ask"),
        ("gpus-per-node=2 gpu-bind=single:1", "cannot see the others"),
        ("tres-per-task=gres/gpu=1", "cannot see the others"),
        ("ntasks=4", "all nodes alike"),
    ],
)
def test_a_job_that_would_waste_gpus_or_die_after_its_wait_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        laid_out(asked)


def test_variables_count_where_the_options_are_silent():
    os.environ.update(SBATCH_GPUS="4", SBATCH_TIMELIMIT="7")
    assert laid_out("nodes=2") == parsed("nodes=2 gpus-per-node=2 ntasks-per-node=2 time=7")
    assert laid_out("gres=gpu:1 time=60") == parsed("nodes=1 gres=gpu:1 ntasks-per-node=1 time=60")
