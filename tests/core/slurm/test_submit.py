import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import project
from project.core.runs.folder import read_rows
from project.core.slurm.job_script import warning_seconds

from tests import slurm
from tests.helpers import assert_same_run, until

pytestmark = pytest.mark.slow

ODD = """it's "a" $HOME `id` #1 50%j"""
SUBMIT = ["submit", "--config", "toy.yaml", "--run_dir"]
# The user's own code, beside a file that it reads. It is slow until its job has been requeued twice.
LAB = """
import os, pathlib, time
from lightning import Callback

class Slow(Callback):
    def on_train_batch_end(self, *args):
        if "SLURM_JOB_ID" in os.environ and int(os.environ.get("SLURM_RESTART_COUNT", 0)) < 2:
            time.sleep(float(pathlib.Path(__file__).with_name("seconds.txt").read_text()))
"""


@pytest.fixture
def no_sbatch(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **options: None if name == "sbatch" else which(name, **options))


@pytest.fixture
def cluster():
    with slurm.cluster():
        yield


def job(folder, field):
    report = slurm.ask("squeue", "--noheader", "--states=all", f"--Format={field}:200", "--jobs", job_id(folder))
    return " ".join(report.split())


def job_id(folder):
    return Path(folder, "job.id").read_text().strip()


def ended():
    return not slurm.ask("squeue", "--noheader")


@pytest.mark.parametrize(
    "words, message",
    [
        (["--data.batch_sise", 4], "did you mean data.batch_size"),
        (["--data.batch_size", 0], "batch_size"),
        (["--grid", "data.batch_size=4,0"], "trial data.batch_size=0"),
        (["--grid", "data.batch_size=4", "--slurm", "nodes=2"], "one task on one node"),
        (["--slurm", "comment=a\nrm x"], "line break"),
        (["--slurm", "a;b=1"], "no option of sbatch"),
        (["--trainer.devices", "auto"], "gpus-per-node"),
    ],
)
def test_nothing_is_written_for_a_job_that_cannot_work(refused, no_sbatch, words, message):
    assert message in refused(*SUBMIT, "one", *words)
    assert not Path("one").exists()


@pytest.mark.parametrize(
    "words, expected",
    [
        (["--trainer.devices=2", "--trainer.num_nodes=3"], ["nodes=3", "ntasks-per-node=2"]),
        (["--trainer.accelerator=gpu", "--slurm", "nodes=2", "gres=gpu:a100:4"], ["nodes=2", "ntasks-per-node=4"]),
        (["--slurm", "gpus_per_node=8", "--slurm", "exclusive"], ["ntasks-per-node=8", "exclusive"]),
        (["--grid", "seed_everything=0,1,2", "--parallel=2"], ["array=0-1", "ntasks=1"]),
    ],
)
def test_without_sbatch_it_says_so_and_leaves_the_script(refused, no_sbatch, words, expected):
    assert "no sbatch" in refused(*SUBMIT, "one", *words)
    assert {f"#SBATCH --{option}" for option in expected} <= set(Path("one/job.sh").read_text().splitlines())
    assert subprocess.run(["bash", "-n", "one/job.sh"]).returncode == 0


def test_a_run_that_has_finished_or_would_change_is_not_queued(cli, refused, no_sbatch):
    project.fit("toy.yaml", {"run_dir": "one"})
    assert "has finished" in cli(*SUBMIT, "one")
    assert "cannot change" in refused(*SUBMIT, "one", "--seed_everything", 1)
    assert "cannot change" in refused(*SUBMIT, "one", "--model.network.width", 4, "--trainer.max_steps", 20)
    assert not Path("one/job.sh").exists()


@pytest.mark.parametrize(
    "limit, seconds", [("", 120), ("0", 120), ("2", 30), ("2:40", 40), ("0:04:00", 60), ("1-0", 120), ("0-0:4", 60)]
)
def test_a_short_job_is_not_warned_as_soon_as_it_starts(limit, seconds):
    assert warning_seconds(limit) == seconds


def test_a_job_that_is_requeued_twice_ends_as_an_unbroken_run(cli, refused, cluster, monkeypatch):
    Path(ODD).mkdir()
    shutil.copy("toy.yaml", ODD)
    monkeypatch.chdir(ODD)
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.delitem(sys.modules, "submitted_lab", raising=False)
    Path("submitted_lab.py").write_text(LAB)
    Path("seconds.txt").write_text("0.2")
    words = ["--trainer.callbacks+", "submitted_lab.Slow", "--trainer.max_steps", 120, "--wandb.name", ODD]
    cli("fit", "--config", "toy.yaml", "--run_dir", "whole", *words)
    assert "sbatch refused" in refused(*SUBMIT, ODD, *words, "--slurm", "partition=none")
    cli(*SUBMIT, ODD, *words, "--slurm", "hold", f"comment={ODD}\\")
    assert "still queued" in refused(*SUBMIT, ODD, *words) and job(ODD, "Comment") == f"{ODD}\\"
    Path("submitted_lab.py").write_text("raise SystemExit('edited after the submission')")
    slurm.ask("scontrol", "release", job_id(ODD))

    def trains_after(resumes):
        until(lambda: ended() or read_rows(Path(ODD)) and len(project.Run(ODD).metadata["resumes"]) == resumes)
        rows = len(read_rows(Path(ODD)))
        until(lambda: ended() or len(read_rows(Path(ODD))) > rows)

    trains_after(0)
    slurm.ask("scancel", "--batch", "--signal=USR1", job_id(ODD))  # as before the time limit
    trains_after(1)
    slurm.ask("scontrol", "requeue", job_id(ODD))  # as on preemption
    until(ended)
    assert (job(ODD, "State"), job(ODD, "RestartCnt")) == ("COMPLETED", "2"), Path(ODD, "job.log").read_text()
    assert_same_run(ODD, "whole")
    assert project.Run(ODD).metadata["git"]["commit"] == project.Run("whole").metadata["git"]["commit"]
    assert project.Run(ODD).config["wandb"]["name"] == ODD and not list(Path().rglob("hpc_ckpt*"))


@pytest.mark.exhaustive
def test_two_tasks_are_two_ranks_and_a_failed_run_is_not_requeued(cli, cluster):
    cli(*SUBMIT, "two", "--slurm", "ntasks-per-node=2", "--model.optimizer.lr", 1e30)
    until(ended)
    assert (job("two", "State"), job("two", "RestartCnt")) == ("FAILED", "0")
    run = project.Run("two")
    assert (run.config["trainer"]["devices"], run.summary["status"]) == (2, "failed")
    assert Path("two/job.log").read_text().count("is not finite") == 1


@pytest.mark.exhaustive
def test_a_sweep_runs_as_an_array_and_each_trial_once(cli, cluster):
    cli(
        *SUBMIT, "all", "--grid", f"wandb.name={ODD},b", "--grid", "model.optimizer.lr=0.1,1e30", "--slurm", "array=0-1"
    )
    until(ended)
    runs = [project.Run(path.parent) for path in Path("all").glob("*/summary.json")]
    found = {(run.config["wandb"]["name"], run.summary["status"], len(run.metadata["resumes"])) for run in runs}
    assert found == {(name, status, 0) for name in (ODD, "b") for status in ("finished", "failed")}
    assert len(project.compare("all")) == 4
