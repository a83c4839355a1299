"""enwik8: the first 10^8 bytes of a Wikipedia dump, with the bytes untouched."""

import zipfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from project.core.batch import DataInfo
from project.core.data.downloads import download
from project.core.data.limits import check_expansion
from project.core.data.storage import existing, reading
from project.core.runs.terminal import notice
from project.data.readers.decoding import BLOCK, read_blocks
from project.data.text import Text

PARTS = ("enwik8.train", "enwik8.val", "enwik8.test")


class Enwik8(Text):
    """`path` is the zip, the raw file, or a folder of `enwik8.{train,val,test}`. Without one, it is downloaded."""

    URL = "https://mattmahoney.net/dc/enwik8.zip"
    SHA256 = "547994d9980ebed1288380d652999f38a14fe291a6247c157c3d33d4932534bc"

    def __init__(self, path: str | None = None, **kwargs: Any) -> None:
        super().__init__(path=path, split=(0.9, 0.05, 0.05), encoding=None, raw=True, field=None, **kwargs)
        self.part_sizes: list[int] = []

    def locate(self) -> Path:
        if self.path:
            return existing(self.path, f"enwik8.zip, the file in it, or a folder of {', '.join(PARTS)}")
        if (self.home / PARTS[0]).exists():
            return self.home
        raw = self.home / "enwik8"
        return raw if raw.exists() else download(self.URL, self.SHA256, self.home / "enwik8.zip")

    def files(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        files = [existing(path / name, f"a folder of {', '.join(PARTS)}") for name in PARTS]
        self.part_sizes = [file.stat().st_size for file in files]
        return files

    def read(self, file: Path) -> Iterator[bytes]:
        if file.suffix.lower() != ".zip":
            yield from read_blocks(file)
            return
        with (
            reading(file, "a zip that holds `enwik8`"),
            zipfile.ZipFile(file) as archive,
            archive.open("enwik8") as stream,
        ):
            check_expansion(file, archive.getinfo("enwik8").file_size)
            while block := stream.read(BLOCK):
                yield block

    def cuts(self, size: int) -> list[int]:
        return list(accumulate(self.part_sizes)) or super().cuts(size)

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        info, splits = super().load()
        size = sum(info.sizes.values())
        if size != 10**8 and info.byte_level:
            notice(f"{self.path} has {size:,} bytes, so it is not the whole corpus; results are not comparable")
        if info.vocabulary == list(range(info.inputs)) and info.inputs < 256:
            info.vocabulary = None
            notice("these files hold ids, not bytes, so there are no text samples and `generate` cannot work")
        return info, splits
