"""The recipe "text_finetune" against those that start from scratch, on the same split of Tiny Shakespeare."""

from collections.abc import Iterator

from project.data.text import TinyShakespeare

from benchmarks.finetuning import fit, in_time
from benchmarks.timing import row

FROM_SCRATCH = ("shakespeare", "shakespeare_fast", "text", "text_lstm")


def rows() -> Iterator[str]:
    data = "--data.path", TinyShakespeare().locate(), "--data.split", [0.9, 0.05, 0.05]
    run, seconds = fit("text_finetune", *data)
    ours = run.summary["best"]["val/bpb"]
    theirs = {recipe: fit(recipe, *data)[0].summary["best"]["val/bpb"] for recipe in FROM_SCRATCH}
    baseline = ", ".join(f"`{recipe}` {bpb:.3f}" for recipe, bpb in theirs.items())
    yield row("`text_finetune` val/bpb", baseline, f"{ours:.3f}", "", "below all", ours < min(theirs.values()))
    yield in_time(run, seconds)
