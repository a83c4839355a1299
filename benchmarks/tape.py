"""A tape's batch against cutting it row by row; and start-up and memory as the corpus grows tenfold."""

import itertools
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil
import torch
import torch.nn.functional as F

from project.core.data.loader import Loader, MicroBatches
from project.data.tape import Tape
from project.data.text import Text

from benchmarks.timing import faster, in_turns, timed, within

ROWS, WINDOW = 32, 512


def row_by_row(tape: Tape, step: int) -> tuple[torch.Tensor, ...]:
    def cut(start: int, padding: int) -> torch.Tensor:
        tokens = torch.from_numpy(tape.tokens[start : start + WINDOW].astype(np.int64))
        return F.pad(tokens, (0, WINDOW - len(tokens)), value=padding)

    starts = (tape.bounds[:-1] + step * WINDOW).tolist()
    return torch.stack([cut(start, 0) for start in starts]), torch.stack([cut(start + 1, -100) for start in starts])


def corpus(megabytes: int) -> str:
    """A text, already prepared."""
    block = np.random.default_rng(0).integers(32, 127, 10**6, dtype=np.uint8).tobytes()
    with Path(name := f"{megabytes}.txt").open("wb") as file:
        file.writelines(itertools.repeat(block, megabytes))
    Text(name).load()
    return name


def start_up(path: str) -> tuple[float, float]:
    """Seconds to the first batch from a spawned worker; and both processes' private bytes, 500 batches later."""
    began = perf_counter()
    tape = Tape(Text(path).splits["train"], ROWS, WINDOW, seed=0)
    batches = iter(loader := Loader(MicroBatches(tape), num_workers=1, multiprocessing_context="spawn"))
    next(batches)
    seconds = perf_counter() - began
    timed(lambda: next(batches), 500)
    memories = [process.memory_info() for process in (psutil.Process(), *psutil.Process().children())]
    loader.stop_workers()
    return seconds, sum(memory.rss - getattr(memory, "shared", 0) for memory in memories)


def rows() -> Iterator[str]:
    os.environ["PROJECT_DATA_DIR"] = os.path.abspath("data")  # a gigabyte of cache, which should not stay
    small, large = corpus(100), corpus(1000)
    tape = Tape(Text(small).splits["train"], ROWS, WINDOW)
    torch.testing.assert_close(tape[3], row_by_row(tape, 3))
    steps = itertools.cycle(range(len(tape) - 1))
    sides = {
        "rows": lambda: timed(lambda: row_by_row(tape, next(steps)), 500),
        "ours": lambda: timed(lambda: tape[next(steps)], 500),
    }
    times = in_turns(sides, turns=15)
    yield faster("tape batch of 32 x 512, against row by row", times["rows"], times["ours"], "µs", 10)
    results = []
    for path in [small, large] * 3:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(process.submit(start_up, path).result())
    seconds, memory = (list(column) for column in zip(*results, strict=True))
    yield within("start-up with a spawned worker at 1 GB, against 100 MB", seconds[::2], seconds[1::2], "s", 1.2)
    yield within("private memory at 1 GB, against 100 MB", memory[::2], memory[1::2], "MiB", 1.05)
