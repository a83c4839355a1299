"""The user's own images, with a folder for each class."""

import shutil
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from project.batch import DataInfo
from project.data.image_files import decode, images_under
from project.data.images import ImageData
from project.data.storage import cached, content_key, digest, existing, reading, visible
from project.errors import InputError, at_least
from project.run.terminal import progress

__all__ = ["ImageFolder"]

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def by_class(folder: Path) -> dict[str, list[Path]]:
    """Names are composed, since macOS stores an accent as a character of its own."""
    entries = visible(folder)
    if stray := next((entry for entry in entries if entry.is_file() and images_under(entry)), None):
        raise InputError(f"{stray} is in no class's folder; the layout is {folder}/CLASS/IMAGE")
    found: dict[str, list[Path]] = {}
    for entry in entries:
        if files := images_under(entry):
            found.setdefault(unicodedata.normalize("NFC", entry.name), []).extend(files)
    return dict(sorted(found.items()))


def by_split(root: Path) -> dict[str, dict[str, list[Path]]]:
    folders = [entry for entry in visible(root) if entry.is_dir()]
    splits = {SPLITS[folder.name.lower()]: folder for folder in folders if folder.name.lower() in SPLITS}
    if "train" not in splits:
        wrapper = len(folders) == 1 and any(entry.is_dir() for entry in visible(folders[0]))
        return by_split(folders[0]) if wrapper else {"train": by_class(root)}
    if other := next((folder for folder in folders if folder not in splits.values() and images_under(folder)), None):
        raise InputError(f"{other} lies beside train/ but is no split; name it val or test, or move it")
    return {name: by_class(splits[name]) for name in ("train", "val", "test") if name in splits}


class ImageFolder(ImageData):
    """`path` is CLASS/IMAGE or {train,val,test}/CLASS/IMAGE, as a folder or an archive of one.

    Args:
        size: Images are cropped to their centre square, and scaled to this side.
        test_fraction: The share of each class that is held out, where there is no test folder.
    """

    def __init__(self, size: int = 32, test_fraction: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        at_least(1, size=size)
        self.size = size
        self.held_out["test"] = test_fraction

    def unpack(self, archive: Path) -> Path:
        def extract(folder: Path) -> None:
            with reading(archive, "an archive of images"):
                safely: dict[str, Any] = {} if archive.suffix == ".zip" else {"filter": "data"}
                shutil.unpack_archive(archive, folder, **safely)

        return cached(self.home, f"unpacked-{content_key(self.home, [archive])}", extract)

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        self.path = str(root := existing(self.path, "a folder that has a folder of images for each class"))
        found = by_split(root if root.is_dir() else self.unpack(root))
        classes = list(found["train"])
        if len(classes) < 2:
            raise InputError(
                f"{root} has training images of {len(classes)} classes; it needs a folder for each of at least 2"
            )
        for split, groups in found.items():
            if unknown := sorted(groups.keys() - set(classes)):
                raise InputError(
                    f"the class {unknown[0]} is in {split}/ but not in train/ of {root}; add it or remove it"
                )
        found = {split: groups for split, groups in found.items() if groups}
        files = [file for groups in found.values() for group in groups.values() for file in group]
        labels = {
            split: np.repeat([classes.index(name) for name in groups], [len(group) for group in groups.values()])
            for split, groups in found.items()
        }
        shape = (3, self.size, self.size)

        def pixels() -> Iterator[np.ndarray]:
            with progress("decoding", len(files), "images") as bar:
                for file in files:
                    yield decode(file, shape)
                    bar.update()

        key = digest(content_key(self.home, files), self.size, *labels, *labels.values())
        return self.assemble(key, labels, classes, shape, pixels)
