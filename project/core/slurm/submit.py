"""Queues a run, or a sweep, on SLURM: check it, store it with its code and its job script, and call sbatch."""

import math
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..engine.experiment import Experiment, for_training
from ..engine.flags import ONE_DEVICE
from ..engine.resume import plan as resuming
from ..errors import InputError
from ..runs.files import atomic, write_json, writing
from ..runs.folder import JOB_CODE, RunFolder, holds_run, lock
from ..runs.provenance import SUBMITTED_FROM, git
from ..settings import schema
from ..settings.compose import Settings, flatten, merge, nest
from ..settings.yaml_text import to_yaml
from ..sweeps.grid import label
from ..sweeps.sweep import Sweep, checking, without_launcher
from .job_script import job_script
from .snapshot import snapshot

CONFIG, SCRIPT, JOB_ID = "job.yaml", "job.sh", "job.id"
WORKERS = 8  # the most jobs in a sweep's array, unless `array` is given
# A login node has none of the job's hardware.
ON_THIS_MACHINE = ONE_DEVICE | {"trainer.accelerator": "cpu", "trainer.precision": None}


def check(settings: Settings) -> tuple[Settings, Experiment]:
    """Build the run, which also prepares its data. Returns all its settings, and what was built."""
    with without_launcher():
        return schema.resolve(settings), for_training(merge(settings, ON_THIS_MACHINE))


def layout(settings: Settings, options: dict[str, str]) -> dict[str, str]:
    """Lightning wants a task for each device. What the options leave open comes from their GPUs, or from the config."""
    if "ntasks" in options or "ntasks-per-gpu" in options:
        raise InputError("Lightning needs as many tasks on each node; give --slurm nodes=N and ntasks-per-node=N")
    nodes = options.get("nodes", str(settings["trainer.num_nodes"]))
    asked = options.get("gpus-per-node") or options.get("gres", "").partition("gpu")[2].partition(",")[0]
    if not asked and nodes == "1":
        asked = options.get("gpus", "")
    gpus, devices = re.search(r"(?:^|:)(\d+)$", asked), settings["trainer.devices"]
    tasks = gpus[1] if gpus else str(len(devices) if isinstance(devices, list) else devices)
    if not (tasks.isdigit() or "ntasks-per-node" in options):
        raise InputError(f"trainer.devices is {devices}, which SLURM cannot count; add --slurm gpus-per-node=N")
    return {"nodes": nodes, "ntasks-per-node": tasks}


def submit_run(settings: Settings, run_dir: Path, options: dict[str, str]) -> str | None:
    """Returns the job's id, or None if the run has finished already."""
    resolved, experiment = check(settings)
    if holds_run(run_dir):
        lock(run_dir).release()
        run = RunFolder(run_dir)
        changed = resuming.changes(schema.resolve(flatten(run.config)), resolved, experiment)
        if run.summary["status"] == "finished" and not changed.keys() & resuming.LIMITS:
            return None
    words = ["fit", "--config", run_dir / CONFIG, "--run_dir", run_dir, "--resume"]
    return queue(words, settings, run_dir, layout(resolved, options) | options)


def submit_sweep(sweep: Sweep, sweep_words: Sequence[str], options: dict[str, str]) -> str:
    """Every job of the array runs the same `sweep`, and takes the trials that no other has."""
    if any(options.get(key, "1") != "1" for key in ("nodes", "ntasks", "ntasks-per-node")):
        raise InputError("each job of a sweep is one task on one node; for more of them, give --slurm array=0-15")
    for changes in checking(sweep.listed):
        try:
            check(merge(sweep.base, changes))
        except InputError as error:
            raise InputError(f"trial {label(changes)}: {error}") from error
    jobs = min(WORKERS, math.ceil(sweep.size / sweep.parallel))
    words = ["sweep", "--config", sweep.run_dir / CONFIG, "--run_dir", sweep.run_dir, *sweep_words]
    return queue(words, sweep.base, sweep.run_dir, {"array": f"0-{jobs - 1}", "nodes": "1", "ntasks": "1"} | options)


def refuse_if_queued(run_dir: Path) -> None:
    """Its code must not be replaced under it."""
    if (run_dir / JOB_ID).exists() and shutil.which("squeue"):
        job = (run_dir / JOB_ID).read_text().strip()
        if subprocess.run(["squeue", "--noheader", f"--jobs={job}"], capture_output=True).stdout.strip():
            raise InputError(f"job {job} is still queued or running in {run_dir}; wait for it, or: scancel {job}")


def queue(words: Sequence[object], settings: Settings, run_dir: Path, options: dict[str, str]) -> str:
    files = {SCRIPT: job_script(words, run_dir, options), CONFIG: to_yaml(nest(settings))}
    refuse_if_queued(run_dir)
    for name, text in files.items():
        with atomic(run_dir / name, InputError) as partial:
            partial.write_text(text, encoding="utf-8", errors="surrogateescape")
    with writing(run_dir / JOB_CODE, InputError):
        snapshot(run_dir / JOB_CODE)
    write_json(run_dir / JOB_CODE / SUBMITTED_FROM, git(), InputError)

    script = shlex.quote(str(run_dir / SCRIPT))
    if not shutil.which("sbatch"):
        raise InputError(f"there is no sbatch on this machine, so nothing is queued; the job's script is {script}")
    done = subprocess.run(["sbatch", "--parsable", run_dir / SCRIPT], capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = "\n".join(done.stderr.strip().splitlines()[:3])
        raise InputError(f"sbatch refused {script}; change the --slurm options\n{said}")
    job = done.stdout.strip().rpartition("\n")[2].partition(";")[0]
    with writing(run_dir / JOB_ID):
        (run_dir / JOB_ID).write_text(f"{job}\n")
    return job
