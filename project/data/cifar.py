"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), in their binary or their Python form."""

import io
import pickle
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from project.core.batch import DataInfo
from project.core.data.downloads import download
from project.core.data.limits import check_expansion
from project.core.data.storage import digest, existing, reading
from project.core.errors import InputError
from project.data.images import ImageData


class PickledArray:
    """Stands in for the parts of NumPy that a pickled array calls, and only keeps the bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.content = arguments[0]  # from protocol 5 on

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.content = state[-1]


class PlainData(pickle.Unpickler):
    """Imports nothing and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer"):
            return PickledArray
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it would call {module}.{name}, and CIFAR is plain data")


def unpickle(content: bytes) -> dict[str, Any]:
    stored = PlainData(io.BytesIO(content), encoding="bytes").load()
    return {as_text(key): value for key, value in stored.items()}


def as_text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


class CIFAR10(ImageData):
    """`path` is either version's archive, its folder, or a folder that holds one. Without one, it is downloaded."""

    URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    FOLDER, NAMES = "cifar-10-batches-bin", "batches.meta.txt"
    TRAIN: tuple[str, ...] = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
    TEST = "test_batch.bin"
    CLASSES, LABEL_BYTES = 10, 1  # a record is its label bytes, the last of which is the class, then planar pixels
    PYTHON = ("cifar-10-batches-py", "cifar-10-python.tar.gz")  # its files are named as those above, without .bin
    META, NAMES_KEY = "batches.meta", "label_names"
    LABEL_KEYS: tuple[str, ...] = ("labels",)

    def locate(self) -> Path:
        archive = self.URL.rpartition("/")[2]
        base = existing(self.path, f"{archive}, or the folder in it") if self.path else self.home
        found = next((base / name for name in (self.FOLDER, archive, *self.PYTHON) if (base / name).exists()), None)
        if self.path:
            return found or base
        return found if found and found.name != archive else download(self.URL, self.SHA256, base / archive)

    def read(self, path: Path) -> dict[str, bytes]:
        """The files of the binary version, by name."""
        pickles = {name.removesuffix(".bin"): name for name in (*self.TRAIN, self.TEST)}
        wanted = (*pickles, *pickles.values(), self.NAMES, self.META)
        with reading(path, "CIFAR"):
            if path.is_dir():
                files = {name: (path / name).read_bytes() for name in wanted if (path / name).is_file()}
            else:
                files = {}
                with tarfile.open(path) as archive:
                    for member in archive:
                        check_expansion(path, member.offset_data + member.size)
                        name = Path(member.name).name
                        file = archive.extractfile(member) if name in wanted else None
                        if file:
                            files[name] = file.read()
        for name in pickles.keys() & files.keys():
            with reading(path / name, "the Python version of CIFAR"):
                batch = unpickle(files.pop(name))
                pixels = np.frombuffer(batch["data"].content, np.uint8).reshape(-1, 3 * 32 * 32)
                labels = [np.array(batch[key], np.uint8) for key in self.LABEL_KEYS]
                files[pickles[name]] = np.column_stack([*labels, pixels]).tobytes()
        if self.META in files:
            with reading(path / self.META, "the Python version of CIFAR"):
                files[self.NAMES] = "\n".join(map(as_text, unpickle(files[self.META])[self.NAMES_KEY])).encode()
        return files

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        path = self.locate()
        self.path = str(path)
        files, width = self.read(path), self.LABEL_BYTES + 3 * 32 * 32

        def records(name: str) -> np.ndarray:
            if not files.get(name) or len(files[name]) % width:
                raise InputError(f"{name} in {path} is missing or cut short; get it again from {self.URL}")
            table = np.frombuffer(files[name], np.uint8).reshape(-1, width)
            label = table[:, self.LABEL_BYTES - 1].max()
            if label >= self.CLASSES:
                raise InputError(f"{name} in {path} has label {label}, of {self.CLASSES} classes; get it again")
            return table

        tables = {"train": np.concatenate([records(name) for name in self.TRAIN]), "test": records(self.TEST)}
        labels = {split: table[:, self.LABEL_BYTES - 1] for split, table in tables.items()}
        names = files.get(self.NAMES, b"").decode(errors="replace").split()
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
    PYTHON = ("cifar-100-python", "cifar-100-python.tar.gz")
    META, NAMES_KEY = "meta", "fine_label_names"
    LABEL_KEYS = ("coarse_labels", "fine_labels")
