"""Reading the IDX format, and fetching Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

import gzip
import math
from pathlib import Path
from typing import Any

import numpy as np

from project.core.data.downloads import DOWNLOADS, download
from project.core.data.limits import fits_memory
from project.core.data.storage import reading
from project.core.errors import InputError

URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
FILES = {
    "train-images-idx3-ubyte": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}  # with the digests of Fashion-MNIST's gzipped files


def find(folder: Path, name: str) -> Path | None:
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"), f"{DOWNLOADS}/{name}.gz")
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def read_idx(folder: Path, name: str) -> np.ndarray:
    file = find(folder, name)
    if not file:
        raise InputError(f"{folder} has no {name} or {name}.gz; give --data.path the folder of the four IDX files")
    dimensions = 3 if "images" in name else 1
    opener: Any = gzip.open if file.suffix == ".gz" else open
    with reading(file, "IDX"), opener(file, "rb") as stream:
        magic, *shape = np.frombuffer(stream.read(4 + 4 * dimensions), ">u4", count=1 + dimensions).tolist()
        if magic != 0x800 + dimensions:
            raise ValueError(f"its magic number is {magic:#x}, not {0x800 + dimensions:#x}")
        if not math.prod(shape):
            raise ValueError("it is empty")
        fits_memory(math.prod(shape), f"{file}, of shape {shape},", "replace it")
        return np.frombuffer(stream.read(math.prod(shape) + 1), np.uint8).reshape(shape)


def fetch_fashion_mnist(folder: Path, url: str = URL) -> Path:
    for name, sha256 in FILES.items():
        if find(folder, name) in (None, folder / DOWNLOADS / f"{name}.gz"):
            download(f"{url}/{name}.gz", sha256, folder / f"{name}.gz")
    return folder
