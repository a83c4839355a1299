"""Images in the IDX format: Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), MNIST and their kin."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

from project.batch import DataInfo
from project.data.images import ImageData
from project.data.storage import digest, download, existing, reading
from project.errors import InputError

__all__ = ["IDX", "FashionMNIST"]

FILES = {
    "train-images-idx3-ubyte": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}  # with the digests of Fashion-MNIST's gzipped files


def find(folder: Path, name: str) -> Path | None:
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def read_idx(folder: Path, name: str) -> np.ndarray:
    if not (file := find(folder, name)):
        raise InputError(f"{folder} has no {name} or {name}.gz; give --data.path the folder of the four IDX files")
    with reading(file, "IDX"):
        content = file.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        dimensions = 3 if "images" in name else 1
        magic, *shape = np.frombuffer(content, ">u4", count=1 + dimensions)
        if magic != 0x800 + dimensions:
            raise ValueError(f"its magic number is {magic:#x}, not {0x800 + dimensions:#x}")
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)


class IDX(ImageData):
    """`path` is a folder of the four files, gzipped or not. The classes are named by their numbers."""

    CLASSES: tuple[str, ...] = ()

    def locate(self) -> Path:
        return existing(self.path, "a folder of IDX files")

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        self.path = str(folder := self.locate())
        x, y, test_x, test_y = (read_idx(folder, name) for name in FILES)
        classes = list(self.CLASSES) or [str(label) for label in range(y.max() + 1)]
        if (len(x), len(test_x), x.shape[1:]) != (len(y), len(test_y), test_x.shape[1:]):
            raise InputError(
                f"the files in {folder} do not match: images {x.shape} and {test_x.shape}, labels {len(y)} and {len(test_y)}"
            )
        if (label := max(y.max(), test_y.max())) >= len(classes):
            raise InputError(f"the labels in {folder} reach {label}, but there are only {len(classes)} classes")
        labels = {"train": y, "test": test_y}
        return self.assemble(digest(x, y, test_x, test_y), labels, classes, (1, *x.shape[1:]), lambda: (x, test_x))


class FashionMNIST(IDX):
    """Without a `path`, the files are downloaded into fashion-mnist/ in the data folder."""

    URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
    CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")

    def locate(self) -> Path:
        if self.path:
            return super().locate()
        folder = self.home / "fashion-mnist"
        for name, sha256 in FILES.items():
            if not find(folder, name):
                download(f"{self.URL}/{name}.gz", sha256, folder / f"{name}.gz")
        return folder
