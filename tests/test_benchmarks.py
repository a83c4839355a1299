import os
import time
from functools import partial

import pytest
import torch

from project.core.errors import InputError

from benchmarks import gpu
from benchmarks.__main__ import main
from benchmarks.processes import apart

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_every_stage_of_make_gpu_runs_in_a_rehearsal(capsys):
    assert main(["gpu", "--rehearse"]) == 0
    printed = capsys.readouterr().out
    assert "not measured" not in printed and "bit for bit: met" in printed and "tests collected" in printed
    assert printed.count("TFLOP/s") == 5 and "test accuracy" in printed and "plain compiled loop" in printed


def stage(fault, rehearsal=False):
    yield "a figure"
    fault()


def refuse():
    raise InputError("there is\nno data")


def test_it_goes_on_after_a_crash_a_hang_and_missing_data(monkeypatch, capsys):
    faults = {"crash": partial(os._exit, 9), "hang": partial(time.sleep, 600), "data": refuse, "sound": int}
    stages = {name: (partial(stage, fault), 2 if name == "hang" else 60) for name, fault in faults.items()}
    monkeypatch.setattr(gpu, "STAGES", stages)
    monkeypatch.setattr(gpu, "apart", partial(apart, start="fork"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert main(["gpu"]) == 1
    assert capsys.readouterr().out.splitlines()[4:] == [
        "a figure",
        "| crash | | | **failed**: exit status 9 | |",
        "a figure",
        "| hang | | | **failed**: stopped after 2 s | |",
        "a figure",
        "| data | | | not measured: there is no data | |",
        "a figure",
    ]


def test_without_a_gpu_it_says_so(capsys):
    assert main(["gpu"]) == 1 and "no CUDA device" in capsys.readouterr().out
