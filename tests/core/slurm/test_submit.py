import os
import shlex
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import project
from project.core.runs.folder import read_rows
from project.core.settings.yaml_text import read_yaml
from project.core.slurm.job_script import warning_seconds

from tests import slurm
from tests.helpers import CLI, assert_same_run, rows, until, wandb_records

pytestmark = pytest.mark.slow

ODD = """it's "a" $HOME `id` #1 50%j"""
SUBMIT = ["submit", "--config", "toy.yaml", "--run_dir"]
# The user's own code, beside a file that it reads. It is slow until its job has been requeued so often.
LAB = """
import os, pathlib, time
from lightning import Callback

class Slow(Callback):
    def on_train_batch_end(self, trainer, *args):
        seconds, restarts, first_step = map(float, pathlib.Path(__file__).with_name("pace.txt").read_text().split())
        if "SLURM_JOB_ID" in os.environ and int(os.environ.get("SLURM_RESTART_COUNT", 0)) < restarts:
            time.sleep(seconds if trainer.global_step >= first_step else 0)

class Sees(Callback):
    def on_train_start(self, trainer, module):
        pathlib.Path(f"rank-{trainer.global_rank}.txt").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
"""


@pytest.fixture
def no_sbatch(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **options: None if name == "sbatch" else which(name, **options))


@pytest.fixture
def cluster():
    with slurm.cluster():
        yield


@pytest.fixture
def lab(monkeypatch):
    """Writes the user's code into the working directory. Returns the options of a run that uses it."""

    def write(seconds=0.2, restarts=1, first_step=0):
        monkeypatch.syspath_prepend(os.getcwd())
        monkeypatch.delitem(sys.modules, "submitted_lab", raising=False)
        Path("submitted_lab.py").write_text(LAB)
        Path("pace.txt").write_text(f"{seconds} {restarts} {first_step}")
        return ["--trainer.callbacks+", "submitted_lab.Slow", "--trainer.max_steps", 120]

    yield write
    sys.modules.pop("submitted_lab", None)


def job(folder, field):
    report = slurm.ask("squeue", "--noheader", "--states=all", f"--Format={field}:200", "--jobs", job_id(folder))
    return " ".join(report.split())


def job_id(folder):
    return Path(folder, "job.id").read_text().strip()


def ended():
    return not slurm.ask("squeue", "--noheader")


def outcome(folder):
    until(ended, 400)
    print(*(log.read_text() for log in Path(folder).glob("job*.log")))
    return job(folder, "State"), int(job(folder, "RestartCnt"))


def preempt():
    """The running job gets a grace time that is longer than any test waits."""
    assert slurm.ask("sbatch", "--partition=urgent", "--cpus-per-task=4", "--gpus=4", "--wrap=true")


def trains_after(folder, resumes):
    until(lambda: ended() or read_rows(Path(folder)) and len(project.Run(folder).metadata["resumes"]) == resumes)
    count = len(read_rows(Path(folder)))
    until(lambda: ended() or len(read_rows(Path(folder))) > count)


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


@pytest.mark.parametrize("asked", [["gpus=1"], ["ntasks-per-node=1"], ["gres=gpu"]])
def test_a_lone_task_trains_on_one_device_whatever_the_config_says(refused, no_sbatch, asked):
    refused(*SUBMIT, "one", "--trainer.devices=2", "--trainer.num_nodes=2", "--slurm", "nodes=1", *asked)
    trainer = read_yaml(Path("one/job.yaml"))["trainer"]
    assert (trainer["devices"], trainer["num_nodes"]) == (1, 1)


def test_every_submission_keeps_its_code_and_settings(refused, no_sbatch, lab):
    words = lab()
    for number in range(3):
        Path("submitted_lab.py").write_text(f"{LAB}VERSION = {number}")
        refused(*SUBMIT, "one", *words, "--wandb.name", f"try-{number}")
    for number, folder in enumerate(["one/job_history/1", "one/job_history/2", "one"]):
        assert Path(folder, "job_code/submitted_lab.py").read_text().endswith(f"VERSION = {number}")
        assert f"try-{number}" in Path(folder, "job.yaml").read_text()


def test_no_copy_is_more_readable_than_its_source(refused, no_sbatch, lab):
    Path("private").mkdir(0o700)
    Path("private/__init__.py").touch()
    Path("keys.py").touch(0o600)
    refused(*SUBMIT, "one", *lab())
    for name in ("job.sh", "job.yaml", "job_code", "job_code/keys.py", "job_code/private"):
        assert not Path("one", name).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO), name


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


def test_a_job_that_is_requeued_three_times_ends_as_an_unbroken_run(cli, refused, cluster, lab, monkeypatch):
    Path(ODD).mkdir()
    shutil.copy("toy.yaml", ODD)
    monkeypatch.chdir(ODD)
    words = [*lab(restarts=3), "--wandb.name", ODD]
    cli("fit", "--config", "toy.yaml", "--run_dir", "whole", *words)
    assert "sbatch refused" in refused(*SUBMIT, ODD, *words, "--slurm", "partition=none")
    os.environ.update(SBATCH_TIMELIMIT="7", SBATCH_NO_REQUEUE="1", SBATCH_OUTPUT="elsewhere.log", SBATCH_GPUS="3")
    exported = "export=PATH,LD_LIBRARY_PATH,WANDB_MODE,OMP_NUM_THREADS"
    cli(*SUBMIT, ODD, *words, "--slurm", "hold", f"comment={ODD}\\", "time=4:00:00", "gres=gpu:1", exported)
    assert "still queued" in refused(*SUBMIT, ODD, *words) and job(ODD, "Comment") == f"{ODD}\\"
    assert job(ODD, "TimeLimit") == "4:00:00"
    Path("submitted_lab.py").write_text("raise SystemExit('edited after the submission')")
    slurm.ask("scontrol", "release", job_id(ODD))

    trains_after(ODD, 0)
    slurm.ask("scancel", "--batch", "--signal=USR1", job_id(ODD))  # as before the time limit
    trains_after(ODD, 1)
    slurm.ask("scontrol", "requeue", job_id(ODD))  # as on preemption without a grace time
    trains_after(ODD, 2)
    preempt()
    assert outcome(ODD) == ("COMPLETED", 3)
    assert Path(ODD, "job.log").exists()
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


@pytest.mark.exhaustive
def test_a_preempted_sweep_comes_back(cli, cluster, lab):
    words = lab()
    cli("fit", "--config", "toy.yaml", "--run_dir", "whole", *words)
    cli(*SUBMIT, "all", *words, "--grid", "wandb.name=a")
    until(lambda: ended() or any(Path("all").glob("*/metrics.jsonl")))
    (trial,) = (file.parent for file in Path("all").glob("*/metrics.jsonl"))
    trains_after(trial, 0)
    preempt()
    assert outcome("all") == ("COMPLETED", 1)
    assert_same_run(trial, "whole")


@pytest.mark.exhaustive
def test_a_job_that_is_cancelled_within_its_grace_time_stays_cancelled(cli, cluster, lab):
    cli(*SUBMIT, "one", *lab(seconds=5, first_step=6))
    until(lambda: ended() or Path("one/checkpoints/last.ckpt").exists())
    preempt()
    until(lambda: job("one", "PreemptTime")[0].isdigit())
    slurm.ask("scancel", job_id("one"))
    assert outcome("one") == ("CANCELLED", 0)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "pace", [{"seconds": 1}, {"seconds": 1000, "first_step": 7}], ids=["warned", "too slow to stop"]
)
def test_a_job_whose_time_runs_out_ends_as_an_unbroken_run(cli, cluster, lab, pace):
    words = lab(**pace)
    cli("fit", "--config", "toy.yaml", "--run_dir", "whole", *words)
    cli(*SUBMIT, "one", *words, "--slurm", "time=2")
    assert outcome("one") == ("COMPLETED", 1)
    assert ("DUE TO TIME LIMIT" in Path("one/job.log").read_text()) == ("first_step" in pace)
    assert_same_run("one", "whole")


@pytest.mark.exhaustive
def test_a_total_of_gpus_gives_a_rank_to_each_and_shows_it_those_of_its_node(cli, lab):
    lab()
    with slurm.cluster(size=2):
        cli(*SUBMIT, "four", "--trainer.callbacks+", "submitted_lab.Sees", "--slurm", "nodes=2", "gpus=4")
        assert outcome("four") == ("COMPLETED", 0)
    assert [file.read_text() for file in Path().glob("rank-*.txt")] == ["0,1"] * 4


@pytest.mark.exhaustive
@pytest.mark.parametrize("tasks, launcher", [(1, []), (2, []), (1, ["srun"])])
def test_a_script_of_ones_own_that_starts_one_process_trains_on_all_devices(cluster, lab, tasks, launcher):
    lab()
    words = ["fit", "--config=toy.yaml", "--run_dir=own", "--trainer.devices=2"]
    script = shlex.join([*launcher, *CLI, *words, "--trainer.callbacks+=submitted_lab.Sees"])
    options = [f"--ntasks={tasks}", "--gres=gpu:2", "--time=4", "--output=own.log"]
    assert slurm.ask("sbatch", *options, f"--wrap={script}")
    until(ended)
    assert "2 x cpu" in Path("own.log").read_text() and project.Run("own").summary["status"] == "finished"
    assert len(list(Path().glob("rank-*.txt"))) == 2


@pytest.mark.exhaustive
def test_a_preempted_job_leaves_no_traceback_and_every_row_in_wandb_and_its_mirror(cli, cluster, lab):
    cli(*SUBMIT, "one", *lab(), "--wandb.mode=offline", "--mirror=there", "--trainer.devices=2", "--slurm", "gpus=1")
    trains_after("one", 0)
    preempt()
    assert outcome("one") == ("COMPLETED", 1)
    log = Path("one/job.log").read_text()
    assert "Traceback" not in log and "1 x cpu" in log
    fetched = project.resume("fetched", {"mirror": "there"})
    assert_same_run(fetched, "one")
    history = [record["history"] for record in wandb_records(fetched) if record["type"] == "history"]
    assert {row["item"].get("step") for row in history} >= {row["step"] for row in rows("one")}
