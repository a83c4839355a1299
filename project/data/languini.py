"""Languini Books, read straight from its folder. A book is mapped only while a batch is cut from it."""

import heapq
import math
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from project.core.batch import IGNORE, DataInfo
from project.core.data.limits import fits_memory
from project.core.data.storage import content_key, existing, reading
from project.core.errors import InputError, at_least, suggestion
from project.data.readers.subwords import sentencepiece_bytes
from project.data.tape import TokenData, Windows

VOCABULARY = 16_384
VOCABULARY_FILE = "books_16384.vocab"
END_OF_BOOK = 2
LISTS = {
    "train": "train",
    "test": "test_iid",
    "langlearn": "test_langlearn",
    "discworld": "test_discworld",
    "java": "test_java",
    "stats": "test_statistics",
    "wood": "test_woodworking",
}
Split = Literal["train", "test", "langlearn", "discworld", "java", "stats", "wood"]


def list_file(path: Path, split: str) -> Path:
    if split not in LISTS:
        raise InputError(f"Languini has no split {split}{suggestion(split, LISTS, cutoff=0)}")
    return existing(path.parent / f"file_list_{LISTS[split]}.npy", "the books_16384 folder, with the lists beside it")


def read_list(path: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The names and lengths of a split's books, all of which must exist."""
    file = list_file(path, split)
    with reading(file, "a list of books and their lengths"):
        table = np.load(file)
        names, lengths = table[:, 0].astype(str), table[:, 1].astype(np.int64)
    # One listing of each folder: asking for 150,000 files in turn is slow on a network disk.
    folders = {os.path.dirname(name) for name in names}
    present = {os.path.join(f, entry) for f in folders if (path / f).is_dir() for entry in os.listdir(path / f)}
    missing = next((name for name in names if name not in present), None)
    if missing:
        raise InputError(f"{path / missing} is missing, though {file.name} lists it; copy the data again")
    if not lengths.sum():
        raise InputError(f"{file} lists no tokens; copy the data again")
    return names, lengths


def read_vocabulary(file: Path) -> list[bytes]:
    """What each token spells. SentencePiece lists a piece a line, with or without a tab and its score."""
    with reading(file, "a vocabulary; give the .vocab file, not the .model"):
        pieces = [line.partition("\t")[0] for line in file.read_text("utf-8-sig").rstrip("\n").split("\n")]
    if len(pieces) != VOCABULARY:
        raise InputError(f"{file} lists {len(pieces):,} tokens, not {VOCABULARY:,}; give {VOCABULARY_FILE}")
    return [b"" if piece in ("<pad>", "<unk>") else sentencepiece_bytes(piece) for piece in pieces]


class LanguiniTape(Windows):
    """The batches of upstream's iterator, with random access, and with targets padded by -100.

    Each book, in the list's order, goes to the row that is shortest so far, and an end token follows it.
    """

    def __init__(
        self,
        path: str | Path,
        split: str = "train",
        batch_size: int = 32,
        seq_len: int = 512,
        max_batches: int | None = None,
        stride: int | None = None,
    ) -> None:
        super().__init__(batch_size, seq_len, stride)
        self.path = existing(path, "the books_16384 folder")
        size = batch_size * (24 * seq_len + 200)  # three int64 copies of a window, and a row's list of books
        fits_memory(size, f"a batch of {batch_size:,} x {seq_len:,}", "lower data.batch_size or data.seq_len")
        self.names, self.lengths = read_list(self.path, split)
        self.books: list[list[int]] = [[] for _ in range(batch_size)]
        shortest = [(0, row) for row in range(batch_size)]
        for book, length in enumerate(self.lengths.tolist()):
            total, row = shortest[0]
            self.books[row].append(book)
            heapq.heapreplace(shortest, (total + length, row))
        self.starts = [np.cumsum([0, *(self.lengths[books] + 1)]) for books in self.books]  # and, last, the row's end
        self.longest = max(int(starts[-1]) for starts in self.starts) - 1
        if max_batches:
            self.longest = min(self.longest, max_batches * seq_len)

    def cut(self, step: int, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        first = self.offset(step)
        windows = np.full((rows.stop - rows.start, self.seq_len + 1), IGNORE, np.int64)
        for window, books, starts in zip(windows, self.books[rows], self.starts[rows], strict=True):
            end = min(first + len(window), starts[-1], self.longest + 1)
            position = first if end - first > 1 else end  # a lone last token has no target
            while position < end:
                place = np.searchsorted(starts, position, side="right") - 1
                tokens = self._read(books[place], position - starts[place], end - starts[place])
                window[position - first :][: len(tokens)] = tokens
                position += len(tokens)
        return windows[:, :-1].clip(min=0), windows[:, 1:].copy()

    def _read(self, book: int, start: int, stop: int) -> np.ndarray:
        """Part of a book, of which the end token counts as the last."""
        file = self.path / self.names[book]
        with reading(file, "an array of tokens"):
            whole = np.load(file, mmap_mode="r")
        if whole.shape != (self.lengths[book],):
            raise InputError(
                f"{file} has shape {whole.shape}, but its list says {self.lengths[book]} tokens; copy it again"
            )
        tokens = np.array(whole[start:stop], np.int64)
        wrong = tokens[(tokens < 0) | (tokens >= VOCABULARY)]
        if len(wrong):
            raise InputError(f"{file} has token {wrong[0]}, outside the vocabulary of {VOCABULARY:,}; use books_16384")
        return np.append(tokens, END_OF_BOOK) if stop > len(whole) else tokens


class Languini(TokenData):
    """`path` is the books_16384 folder; by default, books/books_16384 in the data folder.

    Args:
        val_batches: Validation is this many batches from the start of the `test` split.
        test_split: What the `test` command evaluates, in full.
        vocabulary: languini-kitchen's books_16384.vocab. By default, it is looked for beside the lists.
    """

    def __init__(
        self,
        path: str | None = None,
        val_batches: int = 512,
        test_split: Split = "test",
        vocabulary: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(random_windows=False, **kwargs)
        at_least(1, val_batches=val_batches)
        self.path, self.val_batches, self.test_split = path, val_batches, test_split
        self.vocabulary = vocabulary

    def token_bytes(self, path: Path) -> dict[str, Any]:
        """The tokens' bytes, as the run stores them. Once it has, it no longer needs the file."""
        stored = self.inherited.preprocessing.get("token_bytes", []) if self.inherited else []
        if len(stored) == VOCABULARY:
            return {"token_bytes": stored}
        file = existing(self.vocabulary, VOCABULARY_FILE) if self.vocabulary else path.parent / VOCABULARY_FILE
        if file.exists():
            return {"token_bytes": [piece.hex() for piece in read_vocabulary(file)]}
        self.notes.append(f"no val/bpb and no `generate` without {file}; copy it from languini-kitchen")
        return {}

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        path = existing(self.path or self.home / "books/books_16384", "your books_16384 folder (there is no download)")
        self.path = str(path)
        splits = {"train": "train", "val": "test", "test": self.test_split}
        lists = {split: read_list(path, split) for split in dict.fromkeys(splits.values())}
        # Reading every book would take hours, so the fingerprint covers the lists and 64 books of each.
        books = []
        for split in ("train", "test"):
            names = lists[split][0]
            books += [path / name for name in names[:: math.ceil(len(names) / 64)]]
        fingerprint = content_key(self.home, [list_file(path, "train"), list_file(path, "test"), *books])
        sizes = {name: int(lists[split][1].sum()) for name, split in splits.items()}
        info = DataInfo(VOCABULARY, VOCABULARY, [self.seq_len], fingerprint, sizes, tokens=True)
        info.preprocessing = self.token_bytes(path)
        return info, splits

    def source(self, split: str, rows: int, device: torch.device) -> LanguiniTape:
        limit = self.val_batches if split == "val" else None
        stride = None if split == "train" else self.eval_stride
        return LanguiniTape(str(self.path), self.splits[split], rows, self.seq_len, limit, stride)
