"""Every command, crossed with a change to each of the four parts of a run: settings, code, data and checkpoint."""

import importlib
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch.utils.data import DataLoader, Dataset, TensorDataset

import project
from project.cli import main
from project.core.errors import InputError
from project.core.runs.folder import RunFolder, lock

from tests import plain
from tests.helpers import assert_same_run, flags, interrupted_in, run_process

pytestmark = pytest.mark.slow

HELPER = "def bend(x):\n    return x.{}()\n"
MINE = """
import lightning as L, numpy as np, torch
from torch.utils.data import DataLoader, TensorDataset, random_split

class Model(L.LightningModule):
    def __init__(self, lr: float = 0.5, scale: float = 1.0, api_key: str = ""):
        super().__init__()
        self.lr, self.scale, self.layer = lr, scale, torch.nn.Linear(3, 1)
    def forward(self, x):
        import helper
        return helper.bend(self.layer(x)) * self.scale
    def training_step(self, batch):
        return (self(batch[0]) - batch[1]).square().mean()
    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch) + self.global_step)  # so the best is not the last
    def test_step(self, batch):
        self.log("test_loss", self.training_step(batch))
    def predict_step(self, batch):
        return self(batch[0])
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)

class Data(L.LightningDataModule):
    def __init__(self, path: str = "points.npz", num_workers: int = 0):
        super().__init__()
        self.path, self.num_workers = path, num_workers
    def setup(self, stage):
        whole = TensorDataset(*map(torch.from_numpy, np.load(self.path).values()))
        self.parts = random_split(whole, [0.6, 0.2, 0.2], torch.Generator().manual_seed(0))
    def train_dataloader(self):
        return DataLoader(self.parts[0], 8, shuffle=True, num_workers=self.num_workers)
    def val_dataloader(self):
        return DataLoader(self.parts[1], 8)
    def test_dataloader(self):
        return DataLoader(self.parts[2], batch_size=8)
    predict_dataloader = test_dataloader
"""
SHORT = {"trainer.accelerator": "cpu", "trainer.max_steps": 4, "validate_every": 2}
OWN = SHORT | {"model": "mine.Model", "data": "mine.Data"}


def points(path="points.npz", seed=0, rows=40):
    values = np.random.default_rng(seed).normal(size=(rows, 4)).astype(np.float32)
    np.savez(path, x=values[:, :3], y=values[:, 3:])


def write(name, text):
    """As if a new process had been started after the edit."""
    Path(f"{name}.py").write_text(text)
    sys.modules.pop(name, None)
    importlib.invalidate_caches()


@pytest.fixture(autouse=True)
def lab(isolated, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(RunFolder, "plot", lambda run: Figure((1, 1)))
    write("helper", HELPER.format("tanh"))
    write("mine", MINE)
    points()
    yield
    for name in ("mine", "helper"):
        sys.modules.pop(name, None)


def fit(folder="run", **more):
    return project.fit(overrides=OWN | {"run_dir": folder} | more)


def stopped(overrides=OWN, **objects):
    with interrupted_in(3):
        project.fit(overrides=overrides | {"run_dir": "run"}, **objects)


# Each returns the words that it adds to a command.
CHANGES = {
    "nothing": lambda: write("helper", f'"""A docstring."""\n{HELPER.format("tanh")}# and a comment') or [],
    "settings": lambda: ["--model.scale", 2.0],
    "code": lambda: write("helper", HELPER.format("sin")) or [],
    "data": lambda: points(seed=1) or [],
    "checkpoint": lambda: ["--checkpoint", "last"],
}
QUIET, CODE, DATA = (0, None), (0, "code has changed since the run last started, in helper"), (2, "has changed since")
SETTINGS, LAST = (0, "not the run's own settings (model.scale)"), (0, "not the best checkpoint")
# The exit status and what is said, after each of the changes. None: the command has no way to meet that change.
TABLE = {
    "test": [QUIET, SETTINGS, CODE, DATA, LAST],
    "validate": [QUIET, SETTINGS, CODE, DATA, LAST],
    "predict": [QUIET, QUIET, CODE, DATA, QUIET],
    "export": [QUIET, None, CODE, QUIET, QUIET],
    "resume": [QUIET, (2, "model.scale cannot change"), CODE, DATA, None],
}


@pytest.mark.parametrize("command", TABLE)
def test_each_command_notices_each_change(command, cli, capsys):
    stopped() if command == "resume" else fit()
    cli("test", "run")
    shutil.copytree("run", "before")
    for (change, make), expected in zip(CHANGES.items(), TABLE[command], strict=True):
        if expected is None:
            continue
        shutil.rmtree("run")
        shutil.copytree("before", "run")
        write("helper", HELPER.format("tanh"))
        points()
        words = [command, "run", *make(), *(["--format", "safetensors"] if command == "export" else [])]
        status, said = main(list(map(str, words))), capsys.readouterr().err
        assert status == expected[0] and (expected[1] in said if expected[1] else "note:" not in said), (change, said)
        run, before = RunFolder("run"), RunFolder("before")
        if command != "resume" or status:
            assert run.summary == before.summary and run.evaluations[0] == before.evaluations[0], change
        if command == "test":
            figures = {one.metrics["test_loss"] for one in run.evaluations}
            assert len(figures) == 1 + (change in ("settings", "code", "checkpoint")), change


@pytest.mark.parametrize(
    "change, column",
    [
        ("nothing", None),
        ("settings", "model.scale"),
        ("code", "code"),
        ("data", "data_version"),
        ("checkpoint", "data_version"),
    ],
)
def test_compare_averages_only_what_differs_in_the_seed(change, column, capsys):
    start = {"init_from": "parent"} if change == "checkpoint" else {}
    if start:
        fit("parent")
    fit("all/0", **start)
    more = {"model.scale": 2.0} if change == "settings" else {}
    if start:
        shutil.rmtree("parent")
        fit("parent", seed_everything=5)
    CHANGES[change]()
    fit("all/1", seed_everything=1, **start, **more)
    table = project.compare("all", by_seed=True)
    assert list(table["seeds"]) == ([1, 1] if column else [2]) and table.columns[0] == (column or "seeds")
    if change == "code":
        assert "the code differs in helper" in capsys.readouterr().err
        assert list(project.compare("all", by_seed=True, ignore="code")["seeds"]) == [2]


def test_a_sweep_keeps_other_code_apart_stops_at_other_data_and_may_be_renamed(cli, refused):
    def sweep(folder, seeds):
        return ["sweep", *flags(OWN), "--run_dir", folder, "--grid", f"seed_everything={seeds}"]

    cli(*sweep("first", "0"))
    Path("first").rename("all")
    points(seed=1)
    assert "the data in data.path has changed since the sweep" in refused(*sweep("all", "0,1"))
    points()
    CHANGES["code"]()
    assert "code=" in cli(*sweep("all", "0,1"))
    assert list(project.compare("all", by_seed=True)["seeds"]) == [1, 1]


def test_a_search_stops_at_a_mistyped_monitor_and_a_full_disk_and_then_finishes(cli):
    fault = "import os\ndef bend(x):\n    if os.path.exists('fault'):\n        raise OSError(int(open('fault').read()), 'no')\n    return x\n"
    write("helper", fault)
    words = ["sweep", *flags(OWN), "--run_dir", "all", "--search", 2, "--grid", "model.lr=log(1e-3,0.1)"]
    assert "did you mean val_loss" in cli(*words, "--monitor", "val_los", "--monitor_mode", "min", status=2)
    Path("fault").write_text("28")
    assert "the disk is full" in cli(*words, status=1)
    assert list(project.compare("all")["status"]) == ["failed"]
    Path("fault").unlink()
    (last,) = Path("all").glob("*/checkpoints/last.ckpt")
    whole = last.read_bytes()
    last.write_bytes(whole[:100])
    cli(*words)
    assert list(project.compare("all")["status"]) == ["finished", "failed"]
    last.write_bytes(whole)
    cli(*words)
    assert list(project.compare("all")["status"]) == ["finished"] * 2


def test_a_run_whose_process_is_dead_is_killed():
    run = fit("all/run")
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"status": "running"}))
    assert list(project.compare("all")["status"]) == ["killed"]
    held = lock(run.path)
    assert list(project.compare("all")["status"]) == ["running"]
    held.release()


def test_a_moved_file_is_the_runs_own_another_is_apart_and_a_grown_one_is_refused(cli, refused):
    run = fit()
    Path("points.npz").rename("moved.npz")
    cli("test", "run", "--data.path", "moved.npz")
    own = run.summary["metrics"]["test_loss"]
    points("other.npz", seed=1)
    cli("test", "run", "--data.path", "other.npz")
    assert run.summary["metrics"]["test_loss"] == own != run.evaluations[1].metrics["test_loss"]
    points("grown.npz", rows=60)
    assert "has trained on at least" in refused("test", "run", "--data.path", "grown.npz")


def test_a_test_step_that_is_written_after_the_training_counts_but_keeps_runs_apart(cli):
    for seed in (0, 1):
        fit(f"all/{seed}", seed_everything=seed)
    cli("test", "all/0")
    write("mine", MINE.replace('"test_loss", ', '"test_loss", 2 * '))
    cli("test", "all/1")
    assert project.compare("all")["test_loss"].notna().all()
    assert list(project.compare("all", by_seed=True)["seeds"]) == [1, 1]


# Objects from Python


def test_their_arguments_keep_runs_apart_and_must_stay_on_resume():
    import mine

    for seed, rate in enumerate([0.1, 0.2, 0.2]):
        overrides = SHORT | {"run_dir": f"all/{seed}", "seed_everything": seed}
        project.fit(overrides=overrides, model=mine.Model(rate), datamodule=mine.Data())
    table = project.compare("all", by_seed=True)
    assert dict(zip(table["model.lr"], table["seeds"], strict=True)) == {0.1: 1, 0.2: 2}
    stopped(SHORT, model=mine.Model(0.2), datamodule=mine.Data())
    with pytest.raises(InputError, match="model.lr was 0.2 and is now 0.1"):
        project.resume("run", model=mine.Model(0.1), datamodule=mine.Data())
    run = project.resume("run", model=mine.Model(0.2), datamodule=mine.Data(shutil.copy("points.npz", "moved.npz")))
    own = run.test(model=mine.Model(0.2), datamodule=mine.Data())
    other = DataLoader(TensorDataset(torch.ones(4, 3), torch.ones(4, 1)))
    assert (
        own
        != run.test(model=mine.Model(0.2), dataloaders=other)
        != run.test(model=mine.Model(0.2, 2.0), datamodule=mine.Data())
    )
    assert run.summary["metrics"]["test_loss"] == own["test_loss"] and len(run.evaluations) == 3


class Noisy(Dataset):
    """With a random transform, and labels that are in no array."""

    def __init__(self):
        self.rounding, self.wrong = 0.0, ()

    def __len__(self):
        return 320

    def __getitem__(self, index):
        x = torch.randn(6, generator=torch.Generator().manual_seed(index))
        return (x + torch.randn(6) / 9) * (1 + self.rounding), (index + (index in self.wrong)) % 3


@pytest.mark.parametrize("given", ["dataset", "train_dataloaders"])
def test_some_other_labels_are_refused_and_rounding_and_workers_are_not(given):
    def objects(workers=0, **changes):
        vars(dataset := Noisy()).update(changes)
        if given == "dataset":
            return {"dataset": dataset, "network": torch.nn.Linear}
        loader = DataLoader(dataset, 8, shuffle=True, num_workers=workers)
        return {"model": plain.Simple, given: loader, "val_dataloaders": DataLoader(plain.Points(), 8)}

    stopped({"trainer.accelerator": "cpu", "trainer.max_steps": 4}, **objects())
    shutil.copytree("run", "copy")
    with pytest.raises(InputError, match="(?s)has changed since the run began.*inexact=True"):
        project.resume("run", **objects(wrong=range(101, 119)))
    assert not project.resume("run", **objects(1, rounding=1e-5)).metadata["resumes"][-1]["inexact"]
    run = project.resume("copy", inexact=True, **objects(wrong=range(101, 119)))
    assert "has changed" in run.metadata["resumes"][-1]["inexact"][0]
    assert len(project.compare("run", "copy", by_seed=True)) == 2


def test_a_split_that_the_loaders_hook_draws_is_the_same_in_a_later_epoch():
    write(
        "mine", MINE.replace("DataLoader(self.parts[0], 8,", "DataLoader(random_split(self.parts[0], [8, 16])[0], 8,")
    )
    stopped()
    assert_same_run(project.resume("run"), fit("unbroken"))


# The code


@pytest.mark.exhaustive
def test_the_stored_code_gives_the_runs_figure_again(cli):
    run = fit()
    cli("test", "run")
    Path("mine.py").unlink()
    write("helper", HELPER.format("sin"))
    shutil.unpack_archive("run/code/0/template.zip", "old")
    shutil.copytree("run/code/0", "old", dirs_exist_ok=True)
    done = run_process(sys.executable, "-P", "-m", "project.cli", "test", "run", PYTHONPATH="old")
    assert done.returncode == 0 and "note:" not in done.stderr, done.stderr
    assert f"{run.summary['metrics']['test_loss']:.5g}" in done.stdout and len(run.evaluations) == 1


def test_each_version_is_kept_and_the_commit_is_that_of_the_users_repository():
    if not shutil.which("git"):
        pytest.skip("needs git")

    def git(*words):
        return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@b.c", *words], text=True)

    Path(".env").write_text("TOKEN=old")
    for words in (["init", "-q"], ["add", "mine.py", ".env"], ["commit", "--no-verify", "--no-gpg-sign", "-m", "a"]):
        git(*words)
    Path(".env").write_text(f"TOKEN={(token := os.urandom(8).hex())}")
    os.chmod("helper.py", 0o600)
    stopped()
    CHANGES["code"]()
    run = project.resume("run")
    assert run.metadata["git"] == {"commit": git("rev-parse", "HEAD").strip(), "clean": False}
    copies = [Path(f"run/code/{number}/helper.py") for number in (0, 1)]
    assert [copy.read_text() for copy in copies] == [HELPER.format("tanh"), HELPER.format("sin")]
    assert stat.S_IMODE(copies[0].stat().st_mode) == 0o600
    assert not any(token.encode() in file.read_bytes() for file in run.path.rglob("*") if file.is_file())


# What is not ours


@pytest.mark.parametrize("name", ["checkpoints/best.ckpt", "data.json", "code/main.py", "metrics.jsonl"])
def test_a_folder_with_someones_files_is_left_alone(name, refused):
    (file := Path("theirs", name)).parent.mkdir(parents=True)
    file.write_text("theirs")
    assert "would overwrite" in refused("fit", *flags(OWN), "--run_dir", "theirs", "--resume")
    assert file.read_text() == "theirs" and len(list(Path("theirs").iterdir())) == 1


@pytest.mark.parametrize(
    "words",
    [["fit", "--run_dir"], ["fit", "--trainer.default_root_dir"], ["sweep", "--grid", "model.lr=1", "--run_dir"]],
)
def test_a_url_is_no_folder(words, refused):
    assert "a URL" in refused(*words, "s3://bucket/run", *flags(OWN)) and not Path("s3:").exists()


def test_a_secret_stays_in_the_config_which_only_its_owner_can_read(cli):
    stopped(OWN | {"model.api_key": "first-s3cr3t"})
    run = project.resume("run")
    cli("test", "run", "--model.api_key", "other-s3cr3t")
    fit("other", **{"model.api_key": "other-s3cr3t", "seed_everything": 1})
    assert "s3cr3t" not in cli("compare", "run", "other", "--csv", "all.csv") + Path("all.csv").read_text()
    holders = [file for file in run.path.glob("*.*") if b"s3cr3t" in file.read_bytes()]
    assert holders == [run.path / "config.yaml"]
    assert not any(path.stat().st_mode & 0o077 for path in [*holders, run.path / "checkpoints"])
