"""Turning image files, as cameras and people save them, into arrays of one size."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from project.data.storage import files_under, reading
from project.errors import InputError

__all__: list[str] = []

MAX_PIXELS = 64_000_000
# HEIC is listed so that a phone's photos give an error, rather than being passed over in silence.
SUFFIXES = {f".{name}" for name in "jpg jpeg jfif png bmp gif tif tiff webp ppm pgm avif heic".split()}  # noqa: SIM905


def images_under(path: Path) -> list[Path]:
    return [file for file in files_under(path) if file.suffix.lower() in SUFFIXES]


def decode(file: Path, shape: Sequence[int]) -> np.ndarray:
    """The centre of the upright image, on white where it is transparent, scaled to (1 or 3 channels, height, width)."""
    channels, height, width = shape
    too_large = InputError(f"{file} is above the limit of {MAX_PIXELS:,} pixels; scale it down or remove it")
    with reading(file, "an image"), warnings.catch_warnings(action="ignore"):  # of odd metadata, and of sizes
        try:
            opened = Image.open(file)  # reads the header alone
        except Image.DecompressionBombError:
            raise too_large from None
        with opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise too_large
            opened.draft(None, (4 * width, 4 * height))  # a large JPEG decodes many times faster at a smaller scale
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = ImageOps.fit(image.convert("RGB" if channels == 3 else "L"), (width, height))
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
