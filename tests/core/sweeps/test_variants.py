import shlex
import shutil
from pathlib import Path

import pytest

import project
from project.core.errors import InputError
from project.core.sweeps.compare import Comparison
from project.core.sweeps.table import Table
from project.core.sweeps.variants import with_variants

SWEEP = ["sweep", "--config", "toy.yaml", "--run_dir", "all", "--grid", "config=slow.yaml,adam.yaml"]


@pytest.fixture(autouse=True)
def overlays(isolated):
    Path("slow.yaml").write_text("model: {optimizer: {lr: 0.001}}\ntrainer: {max_steps: 7}")
    Path("adam.yaml").write_text("model: {optimizer: {class_path: torch.optim.Adam, lr: 0.05}}")


def names(*variants):
    return list(with_variants({}, {}, {"config": list(variants)})[1]["variant"])


def test_a_variant_lies_between_the_base_and_the_overrides():
    base, grid = with_variants({"a": 1, "trainer.max_steps": 1}, {"model.optimizer.lr": 3}, {"config": "slow.yaml"})
    assert grid == {"variant": ["slow"]}
    assert base.of({"variant": "slow", "a": 2}) == {
        "a": 2,
        "trainer.max_steps": 7,
        "model.optimizer.lr": 3,
        "variant": "slow",
    }


def test_each_has_the_shortest_name_that_is_its_own():
    Path("other").mkdir()
    shutil.copy("slow.yaml", "other")
    Path("named.yaml").write_text("variant: LSTM (ours)")
    assert names("slow.yaml", Path("adam.yaml"), "debug", "slow.yaml") == ["slow", "adam", "debug"]
    assert names("slow.yaml", "other/slow.yaml", "named.yaml") == ["slow", "other/slow", "LSTM (ours)"]
    assert names(["slow.yaml", "debug"], ["adam.yaml", "debug"]) == ["slow", "adam"]
    assert names(["slow.yaml", "debug"], "slow.yaml") == ["slow+debug", "slow"]
    with pytest.raises(InputError, match="two variants would be called LSTM"):
        names("named.yaml", ["slow.yaml", "named.yaml"])


@pytest.mark.parametrize(
    ("grid", "message"), [("slo.yaml", "no config file"), ("", "takes recipes"), ("[]", "takes recipes")]
)
def test_bad_variants_are_refused(refused, grid, message):
    assert message in refused(*SWEEP[:-1], f"config={grid}") and not Path("all").exists()


@pytest.mark.slow
def test_folders_and_rows_carry_the_name_and_a_trial_that_never_began_is_missed():
    grid = {"config": ["slow.yaml", "adam.yaml"], "seed_everything": [0, 1]}
    project.sweep("toy.yaml", grid, "all", {"trainer.max_steps": 3})
    folders = sorted(Path("all").glob("[!.]*/"))
    assert [path.name[:-7] for path in folders if path.is_dir()] == [
        "adam-seed=0",
        "adam-seed=1",
        "slow-seed=0",
        "slow-seed=1",
    ]
    assert list(project.compare("all")["step"]) == [3] * 4
    assert {row["variant"]: row["runs"] for row in Table(Comparison(["all"])).rows()} == {"adam": 2, "slow": 2}
    for path in [path for path in folders if path.is_dir()][1:]:
        shutil.rmtree(path)
    table = Table(Comparison(["all"]))
    assert [(row["variant"], row["runs"], row["missing"]) for row in table.rows()] == [("adam", 1, 1), ("slow", 0, 2)]
    assert "Runs missing from slow: 2 not started." in table.notes()


@pytest.mark.slow
def test_variants_are_a_choice_in_a_search_with_folds(cli, refused):
    pytest.importorskip("optuna")
    plain = ["--model", "tests.plain.Model", "--data", "tests.core.sweeps.test_sweep.Folded", "--trainer.max_epochs", 1]
    for name, size in [("small", 2), ("large", 11)]:
        Path(f"{name}.yaml").write_text(f"trainer: {{limit_train_batches: {size}}}")
    words = ["sweep", *plain, "--run_dir", "all", "--grid", "config=small.yaml,large.yaml", "--search", 2, "--folds", 2]
    assert "with variant=" in cli(*words)
    assert sorted(project.compare("all", by_seed=True)[["variant", "folds"]].values.tolist()) == [
        ["large", 2],
        ["small", 2],
    ]
    Path("large.yaml").write_text("trainer: {limit_train_batches: 3}")
    assert "trainer.limit_train_batches of large" in refused(*words)


@pytest.mark.slow
def test_a_job_has_its_own_copy_of_the_variants(cli, refused, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_: None)  # no sbatch, so the script is left
    assert "no sbatch" in refused("submit", *SWEEP[1:], "--validate_every", 2)
    Path("slow.yaml").unlink()
    line = next(line for line in Path("all/job.sh").read_text().splitlines() if " sweep " in line)
    words = shlex.split(line)
    cli(*words[words.index("sweep") : words.index("--parallel=1") + 1])
    assert sorted(project.compare("all")[["variant", "step"]].values.tolist()) == [["adam", 10], ["slow", 7]]
