import json
from pathlib import Path

import pytest
import torch
from lightning import Trainer

from project.core.profiling import bench as measuring
from project.core.settings.compose import compose, recipes

from tests.helpers import small, wandb_records

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_it_sets_variants_side_by_side_in_a_table_json_and_wandb(cli):
    grid = ["--grid", "trainer.precision=32-true,bf16-mixed"]
    printed = cli(
        "bench", "--config", "toy.yaml", *grid, "--wandb.mode", "offline", "--output", "out/bench.json", "--trace"
    )
    report = json.loads(Path("out/bench.json").read_text())
    assert [result["precision"] for result in report["results"]] == [
        "32-true",
        "bf16-mixed",
    ] and "bf16-mixed" in printed
    assert report["repeats"] == 10 and report["results"][0]["peak_memory_bytes"] > 2**26
    assert "bench/train_per_second.median" in str(wandb_records("out"))
    for row in range(2):
        events = json.loads(Path(f"out/bench.trace{row}.json").read_text())["traceEvents"]
        assert sum(event["name"] == "Optimizer.step#SGD.step" for event in events) == 5
    assert not Path("runs").exists()


@pytest.mark.parametrize("recipe", recipes())
@pytest.mark.exhaustive
def test_it_measures_any_recipe(recipe, files, monkeypatch):
    monkeypatch.setattr(measuring, "matmul_rate", lambda trainer: 1e9)
    result = measuring.measure(compose(recipe, small(recipe, files)), steps=1, repeats=2)
    assert 0 < result["data_share"] < 1 and result["inference_per_second"]["min"] > 0
    assert result["train_per_second"]["median"] < result["train_per_second_without_data"]["median"]
    assert 0 < result["flops_per_second"]["median"] == pytest.approx(result["matmul_share"] * 1e9)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16-mixed", torch.bfloat16), ("64-true", torch.float64)])
def test_the_rate_of_products_is_measured_in_the_runs_precision(precision, dtype, monkeypatch):
    clock, dtypes = [0.0], set()

    def multiply(a, b, out):  # at 100 GFLOP/s, after a start of 1 ms
        dtypes.add(a.dtype)
        clock[0] += 0.001 + 2 * len(a) ** 3 / 1e11

    trainer = Trainer(accelerator="cpu", precision=precision, logger=False)
    monkeypatch.setattr(torch, "mm", multiply)
    monkeypatch.setattr(measuring, "perf_counter", lambda: clock[0])
    assert 0.9e11 < measuring.matmul_rate(trainer) < 1e11 and dtypes == {dtype}
