import json
from pathlib import Path

import pytest

from project.settings.compose import compose, recipes
from project.tools import bench as measuring

from tests.helpers import small, wandb_records


def test_it_sets_variants_side_by_side_in_a_table_json_and_wandb(cli):
    grid = ["--grid", "trainer.precision=32-true,bf16-mixed"]
    printed = cli("bench", "--config", "toy.yaml", *grid, "--wandb.mode", "offline", "--output", "out/bench.json")
    report = json.loads(Path("out/bench.json").read_text())
    assert [result["precision"] for result in report["results"]] == [
        "32-true",
        "bf16-mixed",
    ] and "bf16-mixed" in printed
    assert report["repeats"] == 10 and report["results"][0]["peak_memory_bytes"] > 2**26
    assert "bench/train_per_second.median" in str(wandb_records("out"))
    assert not Path("runs").exists()


@pytest.mark.parametrize("recipe", recipes())
def test_it_measures_any_recipe(recipe, files):
    result = measuring.measure(compose(recipe, small(recipe, files)), steps=1, repeats=2)
    assert 0 < result["data_share"] < 1 and result["inference_per_second"]["min"] > 0
    assert result["train_per_second"]["median"] < result["train_per_second_without_data"]["median"]
