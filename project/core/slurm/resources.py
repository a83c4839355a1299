"""What a job asks SLURM for. Lightning wants a task for each GPU, and every task must see all GPUs of its node."""

import os

from ..errors import InputError
from ..settings.compose import Settings

GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gres")
# sbatch would read these behind our back. They become options, so that they are counted like the others.
VARIABLES = {
    "SBATCH_GPUS": "gpus",
    "SBATCH_GPUS_PER_NODE": "gpus-per-node",
    "SBATCH_GPUS_PER_TASK": "gpus-per-task",
    "SBATCH_GPU_BIND": "gpu-bind",
    "SBATCH_GRES": "gres",
    "SBATCH_TIMELIMIT": "time",
}
PER_NODE = "give --slurm nodes=N and gpus-per-node=N, or ntasks-per-node=N for a job without GPUs"


def with_variables(options: dict[str, str]) -> dict[str, str]:
    """The options, and what the environment says where they are silent. GPUs are asked for in one place only."""
    inherited = {key: os.environ[name] for name, key in VARIABLES.items() if os.environ.get(name)}
    if asked_gpus(options):
        inherited = {key: value for key, value in inherited.items() if not asked_gpus({key: value})}
    return inherited | options


def gpus_in(resources: str) -> list[str]:
    """From a list such as `gpu:a100:2,nvme:100`, the GPUs as `gpus-per-node` takes them: `a100:2`."""
    entries = [entry.removeprefix("gres/").replace("=", ":").partition(":") for entry in resources.split(",")]
    return [rest for name, _, rest in entries if name == "gpu"]


def asked_gpus(options: dict[str, str]) -> dict[str, list[str]]:
    """The entries of each option that asks for GPUs."""
    found = {key: gpus_in(value) if key == "gres" else value.split(",") for key, value in options.items()}
    return {key: found[key] for key in GPU_OPTIONS if found.get(key)}


def kind_and_count(entry: str) -> tuple[str, int]:
    """`a100:2` gives ("a100:", 2). A count that is left out is one."""
    kind, colon, count = entry.rpartition(":")
    return (kind + colon, int(count)) if count.isdecimal() else (entry and f"{entry}:", 1)


def whole_number(key: str, value: str) -> int:
    if not value.isdecimal() or not int(value):
        raise InputError(f"--slurm {key} must be one whole number, as it sets the number of ranks, not {value!r}")
    return int(value)


def tasks_per_node(settings: Settings, options: dict[str, str]) -> int:
    """Where the GPUs don't tell."""
    if "ntasks-per-node" in options:
        return whole_number("ntasks-per-node", options["ntasks-per-node"])
    devices = settings["trainer.devices"]
    if isinstance(devices, list):
        return len(devices)
    if not str(devices).isdecimal():
        raise InputError(f"trainer.devices is {devices}, which SLURM cannot count; add --slurm gpus-per-node=N")
    return int(devices)


def check_even(options: dict[str, str]) -> None:
    for key in options.keys() & {"ntasks", "ntasks-per-gpu", "gpus-per-socket"}:
        raise InputError(f"--slurm {key} does not make all nodes alike, as Lightning needs; {PER_NODE}")
    if options.get("gpu-bind", "none") != "none" or gpus_in(options.get("tres-per-task", "")):
        raise InputError(f"a task that is bound to a GPU cannot see the others, as Lightning needs; {PER_NODE}")


def layout(settings: Settings, options: dict[str, str]) -> dict[str, str]:
    """The options with the nodes, and with the tasks and GPUs of each. What they leave open comes from the config."""
    check_even(options)
    nodes, asked = options.get("nodes", str(settings["trainer.num_nodes"])), asked_gpus(options)
    if not asked:
        return options | {"nodes": nodes, "ntasks-per-node": str(tasks_per_node(settings, options))}
    if len(asked) > 1:
        raise InputError(f"--slurm {' and '.join(asked)} both ask for GPUs; give one of them")
    ((key, entries),) = asked.items()
    gpus = [kind_and_count(entry) for entry in entries]
    if key == "gpus":  # over all nodes, on which SLURM may spread them unevenly
        if any(count % whole_number("nodes", nodes) for _, count in gpus):
            raise InputError(f"gpus={options[key]} do not go evenly on {nodes} nodes; {PER_NODE}")
        gpus = [(kind, count // int(nodes)) for kind, count in gpus]
    elif key == "gpus-per-task":  # would hide the node's other GPUs from each task
        gpus = [(kind, count * tasks_per_node(settings, options)) for kind, count in gpus]
    total = sum(count for _, count in gpus)
    given = key == "gpus-per-task" or "ntasks-per-node" in options or not total
    tasks = tasks_per_node(settings, options) if given else total
    if total and tasks != total:
        raise InputError(
            f"each node would hold {total} GPUs and run {tasks} tasks, but a task trains on one GPU; "
            f"ask with --slurm gpus-per-node={total} alone, which starts a task for each"
        )
    if key != "gres":
        options = {other: value for other, value in options.items() if other != key}
        options["gpus-per-node"] = ",".join(f"{kind}{count}" for kind, count in gpus)
    return options | {"nodes": nodes, "ntasks-per-node": str(tasks)}
