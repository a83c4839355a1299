"""Predictions, streamed from the input to the output in order."""

import itertools
import math
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from project.batch import Batch, DataInfo
from project.data.image_files import decode, images_under
from project.data.npz import numbers
from project.data.storage import existing, reading
from project.engine.evaluation import Weights
from project.errors import InputError
from project.run.files import atomic, csv_rows

__all__: list[str] = []


def image_blocks(files: Sequence[Path], info: DataInfo, rows: int) -> Iterator[np.ndarray]:
    for first in range(0, len(files), rows):
        yield np.stack([decode(file, info.shape) for file in files[first : first + rows]])


def array_blocks(path: Path, info: DataInfo, rows: int) -> Iterator[np.ndarray]:
    """The file's array `x`, or its only one, a block at a time: `np.load` would read all of it."""
    with reading(path, "an .npz of plain arrays"), zipfile.ZipFile(path) as archive:
        if "x.npy" not in (names := archive.namelist()) and len(names) != 1:
            raise InputError(f"{path} needs an array named x, but has: {', '.join(name[:-4] for name in names)}")
        with archive.open("x.npy" if len(names) > 1 else names[0]) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            shape, by_column, dtype = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )(file)
            size, pixels = math.prod(info.shape), info.mean is not None
            fits = math.prod(shape[1:]) == size and (
                len(info.shape) == 1 or list(shape[1:]) in (info.shape, info.shape[1:])
            )
            if not fits or not shape[0] or pixels and dtype != np.uint8:
                wanted = f"{'uint8 ' if pixels else ''}(N, {', '.join(map(str, info.shape))})"
                raise InputError(f"x in {path} is {dtype} {shape}, but this run takes {wanted}")
            rows = shape[0] if by_column else rows  # a column-major array has no rows to read one by one
            for first in range(0, shape[0], rows):
                block = np.frombuffer(bytearray(file.read(rows * size * dtype.itemsize)), dtype)
                block = block.reshape((-1, *shape[1:]), order="F" if by_column else "C").reshape(-1, *info.shape)
                yield block if pixels else numbers(block, f"x in {path}", first)


def read_input(path: Path, info: DataInfo, rows: int) -> tuple[Iterator[Batch], list[str] | None]:
    """Batches, and the names of the files that their rows come from."""
    names = None
    if info.tokens:
        raise InputError("--input takes images or arrays, and this run's inputs are tokens; for text, use `generate`")
    if path.suffix.lower() == ".npz":
        blocks = array_blocks(path, info, rows)
    elif info.mean is None:
        raise InputError(f"this run was not trained on images; give --input an .npz file, not {path}")
    elif files := images_under(path):
        names = [file.relative_to(path if path.is_dir() else path.parent).as_posix() for file in files]
        blocks = image_blocks(files, info, rows)
    else:
        raise InputError(f"{path} has no images; give --input a folder of them, or an .npz file")
    return (Batch(torch.from_numpy(x), None, slice(0, len(x)), len(x), i) for i, x in enumerate(blocks)), names


class Spool(Callback):
    """Appends each batch's predictions to a file, so that none are held in memory."""

    def __init__(self, file: Any) -> None:
        self.file, self.rows = file, 0

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Tensor,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        block = (outputs.float() if outputs.is_floating_point() else outputs).cpu().numpy()
        self.file.write(block.tobytes())
        self.rows, self.shape, self.dtype = self.rows + len(block), block.shape[1:], block.dtype

    def array(self) -> np.memmap:
        self.file.flush()
        return np.memmap(self.file, self.dtype, "r", shape=(self.rows, *self.shape))


def predict(weights: Weights, source: str | None, output: Path | None) -> tuple[Path, int]:
    """Predict for `source`, or else for the test or validation split. Returns the file, and its number of rows."""
    experiment = weights.restore(open_data=source is None)
    trainer, task, data = experiment.trainer, experiment.task, experiment.data
    classes = task.info.classes
    output = output or Path("predictions.csv" if classes else "predictions.npz")
    if output.suffix.lower() not in ((".csv", ".npz") if classes else (".npz",)):
        raise InputError(f"--output must end in {'.csv or ' if classes else ''}.npz for this run, unlike {output}")
    if trainer.world_size > 1:
        raise InputError("`predict` runs on one device, to keep the input's order; set --trainer.devices 1")
    if source is None:
        batches: Any = data.predict_dataloader()
        names = None
    else:
        path = existing(source, "a folder of images or an .npz file")
        if path.resolve() == output.resolve():
            raise InputError(f"--output would overwrite the input {path}; pick another name")
        trainer.limit_predict_batches = 1.0  # the run's limit was meant for its own data
        batches, names = read_input(path, task.info, data.eval_batch_size or data.batch_size)

    with atomic(output, InputError) as partial, tempfile.TemporaryFile(dir=partial.parent) as scratch:
        trainer.callbacks.append(spool := Spool(scratch))  # type: ignore[attr-defined]
        trainer.predict(task, dataloaders=batches, return_predictions=False)
        if classes and output.suffix.lower() == ".csv":
            rows = (
                [name, classes[row.argmax()], row.max()]
                for name, row in zip(names or itertools.count(), spool.array(), strict=False)
            )
            csv_rows(partial, itertools.chain([["file" if names else "row", "class", "probability"]], rows))
        else:
            arrays: dict[str, Any] = {"predictions": spool.array()} | ({"files": names} if names else {})
            with partial.open("wb") as file:
                np.savez(file, **arrays)  # copies the map in blocks
    return output, spool.rows
