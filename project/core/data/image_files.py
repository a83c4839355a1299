"""Turning image files, as cameras and people save them, into arrays of one size."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps

from ..errors import InputError
from ..runs.terminal import progress
from .storage import files_under, reading

MAX_PIXELS = 64_000_000
# HEIC is listed so that a phone's photos give an error, rather than being skipped in silence.
SUFFIXES = {f".{name}" for name in "jpg jpeg jfif png bmp gif tif tiff webp ppm pgm avif heic".split()}  # noqa: SIM905
DEEP_SUFFIXES = {".tif", ".tiff", ".png", ".pgm", ".ppm"}  # the formats that may hold more than 8 bits a pixel
WHITES = (1, 256, 4096, 65536)  # of floats, and of 8, 12 and 16 bits
SAMPLE_FORMAT, UNSIGNED = 339, (1,)  # a TIFF tag, and its default
NO_DATA = 42113  # the TIFF tag in which GDAL declares the value of pixels that have none
DEEP_COLOUR = "16-bit colour"
# Pillow keeps the high byte of each 16-bit colour. Told the opposite byte order, it keeps the low one.
LOW_BYTES = {
    f"{mode};16{order}": f"{mode};16{opposite}"
    for mode in ("RGB", "RGBA")
    for order, opposite in {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}.items()
}
STRAY = 8  # an extreme that lies so many times the other values' range beyond them is a fill value or a hot pixel

Ranges = Mapping[str, Sequence[float]]  # for each kind of deep image, the values that are black and white
Scale = Callable[[Image.Image], np.ndarray]  # to uint8 (channels, height, width)


def images_under(path: Path) -> list[Path]:
    return [file for file in files_under(path) if file.suffix.lower() in SUFFIXES]


@contextmanager
def opening(file: Path) -> Iterator[ImageFile.ImageFile]:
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


def raw_mode(tile: Any) -> str | None:
    """How the file lays out the pixels of a tile."""
    return tile.args[0] if isinstance(tile.args, tuple) else tile.args


def deep_kind(image: ImageFile.ImageFile) -> str | None:
    if image.format in ("PNG", "TIFF") and image.tile and raw_mode(image.tile[0]) in LOW_BYTES:
        return DEEP_COLOUR
    return "16-bit" if image.mode.startswith("I;") else {"I": "integer", "F": "float"}.get(image.mode)


def low_bytes(file: Path) -> np.ndarray:
    with opening(file) as image:
        for place, tile in enumerate(image.tile):
            mode = LOW_BYTES[str(raw_mode(tile))]
            image.tile[place] = tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        return np.asarray(ImageOps.exif_transpose(image))


def deep_values(file: Path, image: ImageFile.ImageFile, as_pillow: bool = False) -> np.ndarray:
    """(height, width), or (height, width, 3) for colours. NaN where the file declares that there is no data."""
    kind, tags = deep_kind(image), getattr(image, "tag_v2", {})
    values = np.asarray(ImageOps.exif_transpose(image))
    if kind == DEEP_COLOUR:
        values = (256 * values.astype(np.uint16) + low_bytes(file))[..., :3]
    if image.mode == "I" and tags.get(SAMPLE_FORMAT, UNSIGNED) == UNSIGNED:
        values = values.view(np.uint32)  # Pillow has signed integers only
    if NO_DATA in tags and not as_pillow:
        with suppress(ValueError):  # the tag is free text
            values = np.where(values == float(tags[NO_DATA].strip("\0")), np.nan, values)
    return values.astype(np.float64)


def extremes(values: np.ndarray) -> list[float]:
    """The lowest and the highest value that is not stray."""
    values = values[np.isfinite(values)]
    if not values.size:
        return []
    low, high = values.min(), values.max()
    others = values[(values > low) & (values < high)]
    if others.size and (reach := STRAY * np.ptp(others)):
        low = others.min() if others.min() - low > reach else low
        high = others.max() if high - others.max() > reach else high
    return [low, high]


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
    found: dict[str, list[float]] = {}
    files = [file for file in files if file.suffix.lower() in DEEP_SUFFIXES]
    with progress("measuring", len(files), "images", quiet=True) as bar:
        for file in files:
            with opening(file) as image:
                kind = deep_kind(image)
                if kind:
                    found.setdefault(kind, []).extend(extremes(deep_values(file, image)))
            bar.update()
    return {kind: black_and_white(np.array(values)) for kind, values in found.items()}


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


def upright(file: Path, preprocessing: Mapping[str, Any], enough: tuple[int, int] | None = None) -> Image.Image:
    """The image in 8 bits, on white where it is transparent. A size that is `enough` speeds up a large JPEG.

    Args:
        preprocessing: A run's `pixel_ranges`. With `as_pillow`, colours have 8 bits and no-data values are numbers.
    """
    as_pillow = preprocessing.get("as_pillow", False)
    ranges = {"16-bit": [0, 65536], DEEP_COLOUR: [0, 65536], **preprocessing.get("pixel_ranges", {})}
    with opening(file) as opened:
        kind = deep_kind(opened)
        if kind and not (as_pillow and kind == DEEP_COLOUR):  # `convert` would clip it
            values = deep_values(file, opened, as_pillow)
            black, white = ranges.get(kind) or black_and_white(values)
            levels = np.nan_to_num((values - black) * 256 / (white - black)).clip(0, 255)
            image = Image.fromarray(levels.astype(np.uint8))
            if opened.mode == "RGBA":
                image.putalpha(ImageOps.exif_transpose(opened).getchannel("A"))
        else:
            opened.draft(None, enough)
            image = ImageOps.exif_transpose(opened)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image


def decode(
    file: Path,
    shape: Sequence[int],
    preprocessing: Mapping[str, Any] | None = None,
    scale: Scale | None = None,
) -> np.ndarray:
    """As (1 or 3 channels, height, width): the image's centre, unless a published model has its own way to `scale`."""
    channels, height, width = shape
    image = upright(file, preprocessing or {}, None if scale else (4 * width, 4 * height))
    with reading(file, "an image"):
        image = image.convert("RGB" if channels == 3 else "L")
    if scale:
        return scale(image)
    return np.atleast_3d(np.asarray(ImageOps.fit(image, (width, height)))).transpose(2, 0, 1)
