import hashlib
import shutil
from pathlib import Path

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
