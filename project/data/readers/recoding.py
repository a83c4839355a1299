"""A prepared text in other tokens than its own bytes: those of earlier weights, or subwords. Both are cached."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from project.core.batch import DataInfo
from project.core.data.base import DataModule
from project.core.data.storage import cached, digest
from project.core.errors import InputError
from project.core.runs.terminal import progress
from project.data.readers.subwords import Subwords

BLOCK = 1 << 20
Splits = dict[str, np.ndarray]


def looked_up(tokens: np.ndarray, table: list[int]) -> Iterator[bytes]:
    for start in range(0, len(tokens), BLOCK):
        yield np.array(table, np.uint8)[tokens[start : start + BLOCK]].tobytes()


def with_vocabulary(data: DataModule, info: DataInfo, splits: Splits, earlier: list[int]) -> tuple[DataInfo, Splits]:
    """Every byte of `earlier` keeps its id, and any others follow."""
    own = info.vocabulary or []
    new = [byte for byte in own if byte not in earlier]
    vocabulary = earlier + new
    if vocabulary == own:
        return info, splits
    if new:
        data.notes.append(f"{len(new)} bytes are added to the vocabulary of the earlier weights: {bytes(new)!r}")

    def renumber(folder: Path) -> None:
        for name, tokens in splits.items():
            with (folder / name).open("wb") as file:
                file.writelines(looked_up(tokens, [vocabulary.index(byte) for byte in own]))

    folder = cached(data.home, f"renumbered-{digest(info.fingerprint, vocabulary)}", renumber)
    info = replace(info, inputs=len(vocabulary), outputs=len(vocabulary), vocabulary=vocabulary)
    return info, {name: mapped(folder / name, np.dtype(np.uint8)) for name in splits}


def mapped(file: Path, dtype: np.dtype) -> np.ndarray:
    return np.memmap(file, dtype, "r") if file.stat().st_size else np.empty(0, dtype)


def as_subwords(
    data: DataModule, info: DataInfo, text: np.ndarray, cuts: list[int], tokenizer: dict[str, Any]
) -> tuple[DataInfo, Splits]:
    """The splits are cut at the same bytes as without a tokenizer, up to a character, so that their `bpb` compare."""
    subwords, own, names = Subwords(tokenizer), info.vocabulary or [], ("train", "val", "test")

    def character_at(cut: int) -> int:
        return character_at(cut + 1) if cut < len(text) and 0x80 <= own[text[cut]] < 0xC0 else cut

    def tokenise(folder: Path) -> None:
        with progress("tokenising", len(text), "bytes") as bar:
            for name, (start, end) in zip(names, pairwise([0, *map(character_at, cuts)]), strict=True):
                with (folder / name).open("wb") as file:
                    for tokens, size in subwords.encode(looked_up(text[start:end], own)):
                        file.write(tokens.tobytes())
                        bar.update(size)

    fingerprint = digest(info.fingerprint, tokenizer["tokenizer"])
    try:
        folder = cached(data.home, f"subwords-{fingerprint}", tokenise)
    except UnicodeDecodeError:
        raise InputError(
            f"a tokenizer needs UTF-8, which the raw bytes of {data.path} are not; drop data.raw"
        ) from None
    splits = {name: mapped(folder / name, subwords.dtype) for name in names}
    splits = {name: tokens for name, tokens in splits.items() if len(tokens) > 1 or name == "train"}
    sizes, count = {name: len(tokens) for name, tokens in splits.items()}, len(subwords.bytes)
    data.notes.append(
        f"{count:,} subwords of {subwords.name}, {len(text) / max(sum(sizes.values()), 1):.2f} bytes a token"
    )
    preprocessing = tokenizer | {"token_bytes": [piece.hex() for piece in subwords.bytes]}
    return DataInfo(count, count, info.shape, fingerprint, sizes, tokens=True, preprocessing=preprocessing), splits
