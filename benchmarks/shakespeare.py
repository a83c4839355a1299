"""Both Shakespeare recipes against nanoGPT's CPU recipe: whole commands, in turns, for each of three seeds."""

import json
from collections.abc import Iterator
from time import perf_counter

import project
from project.data.text import TinyShakespeare

from benchmarks.timing import ON_CPU, faster, python, row, spread, within


def once(side: str, seed: int) -> dict[str, float]:
    path, began = TinyShakespeare().locate(), perf_counter()
    if side == "nanogpt":
        return json.loads(python("-m", "benchmarks.nanogpt", path, seed)) | {"seconds": perf_counter() - began}
    options = [f"--seed_everything={seed}", f"--run_dir={side}-{seed}", *(f"--{key}={ON_CPU[key]}" for key in ON_CPU)]
    python("-m", "project.cli", "fit", "--config", side, *options)
    seconds, summary = perf_counter() - began, project.Run(f"{side}-{seed}").summary
    return {"seconds": seconds, "train_seconds": summary["train_seconds"], "loss": summary["final"]["val/loss"]}


def rows() -> Iterator[str]:
    sides = ("shakespeare_fast", "nanogpt", "shakespeare")
    results = [{side: once(side, seed) for side in sides} for seed in range(3)]

    def pair(recipe: str, key: str) -> tuple[list[float], list[float]]:
        return [result["nanogpt"][key] for result in results], [result[recipe][key] for result in results]

    def loss(recipe: str, limit: float) -> str:
        theirs, ours = pair(recipe, "loss")
        target = f"at most {limit:.2f} for each seed"
        return row(f"`{recipe}` validation loss", spread(theirs), spread(ours), "", target, max(ours) <= limit)

    yield loss("shakespeare_fast", 1.88)
    yield faster("`shakespeare_fast` training, against nanoGPT", *pair("shakespeare_fast", "train_seconds"), "s", 20)
    yield faster("`shakespeare_fast` whole command, against nanoGPT", *pair("shakespeare_fast", "seconds"), "s", 7)
    yield loss("shakespeare", 1.5)
    yield within("`shakespeare` training, against nanoGPT", *pair("shakespeare", "train_seconds"), "s", 1)
