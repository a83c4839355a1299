"""The text of a SLURM job that requeues itself. Users' text goes in only through `directive` and `shlex`."""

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
cd {cwd} || exit
# The code is the copy from the time of the submission, and not what lies in the working directory now.
export PYTHONPATH="$run/{code}${{PYTHONPATH:+:$PYTHONPATH}}" PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1
if [[ $SLURM_CPUS_PER_TASK ]]; then
    export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK OMP_NUM_THREADS=${{OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}}
fi

saved() {{ ls -li --full-time "$run"/checkpoints/last.ckpt "$run"/*/checkpoints/last.ckpt 2>/dev/null; }}
before=$(saved)
warned=
trap 'warned=yes; kill -USR1 $step' USR1  # the time limit is near: srun passes this on, and the run saves and stops
trap 'warned=' TERM                       # cancelled or preempted, and SLURM decides what follows

srun --kill-on-bad-exit {command} &
step=$!
while wait $step; status=$?; kill -0 $step 2>/dev/null; do :; done  # a signal ends `wait` early

if ((status == 128 + $(kill -l USR1))) || [[ $warned && $status -gt 128 ]]; then
    if [[ $(saved) != "$before" ]]; then
        scontrol requeue "${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}"
    else
        echo "error: the time was up before one step was saved; submit it again with a longer --slurm time" >&2
    fi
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


def job_script(words: Sequence[object], run_dir: Path, options: dict[str, str]) -> str:
    """A job that runs this package's command line with `words`. The `options` of sbatch win over those here."""
    if {":", "\\"} & set(str(run_dir)):  # PYTHONPATH has no way to hold the one, and SLURM drops the other
        raise InputError(
            f"a job cannot run in {run_dir}, as the path has a colon or a backslash; pick another --run_dir"
        )
    defaults = {
        "job-name": run_dir.name,
        "output": str(run_dir).replace("%", "%%") + ("/job-%a.log" if "array" in options else "/job.log"),
        "open-mode": "append",
        "requeue": "",
        "signal": f"B:USR1@{warning_seconds(options.get('time', ''))}",
    }
    body = BODY.format(
        run=shlex.quote(str(run_dir)),
        cwd=shlex.quote(str(Path.cwd())),
        code=JOB_CODE,
        command=shlex.join([sys.executable, "-m", CLI, *map(str, words)]),
    )
    return "\n".join(["#!/bin/bash", *(directive(*option) for option in (defaults | options).items()), body])
