import hashlib
from pathlib import Path

import pytest
import torch

from project.data import idx
from project.data.idx import IDX, FashionMNIST

from tests.helpers import serving
from tests.made_up import write_idx


@pytest.mark.parametrize("zipped", [True, False])
def test_validation_is_held_out_of_training_and_normalisation_comes_from_the_rest(zipped):
    x, _, test_x, test_y = write_idx(Path("idx"), zipped)
    data = IDX(path="idx", val_fraction=0.25)
    parts = {name: arrays.gather(torch.arange(len(arrays))) for name, arrays in data.splits.items()}
    assert (parts["test"][0][:, 0].tolist(), parts["test"][1].tolist()) == (test_x.tolist(), test_y.tolist())
    assert sorted(torch.cat([parts["train"][0], parts["val"][0]])[:, 0].tolist()) == sorted(x.tolist())
    pixels = parts["train"][0].double() / 255
    assert [*data.info.mean, *data.info.std] == pytest.approx([pixels.mean().item(), pixels.std(correction=0).item()])
    assert parts["train"][0].dtype == torch.uint8 and data.info.sizes["val"] == 10


def test_the_four_files_are_downloaded(files, monkeypatch):
    for name in idx.FILES:
        monkeypatch.setitem(idx.FILES, name, hashlib.sha256((files / f"idx/{name}.gz").read_bytes()).hexdigest())
    with serving(files / "idx") as (url, asked):
        monkeypatch.setattr(FashionMNIST, "URL", url)
        assert FashionMNIST().info.classes[9] == "Ankle boot" and len(asked) == 4


@pytest.mark.parametrize("damage", [lambda content: content[:-1], lambda content: b"\1" + content[1:]])
def test_a_damaged_file_is_named(damage, refused):
    write_idx(Path("idx"), zipped=False)
    (file := Path("idx/t10k-images-idx3-ubyte")).write_bytes(damage(file.read_bytes()))
    assert file.name in refused("fit", "--config", "fashion_mnist", "--data.path", "idx")


def test_the_real_set_has_its_published_statistics(sample):
    info = FashionMNIST(path=sample("fashion-mnist"), val_fraction=0).info
    assert info.sizes == {"train": 60_000, "test": 10_000}
    assert [*info.mean, *info.std] == pytest.approx([0.2860, 0.3530], abs=1e-4)
