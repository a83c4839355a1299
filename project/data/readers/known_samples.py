"""Splits of arrays and images that know which samples were trained on, so that no figure counts one, or a copy of one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from project.core.batch import DataInfo
from project.core.data.storage import digest, reading
from project.core.errors import InputError
from project.core.runs.files import atomic
from project.core.runs.terminal import notice
from project.data.samples import SampleData, sample_hashes

FILE, SPLITS = "samples.npz", ["train", "val", "test"]
TRAIN, NEW = 0, len(SPLITS)  # as the number of a sample's split
WITHOUT_COPIES = "without_copies"  # in `info.preprocessing`, where copies of a sample have had a say in the splits


def copies_in(inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each sample's first copy; and whether its input repeats by nature, as it will in new data too.

    That holds for an input that is a large part of the data, and where equal inputs mostly have different targets.
    """
    _, first, same, counts = np.unique(inputs, return_index=True, return_inverse=True, return_counts=True)
    coarse = len(first) < len(inputs) and len(np.unique(inputs ^ sample_hashes(y) * 3)) > 1.5 * len(first)
    natural = (counts[same] > max(len(inputs) / 20, 5)) | coarse
    return np.where(natural, np.arange(len(inputs)), first[same]), natural


@dataclass
class Known:
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # of inputs, sorted
    splits: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))  # the earliest that each has been in
    files: np.ndarray = field(default_factory=lambda: np.empty(0, str))  # a digest of each split that the data had
    own: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))  # the split of each sample of the first one

    @classmethod
    def read(cls, folder: Path | None) -> "Known | None":
        if folder is None or not (folder / FILE).exists():
            return None
        with reading(folder / FILE), np.load(folder / FILE) as arrays:
            return cls(**arrays)

    def joined(self, hashes: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hashes, splits = np.append(self.hashes, hashes), np.append(self.splits, splits)
        order = np.argsort(splits, kind="stable")
        hashes, first = np.unique(hashes[order], return_index=True)
        return hashes, splits[order][first]

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Each sample's split, or `NEW`."""
        if not len(self.hashes):
            return np.full(len(hashes), NEW, np.int8)
        places = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.splits[places], NEW).astype(np.int8)


class KnownSamples(SampleData):
    keeps_copies = False  # a public benchmark's splits stay as they are published
    had_copies = False

    def divide_samples(
        self, inputs: dict[str, np.ndarray], y: np.ndarray, fractions: dict[str, float], seed: int
    ) -> dict[str, np.ndarray]:
        """Like `divide`, for `inputs` that are the `sample_hashes` of each split that the data has.

        In an evaluation on other data, each split that is cut from `train` has all the new samples.
        """
        stored, evaluating, pool = self.context.stored, self.context.evaluating, inputs["train"]
        earlier = Known.read(self.context.weights_from)
        self.known: Known = earlier or (self.as_trained().known if stored and evaluating else Known())
        files = {name: digest(inputs[name]) for name in SPLITS if name in inputs}
        given = files.keys() - {"train"} - ({"val"} if self.folds else set())
        is_own = bool(stored) and files["train"] in self.known.files[:1]
        splits = self.known.own if is_own else self.known.find(pool)
        if not evaluating:
            joined = (
                (self.known.hashes, self.known.splits) if is_own else self.split_new(pool, y, splits, fractions, seed)
            )
            self.known = Known(*joined, np.array([*files.values()]), splits)
        self.divided = {
            name: np.flatnonzero(np.isin(splits, [number] if number == TRAIN else [number, NEW]))
            for number, name in enumerate(SPLITS)
            if name not in given
        }
        if evaluating and not is_own:
            self.say_what_counts(splits, given)
            self.divided["train"] = np.arange(len(splits))  # only to describe the data
        self.leaks = {}
        for name in sorted(given, key=SPLITS.index):
            trained, own = self.known.find(inputs[name]) == TRAIN, files[name] in self.known.files
            if trained.any() and not (own and self.keeps_copies):
                self.notes.append(
                    f"{name} samples that are also training samples: {trained.sum():,} of {len(trained):,}"
                )
                if name == "test" or not own:  # the run's own validation stays as it was during the training
                    self.leaks[name] = trained
        return self.divided

    def split_new(
        self, pool: np.ndarray, y: np.ndarray, splits: np.ndarray, fractions: dict[str, float], seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fills in `splits`. What a parent trained on is trained on, and what it held out stays so where it can."""
        stored = self.context.stored
        if not stored:
            same_way = [] if self.folds else [SPLITS.index(name) for name in fractions if fractions[name]]
            splits[~np.isin(splits, [TRAIN, *same_way])] = NEW
        groups, natural = copies_in(pool, y)
        minds_copies = stored.preprocessing.get(WITHOUT_COPIES) if stored else not self.keeps_copies
        copies = (groups != np.arange(len(pool))).sum() if minds_copies and (fractions or self.folds) else 0
        if copies:
            self.had_copies = True
            self.notes.append(f"samples that are copies of others, and stay in the same split: {copies:,}")
        new = splits == NEW
        for name, indices in self.divide(y, fractions, seed, groups if copies else None).items():
            splits[indices[new[indices]]] = SPLITS.index(name)
        return self.known.joined(pool[~natural], splits[~natural])

    def say_what_counts(self, splits: np.ndarray, given: set[str]) -> None:
        trained, new = (splits == TRAIN).sum(), (splits == NEW).sum()
        if trained == len(splits) and not given:
            raise InputError(f"the run has trained on every sample of {self.path}; give other samples")
        if len(given) < 2:
            where = f" for {'val' if 'test' in given else 'test'}" if given else ""
            left_out = f", and {trained:,} that it trained on are left out" if trained else ""
            notice(f"{self.path} is not the run's own data: all its {new:,} new samples count{where}{left_out}")

    def trained_in(self, info: DataInfo, splits: dict[str, Any]) -> dict[str, np.ndarray]:
        return self.leaks

    def noting_copies(self, info: DataInfo, splits: Any) -> tuple[DataInfo, Any]:
        if self.had_copies or self.context.stored and self.context.stored.preprocessing.get(WITHOUT_COPIES):
            info.preprocessing[WITHOUT_COPIES] = True
        return info, splits

    def store(self, folder: Path) -> None:
        with atomic(folder / FILE) as partial, partial.open("wb") as file:
            np.savez(file, **vars(self.known))
