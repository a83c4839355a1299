"""Between a language model's tokens and text. A token stands for one byte, or, as a subword, for any number."""

import codecs
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from project.core.batch import IGNORE, DataInfo
from project.core.errors import InputError
from project.hub import open_tokenizer

PATIENCE = 64  # tokens in a row that spell nothing, such as end marks, after which a text is over


class Detokenizer:
    def __init__(self, info: DataInfo) -> None:
        self.stored = info.preprocessing
        subwords = [bytes.fromhex(piece) for piece in self.stored.get("token_bytes", [])]
        self.bytes = subwords or [bytes([byte]) for byte in info.vocabulary or []]  # of each token; empty if unknown

    @cached_property
    def ids(self) -> dict[Any, int]:
        return {piece: token for token, piece in enumerate(self.bytes)}

    def tokens(self, prompt: str) -> list[int]:
        """At least one: an empty prompt is a line break."""
        if "tokenizer" in self.stored:
            text = prompt.encode(errors="replace").decode()  # a command line may hold bytes that are no text
            tokens = open_tokenizer(self.stored).encode(text, add_special_tokens=False).ids
        else:
            tokens = [token for word in re.split("(?<! )(?= )", prompt) for token in self.merged(word)]
        return tokens or [self.ids.get(b"\n", 0)]

    def merged(self, word: str) -> list[int]:
        """SentencePiece's BPE, in which neighbours merge in the order of their ids. Bytes have nothing to merge."""
        pieces = [char.encode(errors="surrogateescape") for char in word]
        while merges := [(self.ids[a + b], i) for i, (a, b) in enumerate(pairwise(pieces)) if a + b in self.ids]:
            _, place = min(merges)
            pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
        tokens = []
        for piece in pieces:
            parts = [piece] if piece in self.ids else [bytes([byte]) for byte in piece]
            if not all(part in self.ids for part in parts):
                char = piece.decode(errors="replace")
                raise InputError(f"the prompt has {char!r}, which is outside the run's vocabulary; leave it out")
            tokens += [self.ids[part] for part in parts]
        return tokens

    def text(self, tokens: Iterator[int], length: int) -> Iterator[str]:
        """The first `length` bytes. A character waits for its last byte, and is left out if that never comes."""
        decoder, silent = codecs.getincrementaldecoder("utf-8")(errors="replace"), 0
        while length > 0 and silent < PATIENCE:
            piece = self.bytes[next(tokens)][:length]
            length -= len(piece)
            silent = 0 if piece else silent + 1
            characters = decoder.decode(piece)
            if characters:
                yield characters


class BytesPerToken(Metric):
    """The mean over the targets, by which a loss for each token becomes one for each byte."""

    sizes: Tensor
    sums: Tensor

    def __init__(self, pieces: list[bytes]) -> None:
        super().__init__()
        self.register_buffer("sizes", torch.tensor([len(piece) for piece in pieces]), persistent=False)
        self.add_state("sums", torch.zeros(2, dtype=torch.int64), dist_reduce_fx="sum")  # bytes, tokens

    def update(self, output: Tensor, y: Tensor) -> None:
        real = y != IGNORE
        self.sums += torch.stack([(self.sizes[y * real] * real).sum(), real.sum()])

    def compute(self) -> Tensor:
        return self.sums[0] / self.sums[1]
