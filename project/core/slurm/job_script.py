"""The text of a SLURM job that requeues itself. Users' text goes in only through `directive` and `shlex`."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..runs.folder import JOB_CODE
from ..runs.terminal import CLI

WARNING_SECONDS = 120  # before the time limit, to finish a step and save

BODY = """
run={run}
job=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}
cd {cwd} || exit
# The code is the copy from the time of the submission, and not what lies in the working directory now.
export PYTHONPATH="$run/{code}${{PYTHONPATH:+:$PYTHONPATH}}" PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1{data}
if [[ $SLURM_CPUS_PER_TASK ]]; then
    export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK OMP_NUM_THREADS=${{OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}}
fi

job_has() {{ SLURM_TIME_FORMAT=standard scontrol show job "$job" | grep --quiet " $1"; }}
saved() {{ ls -li --full-time "$run"/checkpoints/last.ckpt "$run"/*/checkpoints/last.ckpt 2>/dev/null; }}
before=$(saved)
progressed() {{ [[ $(saved) != "$before" ]]; }}
warned=
# The time limit is near: srun passes this on, and the run saves and stops.
trap 'warned=yes; kill -USR1 $step' USR1
# The job is being ended. If that is because the run was too slow to stop, this is the last chance to requeue it.
trap 'job_has Reason=TimeLimit && progressed && scontrol requeue "$job"' TERM

srun --export=ALL --kill-on-bad-exit {command} &
step=$!
while wait $step; status=$?; kill -0 $step 2>/dev/null; do :; done  # a signal ends `wait` early

((status)) || exit 0
if job_has JobState=RUNNING; then
    # Preempted with a grace time. SLURM requeues only a job that is still there when that time is over.
    if job_has 'PreemptTime=[0-9]'; then scontrol requeue "$job"; exit $status; fi
    ((status == 128 + $(kill -l USR1))) || [[ $warned && $status -gt 128 ]] || exit $status
else
    job_has Reason=TimeLimit || exit $status  # cancelled, or requeued already
fi
if progressed; then
    scontrol requeue "$job"
else
    echo "error: the time was up before one step was saved; submit it again with a longer --slurm time" >&2
fi
exit $status
"""


def directive(key: str, value: str) -> str:
    """sbatch reads quotes and backslashes much as a shell does, and expands nothing."""
    if not re.fullmatch(r"[a-z][a-z0-9-]+", key):
        raise InputError(f"{key} is no option of sbatch; give its long name, as in --slurm time=04:00:00")
    if "\n" in value or "\r" in value:
        raise InputError(f"sbatch cannot take a line break in its {key}, as in {value!r}; leave it out")
    if not re.fullmatch(r"[\w@%+=:,./-]*", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH --{key}={value}" if value else f"#SBATCH --{key}"


def warning_seconds(limit: str) -> int:
    """A short job is warned at three quarters of its time, as it would otherwise be stopped as soon as it starts."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)
    if not match:
        return WARNING_SECONDS
    numbers = [int(number) for number in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(numbers) == 3 else (60, 1)
    seconds = 86400 * int(match[1] or 0) + sum(unit * number for unit, number in zip(units, numbers, strict=False))
    return min(WARNING_SECONDS, max(seconds, 60) // 4) if seconds else WARNING_SECONDS  # 0 is no limit


def with_defaults(options: dict[str, str], run_dir: Path) -> dict[str, str]:
    """The options of sbatch, with those that a job needs to requeue itself."""
    defaults = {
        "job-name": run_dir.name,
        "output": str(run_dir).replace("%", "%%") + ("/job-%a.log" if "array" in options else "/job.log"),
        "open-mode": "append",
        "requeue": "",
        "signal": f"B:USR1@{warning_seconds(options.get('time', ''))}",
    }
    return defaults | options


def job_script(words: Sequence[object], run_dir: Path, options: dict[str, str]) -> str:
    """A job that runs this package's command line with `words`."""
    if {":", "\\"} & set(str(run_dir)):  # PYTHONPATH has no way to hold the one, and SLURM drops the other
        raise InputError(
            f"a job cannot run in {run_dir}, as the path has a colon or a backslash; pick another --run_dir"
        )
    data = os.environ.get("PROJECT_DATA_DIR")  # where `submit` has prepared the data, whatever `export` lets through
    body = BODY.format(
        run=shlex.quote(str(run_dir)),
        cwd=shlex.quote(str(Path.cwd())),
        code=JOB_CODE,
        data=f"\nexport PROJECT_DATA_DIR={shlex.quote(data)}" if data else "",
        command=shlex.join([sys.executable, "-m", CLI, *map(str, words)]),
    )
    return "\n".join(["#!/bin/bash", *(directive(*option) for option in options.items()), body])
