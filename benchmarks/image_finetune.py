"""The recipe "image_finetune" against "image_folder", which starts from scratch, on 1,200 images of CIFAR-10."""

from collections.abc import Iterator

from benchmarks.finetuning import accuracy_on_test, fit, in_time, sample
from benchmarks.timing import row


def rows() -> Iterator[str]:
    data = "--data.path", sample("cifar10_sample.tar.gz")
    run, seconds = fit("image_finetune", *data)
    ours, scratch = accuracy_on_test(run), accuracy_on_test(fit("image_folder", *data)[0])
    work = "`image_finetune` test accuracy, against `image_folder`"
    yield row(work, f"{scratch:.3f}", f"{ours:.3f}", "", "at least 0.85", ours >= 0.85)
    yield in_time(run, seconds)
