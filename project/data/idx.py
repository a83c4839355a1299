"""Images in the IDX format: Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), MNIST and their kin."""

from pathlib import Path
from typing import Any

from project.core.batch import DataInfo
from project.core.data.labels import number_labels
from project.core.data.storage import digest, existing
from project.core.errors import InputError
from project.data.images import ImageData
from project.data.readers.idx_files import FILES, URL, fetch_fashion_mnist, read_idx


class IDX(ImageData):
    """`path` is a folder of the four files, gzipped or not. The classes are named by their numbers."""

    CLASSES: tuple[str, ...] = ()

    def locate(self) -> Path:
        return existing(self.path, "a folder of IDX files")

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        folder = self.locate()
        self.path = str(folder)
        x, y, test_x, test_y = (read_idx(folder, name) for name in FILES)
        if (len(x), len(test_x), x.shape[1:]) != (len(y), len(test_y), test_x.shape[1:]):
            raise InputError(
                f"the files in {folder} do not match: images {x.shape} and {test_x.shape}, labels {len(y)} and {len(test_y)}"
            )
        classes, labels = number_labels({"train": y, "test": test_y}, folder, self.CLASSES, self.inherited)
        return self.assemble(digest(x, y, test_x, test_y), labels, classes, (1, *x.shape[1:]), lambda: (x, test_x))


class FashionMNIST(IDX):
    """Without a `path`, the files are downloaded into fashion-mnist/ in the data folder."""

    URL = URL
    CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")

    def locate(self) -> Path:
        if self.path:
            return super().locate()
        return fetch_fashion_mnist(self.home / "fashion-mnist", self.URL)
