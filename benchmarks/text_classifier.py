"""The recipe "text_classifier" on SST-2, against `transformers.Trainer` with dynamic padding and the same settings."""

import json
from collections.abc import Iterator
from time import perf_counter

from project.core.settings.compose import flatten

from benchmarks.finetuning import accuracy_on_test, fit, in_time, sample
from benchmarks.timing import faster, python, row

FILES = {"path": "train.tsv", "val_path": "dev.tsv", "test_path": "test.tsv"}


def rows() -> Iterator[str]:
    files = [f"--data.{key}={sample('sst2') / file}" for key, file in FILES.items()]
    run, seconds = fit("text_classifier", *files, "--data.text=sentence", "--data.target=label")
    frozen = [name for name, weights in run.load().network.model.named_parameters() if not weights.requires_grad]
    settings, began = json.dumps(flatten(run.config) | {"frozen": frozen}), perf_counter()
    peer = json.loads(python("-m", "benchmarks.hf_trainer", sample("sst2"), settings).splitlines()[-1])
    theirs, ours = perf_counter() - began - peer["test_seconds"], accuracy_on_test(run)
    work = "`text_classifier` test accuracy, against `transformers.Trainer`"
    yield row(work, f"{peer['accuracy']:.4f}", f"{ours:.4f}", "", "at least 0.88", ours >= 0.88)
    yield faster("`text_classifier` whole command, against `transformers.Trainer`", [theirs], [seconds], "s", 1)
    yield in_time(run, seconds)
