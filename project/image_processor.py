"""A published model's own image processor, taken apart so that images can be stored as uint8.

It scales and crops each image itself. What it then does to the values is measured on plain colours, and the task does
that to whole batches on the device: it applies `mean` and `std`, and puts the channels in `order`.
"""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from project.core.errors import InputError
from project.hub import fetch, fetch_config, from_stored, library

SIZES = ("size", "crop_size", "pad_size")
TIMM = "pretrained_cfg"  # a model of timm has no processor's file, but this section in its config


def load_processor(source: str | Path, **options: Any) -> Any:
    """With Pillow, so that the pixels are the same whether or not torchvision is installed."""
    return library().AutoImageProcessor.from_pretrained(source, backend="pil", **options)


def channels_of(config: Any) -> int:
    return getattr(getattr(config, "vision_config", config), "num_channels", 3)


def fetch_processor(name: str) -> "ImageProcessor | None":
    """None for a folder that has none."""
    config, folder = fetch_config(name), Path(os.path.expanduser(name))
    if hasattr(config, TIMM):
        return ImageProcessor({"architecture": config.architecture, TIMM: getattr(config, TIMM)})
    if folder.is_dir() and not any(folder.glob("*processor_config.json")):
        return None
    return ImageProcessor(
        json.loads(fetch(load_processor, name, "the image processor").to_json_string()), channels_of(config)
    )


def centre_crop(height: int, width: int) -> dict[str, Any]:
    """The settings with which a processor takes the largest centre of an image."""
    sizes = {"size": {"shortest_edge": min(height, width)}, "crop_size": {"height": height, "width": width}}
    return sizes | {"do_resize": True, "do_center_crop": True, "crop_pct": 1.0}


class ImageProcessor:
    """`settings` are those of a preprocessor_config.json, which is what a run stores."""

    def __init__(self, settings: dict[str, Any], channels: int = 3) -> None:
        self.settings, self.channels = settings, channels
        file = "config.json" if TIMM in settings else "preprocessor_config.json"
        self.published = from_stored(load_processor, file, settings)
        black = self.values_of([0] * channels)
        slopes = np.stack([self.values_of(colour) - black for colour in 255 * np.eye(channels)])  # (ours, theirs)
        self.order: list[int] = slopes.argmax(axis=0).tolist()  # which of our channels each of theirs is
        with np.errstate(all="ignore"):
            std = 1 / slopes.max(axis=1)
            mean = -black[slopes.argmax(axis=1)] * std
            self.mean, self.std = ([float(f"{value:.6g}") for value in values] for values in (mean, std))  # of float32
            self.check()

    def check(self) -> None:
        """What a run makes of an image must be what the processor makes of it."""
        noise = np.random.default_rng(0).integers(40, 180, size=(48, 72, self.channels), dtype=np.uint8)
        picture = Image.fromarray(noise.squeeze())
        colour = np.array([40, 130, 210][: self.channels])
        plain = self.levels(self.values_of(colour)[:, None, None]).ravel()
        levels = self.levels(self.values(picture))
        if not (np.allclose(plain, colour, atol=0.01) and np.allclose(levels, self.pixels(picture), atol=0.51)):
            raise self.refusal("it does more to the values than to scale, shift and reorder their channels")

    def refusal(self, reason: str) -> InputError:
        kind = type(self.published).__name__.removesuffix("Pil")
        return InputError(f"a run cannot give this model the inputs of its {kind}: {reason}; use another model")

    def values(self, image: Image.Image) -> np.ndarray:
        """What the model gets, as (channels, height, width)."""
        try:
            values = np.asarray(self.published(image)["pixel_values"][0])
        except (KeyError, TypeError, ValueError) as error:
            raise self.refusal(f"it fails on an image of {image.width} x {image.height} ({error})") from error
        if values.ndim != 3 or len(values) != self.channels:
            raise self.refusal(f"it makes an array of shape {values.shape} of an image with {self.channels} channels")
        return values

    def plain(self, colour: Any, size: tuple[int, int] = (48, 48)) -> Image.Image:
        return Image.new("RGB" if self.channels == 3 else "L", size, tuple(map(int, colour)))

    def values_of(self, colour: Any) -> np.ndarray:
        values = self.values(self.plain(colour))
        return values[:, values.shape[1] // 2, values.shape[2] // 2].astype(np.float64)

    def levels(self, values: np.ndarray) -> np.ndarray:
        """From the processor's values back to 0 to 255, in RGB."""
        std, mean = (np.array(each, np.float32).reshape(-1, 1, 1) for each in (self.std, self.mean))
        return 255 * (values[np.argsort(self.order)] * std + mean)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """The image as the processor scales and crops it, as uint8 (channels, height, width)."""
        return self.levels(self.values(image)).round().clip(0, 255).astype(np.uint8)

    def shapes(self) -> list[tuple[int, ...]]:
        """Of what it makes of a wide image and of a tall one. Batches need these to be one."""
        return sorted({self.values(self.plain([0] * self.channels, size)).shape for size in ((72, 48), (48, 72))})

    def side(self) -> int | None:
        """The height that it gives images, or their shorter side."""
        resizes = any(self.settings.get(key) for key in ("do_resize", "do_center_crop", TIMM))
        return self.shapes()[0][1] if resizes else None

    def gives(self, side: int) -> bool:
        return [height for _, height, _ in self.shapes()] == [side] and self.side() == side

    def with_side(self, side: int) -> "ImageProcessor":
        """The same with all its sizes in proportion. One that keeps each image's own shape also crops, for batches."""
        changed = partial(ImageProcessor, channels=self.channels)
        if self.gives(side):
            return self
        if TIMM in self.settings:
            return changed(self.settings | {TIMM: self.settings[TIMM] | {"input_size": [self.channels, side, side]}})
        if own := self.side():
            sizes = {
                key: {name: round(length * side / own) for name, length in self.settings[key].items() if length}
                for key in SIZES
                if self.settings.get(key)
            }
            scaled = changed(self.settings | sizes)
            if scaled.gives(side):
                return scaled
        cropping = changed(self.settings | centre_crop(side, side))
        if not cropping.gives(side):
            raise self.refusal(f"it cannot give all images one shape with a side of {side}")
        return cropping
