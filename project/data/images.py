"""What image data sets share. Pixels stay uint8, in a memory map, until a whole batch is on the device."""

import json
import math
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from project.core.batch import Batch, DataInfo
from project.core.data.limits import fits_disk
from project.core.data.storage import BLOCK, cached, digest
from project.core.errors import InputError, at_least, listed
from project.core.runs.terminal import progress
from project.data.readers.known_samples import KnownSamples
from project.data.samples import Arrays, describe, sample_hashes


def crop_and_flip(images: Tensor, padding: int, draws: Tensor) -> Tensor:
    """Shift and mirror a batch (N, C, H, W). `draws` is (3, N): the top and left of each crop, and whether to mirror."""
    count, _, height, width = images.shape
    top, left, mirror = draws
    if padding:
        crops = F.pad(images, [padding] * 4, mode="reflect").unfold(2, height, 1).unfold(3, width, 1)
        images = crops[torch.arange(count, device=images.device), :, top, left]
    return torch.where(mirror.bool().view(-1, 1, 1, 1), images.flip(3), images)


def channel_statistics(images: Arrays) -> dict[str, list[float]]:
    """The exact mean and deviation of each channel, in [0, 1], from a histogram made a few images at a time."""
    counts = torch.zeros(images.x.shape[1], 256, dtype=torch.float64)
    rows = max(1, BLOCK // math.prod(images.x.shape[1:]))
    with progress("measuring", len(images), "images", quiet=True) as bar:
        for indices in torch.arange(len(images)).split(rows):
            for channel, pixels in enumerate(images.gather(indices)[0].unbind(1)):
                counts[channel] += pixels.flatten().bincount(minlength=256)
            bar.update(len(indices))
    shares, levels = counts / counts.sum(1, keepdim=True), torch.arange(256, dtype=torch.float64) / 255
    mean = shares @ levels
    return {"mean": mean.tolist(), "std": (shares @ levels**2 - mean**2).clamp(min=1e-6).sqrt().tolist()}


def patch_covariance(images: Arrays, mean: list[float], std: list[float]) -> list[list[float]]:
    """Of 2 x 2 patches, each as (channel, row, column), in about a million pixels of evenly spread images."""
    every = math.ceil(len(images) * math.prod(images.x.shape[2:]) / 2**20)
    pixels = images.gather(torch.arange(0, len(images), every))[0].double() / 255
    normalised = (pixels - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1)
    patches = F.unfold(normalised, 2)  # (images, values, places)
    return ((patches @ patches.mT).mean(dim=0) / patches.size(2)).tolist()


class ImageData(KnownSamples):
    """Subclasses read the files; the task normalises the batch.

    Args:
        padding: Training images are shifted by up to this many pixels.
        flip: Training images are mirrored half of the time; with `alternate`, each in every second epoch.
        val_fraction: The share of each class that is held out, where the data has no validation split.
        split_seed: Picks that share. It is apart from the run's seed, so that runs can be compared.
        measure_patches: Also measure the covariance of 2 x 2 patches, for a network that whitens them.
    """

    keeps_copies = True

    def __init__(
        self,
        path: str | None = None,
        padding: int = 0,
        flip: bool | Literal["alternate"] = False,
        val_fraction: float = 0.1,
        split_seed: int = 0,
        measure_patches: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        at_least(0, padding=padding, split_seed=split_seed)
        self.path, self.padding, self.flip, self.measure_patches = path, padding, flip, measure_patches
        self.split_seed, self.held_out = split_seed, {"val": val_fraction}

    def fingerprint(self, key: str, labels: dict[str, Any], classes: list[str]) -> str:
        fold = [self.folds, self.fold] if self.folds else []
        return digest(key, classes, self.to_hold_out(labels), self.split_seed, *fold)

    def to_hold_out(self, present: Container[str]) -> dict[str, float]:
        return {name: share for name, share in self.held_out.items() if name not in present}

    def assemble(
        self,
        key: str,
        labels: dict[str, Any],
        classes: list[str],
        shape: tuple[int, ...],
        pixels: Callable[[], Iterable[np.ndarray]],
    ) -> tuple[DataInfo, dict[str, Any]]:
        """What `load` returns. Unless `key` is cached, `pixels` is called for the images, in the order of `labels`."""
        if self.padding >= min(shape[1:]):
            raise InputError(f"data.padding must be less than the images' side of {min(shape[1:])}, not {self.padding}")

        y = np.concatenate(list(labels.values())).astype(np.int64)

        def store(folder: Path) -> None:
            fits_disk(len(y) * math.prod(shape), folder, f"{len(y):,} images of {shape[1]} x {shape[2]}")
            with (folder / "pixels.bin").open("wb") as file:
                file.writelines(part.tobytes() for part in pixels())

        x = np.memmap(cached(self.home, f"images-{key}", store) / "pixels.bin", np.uint8, "r", shape=(len(y), *shape))
        ends = np.cumsum([len(part) for part in labels.values()])
        indices = dict(zip(labels, np.split(np.arange(len(y)), ends[:-1]), strict=True))
        hashes = cached(self.home, f"hashes-{key}", lambda folder: np.save(folder / "all.npy", sample_hashes(x)))
        inputs = {name: np.load(hashes / "all.npy")[part] for name, part in indices.items()}
        parts = self.divide_samples(inputs, y[indices["train"]], self.to_hold_out(labels), self.split_seed)
        indices |= {name: indices["train"][part] for name, part in parts.items()}
        splits: dict[str, Any] = {
            name: Arrays(x, y, indices[name]) for name in ("train", "val", "test") if name in indices
        }
        info, splits = self.noting_copies(*describe(splits, classes, self.fingerprint(key, labels, classes)))
        empty = sorted(set(range(len(classes))) - set(y[indices["train"]].tolist()))
        if empty:
            self.notes.append(f"no training images of: {listed([classes[label] for label in empty])}")

        def measure(folder: Path) -> None:
            (folder / "statistics.json").write_text(json.dumps(channel_statistics(splits["train"])))

        trained = self.inherited
        if trained and trained.mean and trained.inputs == shape[0]:  # its weights expect inputs scaled as they were
            info.mean, info.std = trained.mean, trained.std
        else:
            folder = cached(self.home, f"statistics-{digest(info.fingerprint, indices['train'])}", measure)
            statistics = json.loads((folder / "statistics.json").read_text())
            info.mean, info.std = statistics["mean"], statistics["std"]
        if self.measure_patches and info.mean and info.std and min(shape[1:]) > 1:
            info.patch_covariance = patch_covariance(splits["train"], info.mean, info.std)
        return info, splits

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if self.trainer and self.trainer.training and (self.padding or self.flip):
            # Drawn for the global batch and then cut, so that a sample's fate does not depend on the devices.
            rng = np.random.default_rng([self.seed, self.trainer.global_step, 1])
            limits = [[2 * self.padding + 1], [2 * self.padding + 1], [1 + bool(self.flip)]]
            draws = torch.from_numpy(rng.integers(limits, size=(3, batch.size))[:, batch.rows])
            draws = draws.to(batch.x.device, non_blocking=batch.x.is_cuda)
            if self.flip == "alternate":  # the sum of its pixels is a coin that an image always throws alike
                draws[2] = (batch.x.sum(dim=(1, 2, 3)) + self.trainer.current_epoch) % 2
            batch.x = crop_and_flip(batch.x, self.padding, draws)
        return batch
