"""Tapes: a long sequence cut into `batch_size` parts, so that row i of a batch continues row i of the batch before."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from project.core.batch import IGNORE
from project.core.data.base import DataModule
from project.core.data.limits import at_most
from project.core.data.mapped import MapsByName
from project.core.errors import InputError, at_least


class Windows(MapsByName):
    """Batches of (inputs, targets), int64 and (batch_size, seq_len) each. Indexing by step wraps round.

    With a `stride` below `seq_len` the windows overlap, and a target that the window before had is -100.
    """

    def __init__(self, batch_size: int, seq_len: int, stride: int | None = None) -> None:
        at_least(1, batch_size=batch_size, seq_len=seq_len, stride=stride)
        at_most(seq_len, stride=stride)
        self.batch_size, self.seq_len, self.stride = batch_size, seq_len, stride or seq_len
        self.longest = 0  # targets on the longest tape

    def cut(self, step: int, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets, from `offset(step)` on along each tape."""
        raise NotImplementedError

    def offset(self, step: int) -> int:
        return step % len(self) * self.stride

    def take(self, step: int, rows: slice) -> tuple[Tensor, Tensor]:
        x, y = self.cut(step, rows)
        if self.stride < self.seq_len and self.offset(step):
            y[:, : -self.stride] = IGNORE
        return torch.from_numpy(x), torch.from_numpy(y)

    def size(self, step: int) -> int:
        return self.batch_size

    def __len__(self) -> int:
        return 1 + math.ceil(max(self.longest - self.seq_len, 0) / self.stride)

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        return self.take(step, slice(0, self.batch_size))

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return map(self.__getitem__, range(len(self)))


class Tape(Windows):
    """One pass has every token but the first as a target exactly once. Inputs are padded with 0, targets with -100.

    With a `seed` the rows are independent random windows instead, a pure function of (seed, step).
    """

    def __init__(
        self, tokens: Any, batch_size: int, seq_len: int, seed: int | None = None, stride: int | None = None
    ) -> None:
        super().__init__(batch_size, seq_len, stride)
        at_least(0, seed=seed)
        self.tokens, self.seed = np.asanyarray(tokens), seed
        if self.tokens.ndim != 1 or len(self.tokens) < 2 or self.tokens.dtype.kind not in "iu":
            raise InputError(f"a tape needs a row of at least 2 integers, not {self.tokens.dtype} {self.tokens.shape}")
        self.bounds = np.arange(batch_size + 1) * (len(self.tokens) - 1) // batch_size  # lengths differ by 1 at most
        self.longest = int(np.diff(self.bounds).max())

    def cut(self, step: int, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        tokens, width = self.tokens.view(np.ndarray), self.seq_len
        if self.seed is None:
            starts, ends = self.bounds[:-1][rows] + self.offset(step), self.bounds[1:][rows]
        else:
            rng = np.random.default_rng([self.seed, step % 2**64])
            starts, ends = rng.integers(max(len(tokens) - width, 1), size=self.batch_size)[rows], self.bounds[-1:]
        if (ends - starts).min() >= width:  # every batch but the last: whole rows, copied from a view of all windows
            view = np.lib.stride_tricks.as_strided(tokens, (len(tokens) - width, width + 1), tokens.strides * 2)
            windows = view[starts]
            x, y = windows[:, :-1].astype(np.int64), windows[:, 1:].astype(np.int64)
        else:
            positions = starts[:, None] + np.arange(width + 1)
            windows, real = tokens.take(positions, mode="clip").astype(np.int64), positions[:, :-1] < ends[:, None]
            x, y = np.where(real, windows[:, :-1], 0), np.where(real, windows[:, 1:], IGNORE)
        return x, y


class TokenData(DataModule):
    """Subclass it and write `load`, whose splits are 1-D arrays of token ids.

    Args:
        seq_len: Tokens in a window.
        eval_batch_size: Evaluation tapes, over all devices; fewer for a split that would not fill them.
        random_windows: Train on independent windows instead of tapes.
        eval_stride: Evaluation windows move on by this many tokens and score only those, which then have more context.
    """

    def __init__(
        self,
        seq_len: int = 64,
        eval_batch_size: int = 64,
        random_windows: bool = False,
        eval_stride: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(eval_batch_size=eval_batch_size, **kwargs)
        at_least(1, seq_len=seq_len, eval_stride=eval_stride)
        at_most(seq_len, eval_stride=eval_stride)
        self.seq_len, self.random_windows, self.eval_stride = seq_len, random_windows, eval_stride

    def why_fixed(self, key: str) -> str | None:
        if key == "data.eval_stride":
            return "validations would not be comparable; give it to `validate` or `test` instead"
        return super().why_fixed(key)

    def source(self, split: str, rows: int, device: torch.device) -> Windows:
        tokens = self.splits[split]
        full_rows = (len(tokens) - 1) // self.seq_len
        if split != "train":
            return Tape(tokens, max(1, min(rows, full_rows)), self.seq_len, stride=self.eval_stride)
        if full_rows < rows:
            raise InputError(
                f"{self.path} is too short: it gives {len(tokens):,} training tokens, and one batch of {rows} x "
                f"{self.seq_len} needs {rows * self.seq_len + 1:,}\nadd text, or lower data.batch_size or data.seq_len"
            )
        return Tape(tokens, rows, self.seq_len, self.seed if self.random_windows else None)
