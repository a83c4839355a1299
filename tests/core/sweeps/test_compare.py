import csv
import statistics
from pathlib import Path

import pytest

import project
from project.core.runs.files import write_json
from project.core.runs.folder import append_row, write_config
from project.core.settings.compose import nest
from project.core.sweeps.grid import folder_name


@pytest.mark.slow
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
    printed = cli("compare", "all", "--csv", "all.csv")
    assert "std" in printed and "batch_size" not in printed
    assert [row["run"] for row in csv.DictReader(Path("all.csv").read_text().splitlines())] == list(frame["run"])


@pytest.mark.slow
def test_users_text_stays_text_and_a_damaged_run_is_left_out(cli, refused):
    assert "no runs" in refused("compare", ".")
    for name in ("=1+1", "[bold]$^$\x1b", "damaged"):
        project.fit("toy.yaml", {"run_dir": f"all/{name}"})
    Path("all/damaged/summary.json").write_text("{")
    printed = cli("compare", "all", "--csv", "all.csv")
    assert "[bold]$^$\\x1b" in printed and "damaged" not in printed
    assert "\n'=1+1," in Path("all.csv").read_text()


def stored(name, settings, metric="val_loss", value=1.0, higher=False):
    """The folder of a plain module's run, which has no `data` section."""
    folder = Path("all", name)
    write_config(folder, nest({"model": "lab.Module", "data": None, "seed_everything": 0} | settings))
    logged = {metric or "fid": value} if value else {}
    summary = {"status": "finished", "step": 20000, "train_seconds": 123.456, "metrics": logged, "final": logged}
    write_json(folder / "summary.json", summary | {"best": logged, "main_metric": metric, "higher_is_better": higher})
    for file in ("metadata.json", "data.json"):
        write_json(folder / file, {})
    append_row(folder, {"step": 20000} | logged)


def test_a_repeated_seed_is_one_sample():
    for name, seed, value in [("a", 0, 1.0), ("again", 0, 2.0), ("b", 1, 4.0)]:
        stored(name, {"seed_everything": seed}, value=value)
    (group,) = project.compare("all", by_seed=True).to_dict("records")
    assert group == {"seeds": 2, "metric": "val_loss", "mean": 2.75, "std": statistics.stdev([1.5, 4])}


def test_any_metric_or_none_will_do(cli):
    stored("silent", {"seed_everything": 1}, metric=None, value=None)
    stored("unranked", {"seed_everything": 2}, metric=None, value=31.5)
    assert "31.5" in cli("compare", "all")
    stored("worse", {"model.lr": 1}, metric="mAP", value=0.25, higher=True)
    stored("better", {"model.lr": 2}, metric="mAP", value=0.5, higher=True)
    assert "by mAP" in cli("compare", "all", "--csv", "all.csv")
    assert list(project.compare("all")["run"]) == ["better", "worse", "silent", "unranked"]


@pytest.mark.parametrize("count", [1, 2, 4, 12])
def test_it_fits_in_80_columns_and_still_names_each_run_and_setting(cli, count):
    for number in range(3):
        settings = {f"model.optimizer.setting_{key}": 0.25 + number + 10 * key for key in range(count)}
        settings["seed_everything"] = number
        stored(folder_name(settings), settings, "val/accuracy", 0.91234 + number)
    lines = cli("compare", "all").splitlines()
    assert max(map(len, lines)) <= 80
    first_column = "".join(line.split()[0] for line in lines if line.strip())
    assert all(folder.name in first_column for folder in Path("all").iterdir())
    assert all(
        str(1.25 + 10 * key) in "".join(lines) for key in range(count if count < 5 else 1)
    ) and "0.91234" in "".join(lines)


def test_a_path_that_is_no_folder_is_refused(refused):
    assert all("is not a folder" in refused("compare", path) for path in ("~nobody-has-this-name", "x" * 5000))
