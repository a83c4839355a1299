"""Finds in any text the passage that a run has trained on, by the hashes of evenly spread pieces of that passage."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from project.core.data.storage import reading
from project.core.runs.files import atomic

FILE = "passages.npz"
PIECE, PIECES, BLOCK = 32, 8192, 1 << 20  # the bytes of a piece, the most pieces, and the bytes searched at a time
FACTOR = np.uint64(0x9E3779B97F4A7C15)


def hashes(pieces: np.ndarray) -> np.ndarray:
    """Of each row of bytes."""
    total = np.zeros(len(pieces), np.uint64)
    for column in pieces.T:
        total = (total + column) * FACTOR
    return total


@dataclass
class KnownText:
    pieces: np.ndarray
    spacing: int
    sha256: str  # of the run's whole text
    cuts: list[int]  # where each of its splits ends

    @classmethod
    def of(cls, tokens: np.ndarray, vocabulary: list[int], sha256: str, cuts: list[int]) -> "KnownText":
        spacing = max(PIECE, cuts[0] // PIECES)
        starts = np.arange(0, cuts[0] - PIECE + 1, spacing)
        return cls(
            hashes(np.array(vocabulary, np.uint8)[tokens[starts[:, None] + np.arange(PIECE)]]), spacing, sha256, cuts
        )

    @classmethod
    def read(cls, folder: Path | None) -> "KnownText | None":
        if folder is None or not (folder / FILE).exists():
            return None
        with reading(folder / FILE), np.load(folder / FILE) as stored:
            return cls(stored["pieces"], int(stored["spacing"]), str(stored["sha256"]), stored["cuts"].tolist())

    def write(self, folder: Path) -> None:
        with atomic(folder / FILE) as partial, partial.open("wb") as file:
            np.savez(file, **vars(self))

    def new_part(self, tokens: np.ndarray, vocabulary: list[int]) -> slice:
        """The longest stretch without a trained passage. That is three pieces in a row, as one may be a stock phrase."""
        places, found = [np.empty(0, int)], [np.empty(0, np.uint64)]
        for start in range(0, len(tokens) - PIECE + 1, BLOCK):
            block = np.array(vocabulary, np.uint8)[tokens[start : start + BLOCK + PIECE - 1]]
            every = hashes(np.lib.stride_tricks.sliding_window_view(block, PIECE))
            hits = np.flatnonzero(np.isin(every, self.pieces))
            places.append(start + hits)
            found.append(every[hits])
        at = dict(zip(np.concatenate(places).tolist(), np.concatenate(found).tolist(), strict=True))
        known = self.pieces.tolist()
        triples, gap = set(zip(known, known[1:], known[2:], strict=False)), self.spacing
        trained = np.array([p for p in at if (at[p], at.get(p + gap), at.get(p + 2 * gap)) in triples], int)
        starts, ends = np.append(0, trained + 3 * gap + PIECE), np.append(trained - gap, len(tokens))
        longest = (ends - starts).argmax()
        return slice(starts[longest], max(starts[longest], ends[longest]))
