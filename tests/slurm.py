"""A real SLURM on this machine, with a config, ports and a key of its own. No test ever reaches the machine's cluster."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.helpers import until


def ask(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def configuration(home, prefix, nodes):
    host, user, ports = socket.gethostname().partition(".")[0], getpass.getuser(), free_ports(1 + len(nodes))
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": ports[0],
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={home}/munge,cred_expire=10",  # a requeued job waits for so long
        "StateSaveLocation": home,
        "SlurmdSpoolDir": home / "%n",
        "SlurmctldPidFile": home / "controller.pid",
        "SlurmdPidFile": home / "%n.pid",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "SlurmdParameters": "config_overrides",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "GresTypes": "gpu",
    }
    for plugins in prefix.glob("lib/*/slurm-wlm"):  # Debian's packages, wherever they were unpacked
        settings["PluginDir"] = plugins
    lines = [f"{key}={value}" for key, value in settings.items()]
    for node, port in zip(nodes[::-1], ports[1:], strict=True):  # SLURM takes a lone localhost for any name
        lines.append(f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=4 Gres=gpu:4")
    lines.append("PartitionName=main Nodes=ALL Default=YES GraceTime=600")
    lines.append("PartitionName=urgent Nodes=ALL PriorityTier=2")  # its jobs preempt those of main
    return "\n".join(lines) + "\n"


@contextmanager
def cluster(size=1):
    """Each node has four GPUs that are links to the null device: SLURM counts them and hands them out."""
    nodes = ["localhost", *(f"node{number}" for number in range(1, size))]  # the ranks meet at the first one's name
    if missing := [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)]:
        pytest.skip(f"needs SLURM's {', '.join(missing)}; on Debian, `source .ci/slurm` provides them")
    programs = Path(shutil.which("slurmd")).parent
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        home.chmod(0o755)
        (home / "slurm.conf").write_text(configuration(home, programs.parent, nodes))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-3]\n")
        for number in range(4):
            (home / f"gpu{number}").symlink_to(os.devnull)
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would ask systemd for a scope
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(64))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(home / "slurm.conf"))
        log = stack.enter_context((home / "log").open("w"))
        daemons = []

        def start(*words):
            daemons.append(stack.enter_context(subprocess.Popen(words, stdout=log, stderr=log, cwd=home)))
            stack.callback(daemons[-1].terminate)

        def wait_for(condition):
            until(lambda: condition() or any(daemon.poll() is not None for daemon in daemons))
            if not condition():
                pytest.skip(f"SLURM does not start here: {(home / 'log').read_text()[-300:]}")

        files = {"key-file": "key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}
        start("munged", "--foreground", "--force", *(f"--{key}={home / name}" for key, name in files.items()))
        wait_for((home / "munge").exists)
        start("slurmctld", "-D")
        for node in nodes:
            start("slurmd", "-D", "-N", node, "-d", min(programs.glob("slurmstepd*")))
        wait_for(lambda: ask("sinfo", "--noheader", "--format=%T") == "idle")
        try:
            yield
        finally:
            ask("scancel", f"--user={getpass.getuser()}")
            until(lambda: not ask("squeue", "--noheader"))
