"""The user's own images, with a folder for each class."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from project.core.batch import DataInfo
from project.core.data import inputs
from project.core.data.archives import unpack
from project.core.data.image_files import DEEP_COLOUR, SUFFIXES, Ranges, decode, measure_ranges, usual_side
from project.core.data.labels import keep_trained
from project.core.data.limits import at_most
from project.core.data.names import skipped_note
from project.core.data.storage import cached, content_key, digest, existing, files_under, reading
from project.core.errors import InputError, at_least, suggestion
from project.core.runs.terminal import progress
from project.data.images import ImageData
from project.data.readers.image_layout import by_split
from project.hub import fetch_config
from project.image_processor import ImageProcessor, fetch_processor

MAX_SIZE = 8192
FULL_RANGES = {"16-bit": [0, 65536], "integer": [0, 65536], "float": [0, 256]}  # these leave a fingerprint alone


def processor_of(info: DataInfo) -> ImageProcessor | None:
    settings = info.preprocessing.get("processor")
    return ImageProcessor(settings, info.inputs) if settings else None


class ImageFolder(ImageData):
    """`path` is CLASS/IMAGE or {train,val,test}/CLASS/IMAGE, as a folder or an archive of one.

    Args:
        size: Images are scaled to this side: by a published model's own processor, or else their centre square is.
            Null is the size of the weights that the network starts from.
        max_zoom: With a null `size`, small images are enlarged at most so many times.
        test_fraction: The share of each class that is held out, where there is no test folder.
    """

    keeps_copies = False

    def __init__(
        self, size: int | None = 32, test_fraction: float = 0.1, max_zoom: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        at_least(1, size=size, max_zoom=max_zoom)
        at_most(MAX_SIZE, size=size)
        self.size, self.max_zoom = size, max_zoom
        self.held_out["test"] = test_fraction
        self.names: list[str] = []  # of the files, for predictions

    def sample_ids(self, split: str) -> dict[str, Any]:
        return {"file": [self.names[index] for index in self.splits[split].subset]}

    def unpack(self, archive: Path) -> Path:
        def extract(folder: Path) -> None:
            with reading(archive, "a zip or a tar of images"):
                (folder / "files").mkdir()
                unpack(archive, folder)

        return cached(self.home, f"archive-{content_key(self.home, [archive])}", extract) / "files"

    def find(self, root: Path) -> dict[str, dict[str, list[Path]]]:
        """The images of each class in each split. All else goes into a note."""
        skipped: list[str] = []
        files = files_under(root, skipped.append)
        images = [file for file in files if file.suffix.lower() in SUFFIXES]
        found = by_split(root, images, self.inherited.classes if self.inherited else None)
        used = {file for groups in found.values() for group in groups.values() for file in group}
        self.notes += skipped_note([*skipped, *(file.relative_to(root) for file in files if file not in used)])
        return found

    def pixel_ranges(self, files: list[Path], content: str) -> Ranges:
        def measure(folder: Path) -> None:
            (folder / "ranges.json").write_text(json.dumps(measure_ranges(files)))

        ranges = json.loads((cached(self.home, f"levels-{content}", measure) / "ranges.json").read_text())
        trained = self.inherited.preprocessing.get("pixel_ranges", {}) if self.inherited else {}
        return {kind: trained.get(kind, measured) for kind, measured in ranges.items()}

    def side(self, files: list[Path], processor: ImageProcessor | None) -> int:
        if self.size:
            return self.size
        if self.inherited:
            return self.inherited.shape[-2]
        own: object = processor and processor.side()
        own = own or self.pretrained and getattr(fetch_config(self.pretrained), "image_size", None)
        if not isinstance(own, int):
            raise InputError("data.size is null, but no pretrained model says what size it takes; add --data.size")
        side = min(own, round(self.max_zoom * usual_side(files))) if self.max_zoom else own
        smaller = f", as data.max_zoom allows; the model's own size is {own}" if side < own else ""
        self.notes.append(f"images are scaled to a side of {side}{smaller}")
        return side

    def processor(self) -> ImageProcessor | None:
        """That of the weights in use."""
        if self.inherited:
            return processor_of(self.inherited)
        wanted = self.context.published or not self.size  # to a network of the user's, `pretrained` may mean anything
        return fetch_processor(self.pretrained) if self.pretrained and wanted else None

    def preprocessing(self, files: list[Path], content: str) -> tuple[tuple[int, ...], dict[str, Any]]:
        """The shape that images get, and all that decides their pixels."""
        processor, ranges = self.processor(), self.pixel_ranges(files, content)
        side, steps = self.side(files, processor), dict[str, Any]()
        if self.context.stored and self.context.stored.preprocessing.get("as_pillow"):
            steps["as_pillow"], ranges = True, {kind: span for kind, span in ranges.items() if kind != DEEP_COLOUR}
        if ranges:
            steps["pixel_ranges"] = ranges
        self.notes += [f"{kind} images: {low:g} is black, {high:g} is white" for kind, (low, high) in ranges.items()]
        if not processor:
            return (3, side, side), steps
        if len(processor.shapes()) > 1:
            self.notes.append("the model's processor keeps an image's shape, but a batch needs one: the centre is used")
        processor = processor.with_side(side)
        return processor.shapes()[0], steps | {"processor": processor.settings}

    def read_input(self, source: object, info: DataInfo | None) -> Iterable[tuple[Any, inputs.Ids]]:
        processor = processor_of(info) if info else None
        rows = self.eval_batch_size or self.batch_size
        return inputs.read_input(source, info, rows, self.double, processor.pixels if processor else None)

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        root = existing(self.path, "a folder that has a folder of images for each class")
        self.path = str(root)
        folder = root if root.is_dir() else self.unpack(root)
        found = self.find(folder)
        classes = keep_trained(list(found["train"]), self.inherited) if found["train"] else []
        if len(classes) < 2:
            raise InputError(
                f"{root} has training images of {len(classes)} classes; it needs a folder for each of at least 2"
                + "".join(f"\n{note}" for note in self.notes)
            )
        places = {name: place for place, name in enumerate(classes)}
        for split, groups in found.items():
            unknown = min(groups.keys() - places, default=None)
            if unknown:
                fix = suggestion(unknown, classes) or "; add it or remove it"
                raise InputError(f"the class {unknown} is in {split}/ but not in train/ of {root}{fix}")
        files = [file for groups in found.values() for group in groups.values() for file in group]
        self.names = [file.relative_to(folder).as_posix() for file in files]
        labels = {
            split: np.repeat([places[name] for name in groups], [len(group) for group in groups.values()])
            for split, groups in found.items()
        }
        content = content_key(self.home, files)
        shape, steps = self.preprocessing(files, content)
        key, ranges = digest(content, shape[-1], *labels, *labels.values()), steps.get("pixel_ranges", {})
        if steps and "as_pillow" not in steps:
            key = digest(key, json.dumps(steps, sort_keys=True))
        elif any(span != FULL_RANGES[kind] for kind, span in ranges.items()):
            key = digest(key, ranges)

        def pixels() -> Iterator[np.ndarray]:
            scale = ImageProcessor(steps["processor"], shape[0]).pixels if "processor" in steps else None
            with progress("decoding", len(files), "images") as bar:
                for file in files:
                    yield decode(file, shape, steps, scale)
                    bar.update()

        info, splits = self.assemble(key, labels, classes, shape, pixels)
        info.preprocessing |= steps
        return info, splits
