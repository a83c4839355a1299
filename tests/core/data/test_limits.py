"""Each refusal comes before the memory is asked for, so all of them fit under a cap on it."""

import gzip
import resource
import shutil
import struct
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest

from project.core.data import limits

from tests.made_up import write_idx

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory"),
]


@pytest.fixture(autouse=True)
def half_a_gigabyte_more():
    import project.api  # noqa: F401

    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**29, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def small_disk(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("image_folder --data.path images --data.size 100000", "at most 8,192"),
        ("image_folder --data.path images --data.size 4000", "of disk"),
        ("image_folder --data.path images --data.batch_size 1000000000000", "lower data.batch_size"),
        ("npz_classifier --data.path labels.npz --data.classes 1000000000", "at most 1,000,000"),
        ("checkpointed_mlp --data.classes 1000000000", "at most 1,000,000"),
        ("checkpointed_mlp --data.samples 1000000000000", "of memory"),
        ("deep_mlp --data.features 1000000000", "of memory"),
        ("languini --data.path books_16384 --data.batch_size 1000000000", "lower data.batch_size"),
        ("languini --data.path books_16384 --data.seq_len 1000000000000", "data.seq_len"),
    ],
)
def test_a_size_beyond_the_machine_is_refused(words, message, files, refused, small_disk):
    words = [files / word if (files / word).exists() else word for word in words.split()]
    assert message in refused("fit", "--config", *words)


def test_a_huge_label_is_refused(refused):
    np.savez("mine.npz", x=np.zeros((4, 2)), y=[0, 1, 10**9, 1])
    assert "label 1000000000 in row 2" in refused("fit", "--config", "npz_classifier", "--data.path", "mine.npz")


def test_a_header_that_promises_too_much_is_refused(refused):
    write_idx(Path("idx"), zipped=False)
    Path("idx/train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 2**30, 2**10, 2**10))
    assert "of memory" in refused("fit", "--config", "fashion_mnist", "--data.path", "idx")


@pytest.mark.parametrize(("size", "message"), [(2 * 10**8, "of disk"), (10**12, "250 times its size")])
@pytest.mark.parametrize("name", ["set.zip", "set.tar.gz"])
def test_an_archive_is_refused_before_it_is_unpacked(name, size, message, refused, small_disk):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("a/0.png", b"")
            archive.getinfo("a/0.png").file_size = size
    else:
        member = tarfile.TarInfo("a/0.png")
        member.size = size
        Path(name).write_bytes(gzip.compress(member.tobuf()))
    assert message in refused("fit", "--config", "image_folder", "--data.path", name)
    assert not list(Path("data").rglob("*.png"))


def test_a_compressed_text_that_expands_without_end_is_refused(refused, monkeypatch):
    monkeypatch.setattr(limits, "ANY_EXPANSION", 10**6)
    Path("book.gz").write_bytes(gzip.compress(b"a" * 10**7) * 100)
    assert "250 times its size" in refused("fit", "--config", "text", "--data.path", "book.gz")
    assert not list(Path("data").rglob("*.bin"))
