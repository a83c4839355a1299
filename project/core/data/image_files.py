"""Turning image files, as cameras and people save them, into arrays of one size."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError
from ..runs.terminal import progress
from .storage import files_under, reading

MAX_PIXELS = 64_000_000
# HEIC is listed so that a phone's photos give an error, rather than being skipped in silence.
SUFFIXES = {f".{name}" for name in "jpg jpeg jfif png bmp gif tif tiff webp ppm pgm avif heic".split()}  # noqa: SIM905
DEEP_SUFFIXES = {".tif", ".tiff", ".png", ".pgm", ".ppm"}  # the formats that may hold more than 8 bits a pixel
WHITES = (1, 256, 4096, 65536)  # of floats, and of 8, 12 and 16 bits
SAMPLE_FORMAT, UNSIGNED = 339, (1,)  # a TIFF tag, and its default

Ranges = Mapping[str, Sequence[float]]  # for each kind of deep image, the values that are black and white


def images_under(path: Path) -> list[Path]:
    return [file for file in files_under(path) if file.suffix.lower() in SUFFIXES]


@contextmanager
def opening(file: Path) -> Iterator[Image.Image]:
    """The image, of which only the header has been read."""
    too_large = InputError(f"{file} is above the limit of {MAX_PIXELS:,} pixels; scale it down or remove it")
    with reading(file, "an image"), warnings.catch_warnings(action="ignore"):  # of odd metadata, and of sizes
        try:
            image = Image.open(file)
        except Image.DecompressionBombError:
            raise too_large from None
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image


def usual_side(files: Sequence[Path]) -> float:
    """The median of the shorter side, over some hundred of the images."""
    sides = []
    for file in files[:: len(files) // 100 + 1]:
        with opening(file) as image:
            sides.append(min(image.size))
    return float(np.median(sides))


def deep_kind(image: Image.Image) -> str | None:
    return "16-bit" if image.mode.startswith("I;") else {"I": "integer", "F": "float"}.get(image.mode)


def deep_values(image: Image.Image) -> np.ndarray:
    values = np.asarray(ImageOps.exif_transpose(image))
    if image.mode == "I" and getattr(image, "tag_v2", {}).get(SAMPLE_FORMAT, UNSIGNED) == UNSIGNED:
        values = values.view(np.uint32)  # Pillow has signed integers only
    return values.astype(np.float64)


def black_and_white(values: np.ndarray) -> list[float]:
    """A usual range that the values fill fairly well, or else their own."""
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0, 0)
    for white in WHITES:
        if low >= 0 and white / 4 < high <= white:
            return [0, white]
    return [low, high] if high > low else [min(low, 0), max(high, 1)]


def measure_ranges(files: Sequence[Path]) -> dict[str, list[float]]:
    """One range for all the deep images of a kind, so that a dark one stays darker than a bright one."""
    extremes: dict[str, list[float]] = {}
    files = [file for file in files if file.suffix.lower() in DEEP_SUFFIXES]
    with progress("measuring", len(files), "images", quiet=True) as bar:
        for file in files:
            with opening(file) as image:
                kind = deep_kind(image)
                if kind:
                    values = deep_values(image)
                    finite = values[np.isfinite(values)]
                    extremes.setdefault(kind, []).extend([finite.min(), finite.max()] if finite.size else [])
            bar.update()
    return {kind: black_and_white(np.array(values)) for kind, values in extremes.items()}


def preparation(shape: Sequence[int]) -> dict[str, Any]:
    """What `decode` does, in order, for a program that feeds an exported model."""
    channels, height, width = shape
    return {
        "orient": "exif",
        "background": "white",
        "mode": "RGB" if channels == 3 else "L",
        "crop": {"place": "centre", "width_over_height": width / height},
        "resize": {"height": height, "width": width, "filter": "bicubic"},
        "layout": "NCHW",
    }


def decode(file: Path, shape: Sequence[int], ranges: Ranges | None = None) -> np.ndarray:
    """The centre of the upright image, on white where it is transparent, scaled to (1 or 3 channels, height, width)."""
    channels, height, width = shape
    with opening(file) as opened:
        kind = deep_kind(opened)
        if kind:  # `convert` would clip it
            values = deep_values(opened)
            black, white = {"16-bit": [0, 65536], **(ranges or {})}.get(kind) or black_and_white(values)
            levels = np.nan_to_num((values - black) * 256 / (white - black)).clip(0, 255)
            image = Image.fromarray(levels.astype(np.uint8))
        else:
            opened.draft(None, (4 * width, 4 * height))  # a large JPEG decodes many times faster at a smaller scale
            image = ImageOps.exif_transpose(opened)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = ImageOps.fit(image.convert("RGB" if channels == 3 else "L"), (width, height))
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
