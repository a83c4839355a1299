"""A step of "deep_mlp" with the gpu overlay, against a plain loop with a compiled network and TF32."""

import statistics
from collections.abc import Iterator

import torch

from project.errors import InputError

from benchmarks.deep_mlp import plain_loop
from benchmarks.timing import against_fit, faster, row, spread


def rows() -> Iterator[str]:
    if not torch.cuda.is_available():
        raise InputError("this machine has no CUDA device")
    times = against_fit(["deep_mlp", "gpu"], {"plain": plain_loop("cuda", compiled=True)}, steps=200, turns=15)
    yield faster("`deep_mlp` step on the GPU, against a plain loop", times["plain"], times["ours"], "ms")
    met = statistics.median(times["ours"]) <= 1e-3
    yield row("`deep_mlp` step on the GPU", "", spread(times["ours"], "ms"), "", "at most 1 ms on an H100", met)
