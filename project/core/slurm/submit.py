"""Queues a run, or a sweep, on SLURM: check it, store it with its code and its job script, and call sbatch."""

import itertools
import json
import math
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..engine.fitting import new_training
from ..engine.flags import ONE_DEVICE
from ..engine.resume.plan import plan_resume
from ..engine.training import Training
from ..errors import InputError
from ..runs.files import write_json, writing
from ..runs.folder import JOB_CODE, RunFolder, holds_run, lock
from ..runs.mirror import Mirror
from ..runs.provenance import SUBMITTED_FROM, commit
from ..settings.compose import Settings, merge, nest
from ..settings.config import resolve
from ..settings.yaml_text import to_yaml
from ..sweeps.grid import label
from ..sweeps.sweep import Sweep, checking, without_launcher
from .job_script import job_script, with_defaults
from .resources import VARIABLES, layout, with_variables
from .snapshot import snapshot

CONFIG, SCRIPT, JOB_ID = "job.yaml", "job.sh", "job.id"
HISTORY = "job_history"  # a numbered folder for each earlier submission
WORKERS = 8  # the most jobs in a sweep's array, unless `array` is given
# A login node has none of the job's hardware.
ON_THIS_MACHINE = ONE_DEVICE | {"trainer.accelerator": "cpu", "trainer.precision": None}


def check(settings: Settings) -> Training:
    """Build the run, which also prepares its data."""
    if settings.get("mirror"):
        Mirror(str(settings["mirror"]))  # only its URL is checked, as it may hold the very run that the job will fetch
    with without_launcher():
        return new_training(merge(settings, ON_THIS_MACHINE | {"mirror": None}))


def submit_run(settings: Settings, run_dir: Path, options: dict[str, str]) -> str | None:
    """Returns the job's id, or None if the run has finished already."""
    plan = plan_resume(RunFolder(run_dir), settings) if holds_run(run_dir) else None
    config = plan.config if plan else resolve(settings)
    training = check(config.settings)
    if plan:
        lock(run_dir).release()
        plan.check_parts(training)
        if plan.done:
            return None
    options = layout(config.settings, with_variables(options))
    if options["nodes"] == options["ntasks-per-node"] == "1":  # a lone task would start as many as its config names
        settings = settings | {"trainer.devices": 1, "trainer.num_nodes": 1}
    words = ["fit", "--config", run_dir / CONFIG, "--run_dir", run_dir, "--resume"]
    return queue(words, {CONFIG: settings}, run_dir, options)


def submit_sweep(sweep: Sweep, sweep_words: Sequence[str], options: dict[str, str]) -> str:
    """Every job of the array runs the same `sweep`, and takes the trials that no other has."""
    if any(options.get(key, "1") != "1" for key in ("nodes", "ntasks", "ntasks-per-node")):
        raise InputError("each job of a sweep is one task on one node; for more of them, give --slurm array=0-15")
    for changes in checking(sweep.listed):
        try:
            check(sweep.base.of(changes))
        except InputError as error:
            raise InputError(f"trial {label(changes)}: {error}") from error
    jobs = min(WORKERS, math.ceil(sweep.size / sweep.parallel))
    # Variants are stored whole, so that the job does not depend on what becomes of their files.
    variants = {f"{JOB_CODE}/variant-{number}.yaml": each for number, each in enumerate(sweep.base.variants.values())}
    listed = ",".join(json.dumps([str(sweep.run_dir / name)], ensure_ascii=False) for name in variants)
    source = [f"--grid=config={listed}"] if variants else ["--config", str(sweep.run_dir / CONFIG)]
    words = ["sweep", *source, "--run_dir", sweep.run_dir, *sweep_words]
    array = {"array": f"0-{jobs - 1}", "nodes": "1", "ntasks": "1"}
    return queue(words, variants or {CONFIG: sweep.base.common}, sweep.run_dir, array | with_variables(options))


def refuse_if_queued(run_dir: Path) -> None:
    """Its code must not be replaced under it."""
    if (run_dir / JOB_ID).exists() and shutil.which("squeue"):
        job = (run_dir / JOB_ID).read_text().strip()
        if subprocess.run(["squeue", "--noheader", f"--jobs={job}"], capture_output=True).stdout.strip():
            raise InputError(f"job {job} is still queued or running in {run_dir}; wait for it, or: scancel {job}")


def set_aside(run_dir: Path) -> None:
    """The earlier submission may hold the only copy of the code that the run began with."""
    earlier = [name for name in (JOB_CODE, SCRIPT, CONFIG, JOB_ID) if (run_dir / name).exists()]
    if earlier:
        folders = (run_dir / HISTORY / str(number) for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir(parents=True)
        for name in earlier:
            (run_dir / name).rename(folder / name)


def store(files: dict[str, str], run_dir: Path) -> None:
    """The job's files and code. Only their owner can read them, as settings may hold a password."""
    with writing(run_dir, InputError):
        run_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".job", dir=run_dir) as scratch:
            new = Path(scratch)
            snapshot(new / JOB_CODE)
            write_json(new / JOB_CODE / SUBMITTED_FROM, commit(), InputError)
            for name, text in files.items():
                (new / name).touch(0o600)
                (new / name).write_text(text, encoding="utf-8", errors="surrogateescape")
            set_aside(run_dir)
            for entry in list(new.iterdir()):
                entry.rename(run_dir / entry.name)


def sbatch(script: Path, options: dict[str, str]) -> str:
    """The options are in the script too, but only those of the command line beat the `SBATCH_*` variables."""
    quoted = shlex.quote(str(script))
    if not shutil.which("sbatch"):
        raise InputError(f"there is no sbatch on this machine, so nothing is queued; the job's script is {quoted}")
    words = [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]
    done = subprocess.run(
        ["sbatch", "--parsable", *words, script],
        env={name: value for name, value in os.environ.items() if name not in VARIABLES},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        said = "\n".join(done.stderr.strip().splitlines()[:3])
        raise InputError(f"sbatch refused {quoted}; change the --slurm options\n{said}")
    return done.stdout.strip().rpartition("\n")[2].partition(";")[0]


def queue(words: Sequence[object], configs: dict[str, Settings], run_dir: Path, options: dict[str, str]) -> str:
    options = with_defaults(options, run_dir)
    files = {name: to_yaml(nest(settings)) for name, settings in configs.items()}
    files[SCRIPT] = job_script(words, run_dir, options)
    refuse_if_queued(run_dir)
    store(files, run_dir)
    job = sbatch(run_dir / SCRIPT, options)
    with writing(run_dir / JOB_ID):
        (run_dir / JOB_ID).write_text(f"{job}\n")
    return job
