"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), in their binary form."""

import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from project.batch import DataInfo
from project.data.images import ImageData
from project.data.storage import digest, download, existing, reading
from project.errors import InputError

__all__ = ["CIFAR10", "CIFAR100"]


class CIFAR10(ImageData):
    """`path` is the archive, its unpacked folder, or a folder that holds either. Without one, it is downloaded."""

    URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    FOLDER, NAMES = "cifar-10-batches-bin", "batches.meta.txt"
    TRAIN: tuple[str, ...] = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
    TEST = "test_batch.bin"
    CLASSES, LABEL_BYTES = 10, 1  # a record is its label bytes, the last of which is the class, then planar pixels

    def locate(self) -> Path:
        archive = self.URL.rpartition("/")[2]
        base = existing(self.path, f"{archive}, or the folder in it") if self.path else self.home
        found = next((path for path in (base / self.FOLDER, base / archive) if path.exists()), None)
        return found or (base if self.path else download(self.URL, self.SHA256, base / archive))

    def read(self, path: Path) -> dict[str, bytes]:
        wanted = (*self.TRAIN, self.TEST, self.NAMES)
        with reading(path, "the binary version of CIFAR"):
            if path.is_dir():
                return {name: (path / name).read_bytes() for name in wanted if (path / name).exists()}
            with tarfile.open(path) as archive:
                members = ((Path(member.name).name, archive.extractfile(member)) for member in archive)
                return {name: file.read() for name, file in members if file and name in wanted}

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        self.path = str(path := self.locate())
        files, width = self.read(path), self.LABEL_BYTES + 3 * 32 * 32

        def records(name: str) -> np.ndarray:
            if not files.get(name) or len(files[name]) % width:
                raise InputError(f"{name} in {path} is missing or cut short; get the binary version from {self.URL}")
            table = np.frombuffer(files[name], np.uint8).reshape(-1, width)
            if (label := table[:, self.LABEL_BYTES - 1].max()) >= self.CLASSES:
                raise InputError(f"{name} in {path} has label {label}, of {self.CLASSES} classes; get it again")
            return table

        tables = {"train": np.concatenate([records(name) for name in self.TRAIN]), "test": records(self.TEST)}
        labels = {split: table[:, self.LABEL_BYTES - 1] for split, table in tables.items()}
        names = files.get(self.NAMES, b"").decode().split()
        classes = names if len(names) == self.CLASSES else [str(label) for label in range(self.CLASSES)]
        return self.assemble(
            digest(*tables.values()),
            labels,
            classes,
            (3, 32, 32),
            lambda: (t[:, self.LABEL_BYTES :] for t in tables.values()),
        )


class CIFAR100(CIFAR10):
    """The 100 fine labels."""

    URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
    SHA256 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
    FOLDER, NAMES = "cifar-100-binary", "fine_label_names.txt"
    TRAIN, TEST = ("train.bin",), "test.bin"
    CLASSES, LABEL_BYTES = 100, 2
