import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import project
from project.core.runs.folder import read_rows
from project.core.settings.compose import nest
from project.core.settings.yaml_text import to_yaml
from project.core.sweeps import processes
from project.core.sweeps.grid import folder_name

from tests import plain
from tests.helpers import assert_same_run, flags, interrupted_in, small, until

pytestmark = pytest.mark.slow

SWEEP = ["sweep", "--config", "toy.yaml", "--run_dir", "all"]
ENDLESS = {"trainer.max_steps": 10**7, "validate_every": 10**7}
PLAIN = {"model": "tests.plain.Model", "data": "tests.plain.Data", "trainer.accelerator": "cpu"}


class Folded(plain.Data):
    def __init__(self, folds: int | None = None, fold: int = 0):
        super().__init__()
        self.folds, self.fold = folds, fold

    def val_dataloader(self):
        return self.loader(plain.Points(4 * self.folds, seed=self.fold))


def training(count):
    return sum(bool(read_rows(folder)) for folder in Path().glob("all/*")) == count


@pytest.mark.parametrize(
    "words, message",
    [
        (["--grid", "data.batch_size=4,0"], "trial data.batch_size=0"),
        (["--grid", "data.batch_sise=4"], "did you mean data.batch_size"),
        (["--grid", "data.batch_size"], "KEY=A,B"),
        (["--grid", "model.optimizer.lr=log(1,2)"], "--draws"),
        (["--grid", "data.batch_size=4", "--grid", "data.batch_size=8"], "twice"),
        (["--grid", "data.batch_size=4", "--parallel", 0], "parallel must be at least 1"),
        (
            [f"--grid={key}=0,1,2,3,4,5,6,7,8,9" for key in "abcdef"],
            "1,000,000 trials, and a sweep takes at most 10,000",
        ),
        (["--grid", "model.optimizer.lr=log(1,2)", "--draws", 10**12], "at most 10,000"),
        (["--grid", "model.optimizer.lr=log(1,2)", "--search", 10**12], "at most 10,000"),
        (["--grid", "model.optimizer.lr=log(1,2)", "--search", 2, "--draws", 2], "give one of them"),
        (["--grid", "model.optimizer.lr=log(0,1)", "--search", 2], "is no range"),
        (["--grid", "model.network.dropout=uniform(0,2)", "--search", 2], "dropout=2.0"),
        (["--grid", "model.network.width=uniform(4,8)", "--search", 2], "model.network.width cannot be"),
        (["--grid", "seed_everything=0,1", "--search", 2], "needs a setting to choose"),
        (["--folds", 1], "folds must be at least 2"),
        (["--folds", 2], "fold"),
        ([], "nothing to vary"),
    ],
)
def test_every_trial_is_checked_before_the_first_starts(refused, words, message):
    assert message in refused(*SWEEP, *words)
    assert not Path("all").exists()


def test_it_survives_a_failure_resumes_the_stopped_and_skips_the_finished(cli, refused):
    stopped = Path("all", folder_name({"model.optimizer.lr": "0.2"}))
    with interrupted_in(3):
        project.fit("toy.yaml", {"model.optimizer.lr": 0.2, "run_dir": stopped, "wandb.group": "all"})
    words = [*SWEEP, "--parallel", 2, "--grid"]
    assert "1 of 2 trials failed: model.optimizer.lr=1e30" in cli(*words, "model.optimizer.lr=1e30,0.2", status=1)
    assert list(project.compare("all")["status"]) == ["finished", "failed"]
    assert "not finite" in Path("all", folder_name({"model.optimizer.lr": "1e30"}), "output.log").read_text()
    assert {project.Run(path).config["wandb"]["group"] for path in Path("all").glob("[!.]*/")} == {"all"}
    assert_same_run(stopped, project.fit("toy.yaml", {"model.optimizer.lr": 0.2}))
    again = cli(*words, "model.optimizer.lr=0.2")
    assert "skipped" in again and "by val/accuracy" in again and len(project.Run(stopped).metadata["resumes"]) == 1
    assert "stored weights" in refused(*words, "model.optimizer.lr=0.2", "--model.network.width", 4)


def test_a_search_prunes_and_ends_with_the_command_that_repeats_its_best(cli, monkeypatch):
    monkeypatch.setattr("project.core.sweeps.search.UNPRUNED", 1)
    Path("plain.yaml").write_text(to_yaml(nest(PLAIN | {"trainer.max_steps": 10, "validate_every": 2})))
    words = ["sweep", "--config", "plain.yaml", "--run_dir", "all", "--search", 3, "--grid", "model.lr=log(1e-4,0.1)"]
    printed = cli(*words)
    table = project.compare("all")
    assert len(table) == 3 and set(table["status"]) == {"finished", "pruned"} and Path("all/search.png").exists()
    assert (table["step"] < 10).equals(table["status"] == "pruned")
    again = shlex.split(printed.split("\nagain")[1].splitlines()[0])[3:]
    cli(*again, "--run_dir", "again")
    assert_same_run("again", Path("all", table[table["status"] == "finished"]["run"].iloc[0]))
    assert "trial" not in cli(*words)
    pruned = Path("all", table[table["status"] == "pruned"]["run"].iloc[0])
    assert project.resume(pruned).summary["step"] == 10


def test_folds_hold_each_sample_out_once_and_the_folder_predicts_their_mean(cli, refused, files):
    settings = small("npz_classifier", files)
    project.sweep("npz_classifier", {"seed_everything": [0, 1]}, "all", settings, folds=2, parallel=2)
    runs = [project.Run(path.parent) for path in sorted(Path("all").glob("*/config.yaml"))]
    scores = [run.summary["best"]["val/accuracy"] for run in runs]
    (group,) = project.compare("all", by_seed=True).to_dict("records")
    assert (group["seeds"], group["folds"]) == (2, 2)
    assert (group["mean"], group["std"]) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    again = ["--config", "npz_classifier", *flags(settings), "--run_dir", "all", "--grid", "seed_everything=0,1"]
    printed = cli("sweep", *again, "--folds", 2)
    assert f"val/loss {np.mean([run.summary['best']['val/loss'] for run in runs]):.5g}" in printed
    assert "\nfold " in printed and "\nagain" not in printed and "predict all --input" in printed
    assert cli("test", "all", status=2).count("no test split") == len(runs)
    held_out = pd.read_csv("all/out_of_fold.csv")
    assert held_out["row"].is_unique and len(held_out) == sum(runs[0].data["sizes"][key] for key in ("train", "val"))

    def predicted(folder):
        cli("predict", folder, "--input", settings["data.path"], "--output", "out.npz")
        return np.load("out.npz")["predictions"]

    np.testing.assert_allclose(predicted("all"), np.mean([predicted(run.path) for run in runs], axis=0), atol=1e-6)


def test_folds_serve_a_plain_data_module_that_has_the_two_arguments(capsys):
    settings = PLAIN | {"model": "tests.plain.ByHand", "data": f"{__name__}.Folded", "trainer.max_epochs": 1}
    table = project.sweep([], {}, "all", settings, folds=2)
    assert sorted(table["data.fold"]) == [0, 1] and table["best val_loss"].nunique() == 2
    assert "there is no out_of_fold.csv" in capsys.readouterr().err


def test_a_class_that_only_the_script_has_is_refused(monkeypatch):
    mine = type("Mine", (plain.Model,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Mine", mine, raising=False)
    with pytest.raises(project.InputError, match="Mine is defined in the script"):
        project.sweep([], {"model.lr": [0.1]}, "all", PLAIN | {"model": "__main__.Mine"})


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGHUP], ids=lambda signum: signum.name)
def test_a_signal_to_the_sweep_makes_its_trials_save(signum):
    def send():
        until(lambda: training(2))
        psutil.Process().send_signal(signum)

    before = signal.signal(signum, signal.SIG_DFL)
    with ThreadPoolExecutor() as thread, pytest.raises(SystemExit) as stop:
        thread.submit(send)
        project.sweep("toy.yaml", {"seed_everything": [0, 1, 2]}, "all", ENDLESS, parallel=2)
    assert signal.signal(signum, before) == signal.SIG_DFL and stop.value.code == 128 + signum
    assert list(project.compare("all")["status"]) == ["interrupted"] * 2
    assert all(project.Run(folder).checkpoint("last") for folder in Path("all").glob("[!.]*/"))


def test_a_script_that_is_killed_leaves_nothing_running():
    # The script has no `if __name__ == "__main__"`, and must not need one.
    call = f"project.sweep('toy.yaml', {{'seed_everything': [0]}}, 'all', {ENDLESS})"
    Path("script.py").write_text(f"import project\nprint(1, file=open('starts', 'a'))\n{call}")
    with subprocess.Popen([sys.executable, "script.py"]) as script:
        try:
            until(lambda: training(1) or script.poll())
            family = psutil.Process(script.pid).children(recursive=True)
        finally:
            script.kill()

    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(ended, family)))
    assert list(project.compare("all")["status"]) == ["interrupted"] and Path("starts").read_text() == "1\n"


@pytest.mark.parametrize(
    "gpus, visible, slots, expected",
    [(4, None, 2, ["0,1", "2,3"]), (2, "5,7", 3, ["5", "7", "5"]), (3, None, 2, ["0", "1"]), (0, None, 2, [None] * 2)],
)
def test_trials_share_out_the_threads_and_the_gpus(monkeypatch, gpus, visible, slots, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    shares = [processes.share(slot, slots) for slot in range(slots)]
    assert [share.get("CUDA_VISIBLE_DEVICES") for share in shares] == expected
    assert sum(int(share["OMP_NUM_THREADS"]) for share in shares) == 6
