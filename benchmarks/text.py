"""The recipe "text" against its baseline, in equal time, on Tiny Shakespeare and on the first 880 kB of enwik8."""

import os
from collections.abc import Iterator
from pathlib import Path

import project
from project.core.data.storage import existing
from project.data.text import TinyShakespeare

from benchmarks.timing import BASELINES, ON_CPU, row, within


def compare(name: str, data: dict[str, object], gain: float) -> Iterator[str]:
    summaries = [project.fit(recipe, ON_CPU | data).summary for recipe in (BASELINES / "text.yaml", "text")]
    before, now = (summary["final"]["val/bpb"] for summary in summaries)
    result, target = f"{before - now:.3f} less", f"at least {gain} less"
    yield row(f"`text` val/bpb on {name}", f"{before:.3f}", f"{now:.3f}", result, target, before - now >= gain)
    yield within(f"`text` training on {name}", *([summary["train_seconds"]] for summary in summaries), "s", 1)


def rows() -> Iterator[str]:
    yield from compare("Tiny Shakespeare", {"data.path": str(TinyShakespeare().locate())}, 0.18)
    head = existing(Path(os.environ["PROJECT_DATA_DIR"], "enwik8_head.bin"), "the first 880,000 bytes of enwik8")
    yield from compare("enwik8's head", {"data.path": str(head), "data.raw": True}, 0.18)
