"""What `self.logger` is in a module: the run folder, and its W&B run."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger
from PIL import Image

from ..runs import folder as runs
from ..runs.files import atomic
from ..runs.tracking import Tracker


def as_picture(image: Any) -> Image.Image:
    """From a file, a picture, or an array with its channels first or last. Floats outside [0, 1] are stretched."""
    if isinstance(image, str | Path):
        return Image.open(image)
    if isinstance(image, Image.Image):
        return image
    pixels = torch.as_tensor(image).detach().cpu()
    if pixels.ndim == 4:
        pixels = torch.cat(list(pixels), dim=-1)
    if pixels.ndim == 3 and pixels.size(0) in (1, 3, 4) and (torch.is_tensor(image) or pixels.size(2) > 4):
        pixels = pixels.permute(1, 2, 0)
    if pixels.is_floating_point() or pixels.dtype == torch.bool:
        pixels = pixels.float().nan_to_num()
        if pixels.min() < 0 or pixels.max() > 1:
            pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-12)
        pixels = (pixels * 255).round()
    return Image.fromarray(np.asarray(pixels.squeeze(-1).byte()))


class RunLogger(Logger):
    """Gathers all that is logged during a step, so that the step becomes one row. Media go out at once."""

    name, version = "lightning", ""  # `ModelCheckpoint` makes its folder of these

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: dict[str, float] = {}
        self.tracker: Tracker | None = None  # on the first rank, while the run is open
        self.step: Callable[[], int] = int

    @property
    def save_dir(self) -> str:
        return str(self.path)

    log_dir = save_dir

    @property
    def experiment(self) -> Any:
        """The W&B run; where there is none, an object that takes any call."""
        return self.tracker.run if self.tracker and self.tracker.run else DummyLogger().experiment

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        for key, value in metrics.items():
            if isinstance(value, int | float | np.number | torch.Tensor):
                self.values[key] = value if isinstance(value, int) else float(value)
            elif self.tracker:
                self.tracker.log({"step": self.step(), key: value})
        self.values.pop("epoch", None)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The run's config.yaml has them all."""

    def log_image(self, key: str, images: Sequence[Any], step: int | None = None, **options: Sequence[Any]) -> None:
        """As `WandbLogger.log_image`. The pictures also go to `media/` in the run folder."""
        if not self.tracker:
            return
        step, pictures = self.step() if step is None else step, [as_picture(image) for image in images]
        for number, picture in enumerate(pictures):
            name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', key)}-{step:06d}" + (f"-{number}" if len(pictures) > 1 else "")
            with atomic(self.path / "media" / f"{name}.png") as partial:
                picture.save(partial, format="png")
        if self.tracker.run:
            import wandb

            each = [{name: values[number] for name, values in options.items()} for number in range(len(pictures))]
            media = [wandb.Image(picture, **own) for picture, own in zip(pictures, each, strict=True)]
            self.tracker.log({"step": step, key: media})

    def log_table(
        self, key: str, columns: Any = None, data: Any = None, dataframe: Any = None, step: int | None = None
    ) -> None:
        """As `WandbLogger.log_table`. The latest table of each key is also a CSV file in the run folder."""
        if dataframe is not None:
            columns, data = dataframe.columns, dataframe.values.tolist()
        if self.tracker:
            tables = {key: [list(columns), *map(list, data)]}
            runs.write_tables(self.path, tables)
            self.tracker.log({"step": self.step() if step is None else step}, tables)

    log_text = log_table
