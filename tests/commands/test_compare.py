import csv
import statistics
from pathlib import Path

import pytest
from PIL import Image

import project


def test_it_shows_what_differs_best_first_with_the_spread_over_seeds(cli):
    runs = {
        (rate, seed): project.fit(
            "toy.yaml", {"model.optimizer.lr": rate, "seed_everything": seed, "run_dir": f"all/{rate}/{seed}"}
        )
        for rate in (0.0, 0.1)
        for seed in (0, 1)
    }
    scores = {key: run.summary["best"]["val/accuracy"] for key, run in runs.items()}
    frame = project.compare("all")
    assert list(frame.columns[:4]) == ["run", "model.optimizer.lr", "seed_everything", "best val/accuracy"]
    assert list(frame["best val/accuracy"]) == sorted(scores.values(), reverse=True)
    best = project.compare("all", by_seed=True).iloc[0]
    pair = [scores[0.1, 0], scores[0.1, 1]]
    assert [best[key] for key in ("model.optimizer.lr", "seeds", "mean", "std")] == pytest.approx(
        [0.1, 2, statistics.mean(pair), statistics.stdev(pair)]
    )
    printed = cli("compare", "all", "--csv", "all.csv", "--plot", "all.png")
    assert "std" in printed and "batch_size" not in printed
    assert [row["run"] for row in csv.DictReader(Path("all.csv").read_text().splitlines())] == list(frame["run"])
    assert Image.open("all.png").size == (1200, 400)


def test_users_text_stays_text_and_a_damaged_run_is_left_out(cli, refused):
    assert "no runs" in refused("compare", ".")
    for name in ("=1+1", "[bold]$^$\x1b", "damaged"):
        project.fit("toy.yaml", {"run_dir": f"all/{name}"})
    Path("all/damaged/summary.json").write_text("{")
    printed = cli("compare", "all", "--csv", "all.csv", "--plot", "all.svg")
    assert "[bold]$^$\\x1b" in printed and "damaged" not in printed
    assert "\n'=1+1," in Path("all.csv").read_text()
