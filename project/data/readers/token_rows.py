"""Texts as rows of tokens, which differ in length, and batches of them that need little padding."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from project.core.data.mapped import MapsByName
from project.data.samples import Samples
from project.hub import open_tokenizer

POOL = 50  # batches whose texts are sorted together; more leave less padding, and less to chance


def encode(texts: Iterable[str], stored: dict[str, Any]) -> Iterator[Any]:
    """The tokenizer's encoding of each text, cut to the run's length."""
    tokenizer, texts = open_tokenizer(stored), iter(texts)
    tokenizer.enable_truncation(stored["seq_len"], direction=stored.get("truncation_side", "right"))
    while some := list(itertools.islice(texts, 256)):
        yield from tokenizer.encode_batch_fast(some)


def padded(rows: list[Any], pad: int) -> Tensor:
    x = np.full((len(rows), max(1, *map(len, rows))), pad, np.int64)
    for target, tokens in zip(x, rows, strict=True):
        target[: len(tokens)] = tokens
    return torch.from_numpy(x)


@dataclass
class Texts(MapsByName):
    """The texts of a split, and their targets."""

    tokens: np.ndarray  # of all splits, one text after the other
    spans: np.ndarray  # (texts, 2): where each begins there, and its length
    y: np.ndarray
    pad: int

    def __len__(self) -> int:
        return len(self.y)

    def gather(self, indices: Tensor, key: object = None) -> tuple[Tensor, Tensor]:
        rows = indices.numpy()
        texts = [self.tokens[start : start + length] for start, length in self.spans[rows]]
        return padded(texts, self.pad), torch.from_numpy(self.y[rows])


class SimilarLengths(Samples):
    """Shuffled, sorted by length within pools, and shuffled again as whole batches. A short batch stays last."""

    dataset: Texts

    def _order(self, epoch: int) -> np.ndarray:
        order = super()._order(epoch)
        whole, rest = np.split(order, [len(order) // self.rows * self.rows])
        pools = np.arange(len(whole)) // (POOL * self.rows)
        batches = whole[np.lexsort((self.dataset.spans[whole, 1], pools))].reshape(-1, self.rows)
        return np.concatenate([*np.random.default_rng([self.seed or 0, epoch, 1]).permutation(batches), rest])
