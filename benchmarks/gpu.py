"""All that needs a GPU, unattended and within ten minutes. A rehearsal runs the same stages on the CPU, made tiny."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import project
from project.cli import main
from project.core.profiling.bench import measure
from project.core.profiling.check import check
from project.core.settings.compose import ROOT, Settings, compose

from benchmarks.deep_mlp import plain_loop
from benchmarks.processes import FAILED, apart, remark
from benchmarks.timing import against_fit, faster, row, spread
from tests import made_up
from tests.helpers import small

SECONDS = 570  # for all the stages together


def settings(recipe: str, rehearsal: bool, overlay: bool = False) -> Settings:
    """What is changed in a recipe: the device, and perhaps all that the gpu overlay sets."""
    changes = compose("gpu") if overlay else {"trainer.accelerator": "cuda"}
    if not rehearsal:
        return changes
    tiny = small(recipe, Path.cwd()) | {"trainer.precision": "bf16-mixed"}
    return changes | tiny | {"compile": False}


def noise(*shape: int, below: int) -> bytes:
    """Speed does not depend on what the data says, and a machine with a GPU may have no network."""
    return np.random.default_rng(0).integers(1, below, shape, np.uint8).tobytes()


def made_up_cifar(rehearsal: bool) -> Settings:
    Path("cifar").mkdir()
    for name in (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"):
        Path("cifar", f"{name}.bin").write_bytes(noise(10 if rehearsal else 10_000, 3073, below=10))
    return {"data.path": "cifar"}


def deep_mlp(rehearsal: bool) -> Iterator[str]:
    plain = plain_loop("cpu", samples=2048) if rehearsal else plain_loop("cuda", compiled=True)
    steps, turns = (1, 1) if rehearsal else (200, 15)
    times = against_fit("deep_mlp", {"plain": plain}, steps, turns, settings("deep_mlp", rehearsal, overlay=True))
    yield faster("`deep_mlp` step, against a plain compiled loop", times["plain"], times["ours"], "ms")
    met = statistics.median(times["ours"]) <= 1e-3
    yield row("`deep_mlp` step", "2.37 ms, reported", spread(times["ours"], "ms"), "", "at most 1 ms on an H100", met)


def speed(recipe: str, overlay: bool, rehearsal: bool) -> Iterator[str]:
    changes = settings(recipe, rehearsal, overlay)
    if recipe == "enwik8":
        Path("corpus").write_bytes(noise(1000 if rehearsal else 10**7, below=206))
        changes |= {"data.path": "corpus"}
    elif recipe == "cifar10_fast":
        changes |= made_up_cifar(rehearsal)
    result = measure(compose(recipe, changes), *((1, 1) if rehearsal else (10, 5)))
    work = f"`{recipe}` training in {result['precision']}" + ", with the gpu overlay" * overlay
    ours = f"{result['train_per_second']['median']:,.0f} {result['unit']} a second"
    flops = f"{result['flops_per_second']['median'] / 1e12:.3g} TFLOP/s, {result['matmul_share']:.0%} of matmuls"
    yield row(work, "", ours, flops, "", True)


def exact_resume(rehearsal: bool) -> Iterator[str]:
    files = made_up.write_all(Path.cwd())
    flags = {"trainer.accelerator": "cpu" if rehearsal else "cuda", "trainer.deterministic": True}
    flags |= {"trainer.precision": "auto"}
    for recipe in ("text",) if rehearsal else ("deep_mlp", "text", "text_lstm", "fashion_mnist"):
        faults = [finding for good, finding in check(compose(recipe, small(recipe, files) | flags)) if not good]
        result = " ".join(faults[0].split()) if faults else "the same"
        yield row(f"`{recipe}` stopped and resumed, deterministic", "", "", result, "bit for bit", not faults)


def cifar_accuracy(rehearsal: bool) -> Iterator[str]:
    changes = settings("cifar10_fast", rehearsal) | (made_up_cifar(rehearsal) if rehearsal else {})
    run = project.fit("cifar10_fast", changes)
    main(["test", str(run.path)])
    accuracy, seconds = run.summary["metrics"]["test/accuracy"], run.summary["train_seconds"]
    result = f"in {seconds:.1f} s, not compiled, with the warm-up"
    yield row("`cifar10_fast` test accuracy", "", f"{accuracy:.4f}", result, "at least 0.94", accuracy >= 0.94)


def tests(rehearsal: bool) -> Iterator[str]:
    options = ["--collect-only"] if rehearsal else ["--numprocesses", "auto", "--maxprocesses", "4"]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/test_gpu.py", *options]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    yield remark("the GPU tests", f"{FAILED}: " * bool(done.returncode) + done.stdout.strip().splitlines()[-1])


# Each with the seconds after which it is taken to hang. The figures come first, and compilation last.
STAGES = {
    "deep_mlp": (deep_mlp, 120),
    "exact resume": (exact_resume, 90),
    "bert_throughput": (partial(speed, "bert_throughput", False), 60),
    "resnet_throughput": (partial(speed, "resnet_throughput", False), 60),
    "enwik8": (partial(speed, "enwik8", False), 60),
    "cifar10_fast accuracy": (cifar_accuracy, 90),
    "the GPU tests": (tests, 180),
    "cifar10_fast, compiled": (partial(speed, "cifar10_fast", True), 120),
    "enwik8, compiled": (partial(speed, "enwik8", True), 180),
}


def rows(rehearsal: bool = False) -> Iterator[str]:
    if not rehearsal and not torch.cuda.is_available():
        yield remark("gpu", f"{FAILED}: torch sees no CUDA device; --rehearse runs the same code on the CPU")
        return
    multiprocessing.set_forkserver_preload([__name__, "torch._dynamo"])  # saves a rehearsal most of its time
    deadline = time.monotonic() + SECONDS
    for name, (stage, seconds) in STAGES.items():
        if rehearsal:
            yield from apart(name, partial(stage, True), start="forkserver")
        elif (left := deadline - time.monotonic()) > 0:
            yield from apart(name, partial(stage, False), min(seconds, left))
        else:
            yield remark(name, f"{FAILED}: no time was left")
