import hashlib
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from project.data.cifar import CIFAR10, CIFAR100

from tests.helpers import serving
from tests.made_up import write_cifar


@pytest.mark.parametrize("kind", [CIFAR10, CIFAR100])
def test_the_download_the_archive_and_the_folder_give_the_same_images(kind, tmp_path, monkeypatch):
    pixels, labels = write_cifar(archive := Path(kind.URL.rpartition("/")[2]), hundred=kind is CIFAR100)
    shutil.unpack_archive(archive, "unpacked", filter="data")
    monkeypatch.setattr(kind, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    with serving(tmp_path) as (url, _):
        monkeypatch.setattr(kind, "URL", f"{url}/{archive}")
        for path in (None, archive, "unpacked", f"unpacked/{kind.FOLDER}"):
            x, y = (data := kind(path=path)).splits["test"].gather(torch.arange(8))
            assert (x.tolist(), y.tolist(), data.info.outputs) == (pixels.tolist(), labels.tolist(), kind.CLASSES)


def test_the_wrong_archive_is_named(refused):
    write_cifar("other.tar.gz", hundred=True)
    assert "data_batch_1.bin" in refused("fit", "--config", "cifar10", "--data.path", "other.tar.gz")


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("kind", [CIFAR10, CIFAR100])
def test_the_python_version_gives_the_same_images(kind, protocol):
    write_cifar("binary.tar.gz", hundred=kind is CIFAR100)
    shutil.unpack_archive("binary.tar.gz", filter="data")
    (folder := Path("python", kind.PYTHON[0])).mkdir(parents=True)
    for file in Path(kind.FOLDER).iterdir():
        table = np.fromfile(file, np.uint8).reshape(8, -1)
        batch = {key.encode(): table[:, column].tolist() for column, key in enumerate(kind.LABEL_KEYS)}
        (folder / file.stem).write_bytes(pickle.dumps(batch | {b"data": table[:, -3072:].copy()}, protocol))
    names = [f"thing_{number}" for number in range(kind.CLASSES)]
    (folder / kind.META).write_bytes(pickle.dumps({kind.NAMES_KEY: names}, protocol))
    expected = kind(path="binary.tar.gz").splits["test"]
    for path in ("python", folder, shutil.make_archive("python", "gztar", "python")):
        found = (data := kind(path=path)).splits["test"]
        assert np.array_equal(found.x, expected.x) and np.array_equal(found.y, expected.y)
        assert data.info.classes == names


def test_a_pickle_is_never_run(refused):
    class Call:
        def __reduce__(self):
            return os.mkdir, ("called",)

    Path("cifar").mkdir()
    Path("cifar/test_batch").write_bytes(pickle.dumps({"data": Call()}))
    assert "mkdir" in refused("fit", "--config", "cifar10", "--data.path", "cifar")
    assert not Path("called").exists()
