"""Splits of arrays and images that know which samples were trained on, so that no figure counts one, or a copy of one."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from project.core.batch import DataInfo
from project.core.errors import InputError
from project.core.runs.terminal import notice
from project.data.readers.known_rows import NEW, SPLITS, TRAIN, Keys, KnownRows, repeats_by_nature
from project.data.samples import SampleData, sample_hashes

Indices = dict[str, np.ndarray]
WITHOUT_COPIES = "without_copies"  # in `info.preprocessing`, where copies of a sample have had a say in the splits


class KnownSamples(SampleData):
    keeps_copies = False  # a public benchmark's splits stay as they are published
    known = KnownRows()
    had_copies = False

    def divide_samples(
        self, inputs: dict[str, np.ndarray], y: dict[str, np.ndarray], fractions: dict[str, float], seed: int
    ) -> Indices:
        """`inputs` are the `sample_hashes` of each split that the data has. `fractions` are held out of its `train`.

        Returns the indices of the splits that are cut from `train`. In an evaluation on other data, those have every new
        sample.
        """
        keys = {name: Keys(own, pd.util.hash_array(own + sample_hashes(y[name]))) for name, own in inputs.items()}
        stored, pool = self.context.stored, keys.pop("train")
        earlier = KnownRows.read(self.context.weights_from)
        earlier = earlier or (self.as_trained().known if stored and self.context.evaluating else KnownRows())
        minds_copies = bool(stored.preprocessing.get(WITHOUT_COPIES)) if stored else not self.keeps_copies
        splits, self.known = earlier.find(pool), earlier
        if not self.context.evaluating:
            self.known = self.split_new(pool, y["train"], splits, fractions, seed, minds_copies).joined(earlier)
        given = keys.keys() - ({"val"} if self.folds else set())
        self.divided = {
            name: np.flatnonzero(np.isin(splits, [number] if number == TRAIN else [number, NEW]))
            for number, name in enumerate(SPLITS)
            if name not in given
        }
        if self.context.evaluating and not earlier.has_file(pool):
            trained, new = (splits == TRAIN).sum(), (splits == NEW).sum()
            if trained == len(splits) and not given:
                raise InputError(f"the run has trained on every sample of {self.path}; give other samples")
            if len(given) < 2:
                left_out = f", and {trained:,} that it trained on are left out" if trained else ""
                own = f" for {' and '.join(self.divided.keys() - {'train'})}" if given else ""
                notice(f"{self.path} is not the run's own data: all its {new:,} new samples count{own}{left_out}")
            self.divided["train"] = np.arange(len(splits))  # only to describe the data
        self.leaks = {}
        for name in sorted(given, key=SPLITS.index):
            self.find_leaks(keys[name], name, own=not self.context.evaluating or earlier.has_file(keys[name]))
        return self.divided

    def split_new(
        self, pool: Keys, y: np.ndarray, splits: np.ndarray, fractions: dict[str, float], seed: int, minds_copies: bool
    ) -> KnownRows:
        """Fills in `splits`. What a parent trained on is trained on, and what it held out stays so where it can."""
        if not self.context.stored:
            same_way = [] if self.folds else [SPLITS.index(name) for name in fractions if fractions[name]]
            splits[~np.isin(splits, [TRAIN, *same_way])] = NEW
        natural = repeats_by_nature(pd.DataFrame({"sample": pool.inputs}), pool)
        if not minds_copies:
            natural |= pd.Series(pool.inputs).duplicated(keep=False).to_numpy()
        groups = pd.factorize(np.where(natural, pool.numbered, pool.inputs))[0]
        if (copies := len(groups) - groups.max() - 1) and (fractions or self.folds):
            self.had_copies = True
            self.notes.append(f"samples that are copies of others, and stay in the same split: {copies:,}")
        new = splits == NEW
        for name, indices in self.divide(y, fractions, seed, groups).items():
            splits[indices[new[indices]]] = SPLITS.index(name)
        return KnownRows.of(pool, splits, natural)

    def find_leaks(self, keys: Keys, split: str, own: bool) -> None:
        """In a split that the data provides. The run's own validation stays as it was during the training."""
        trained = self.known.find(keys) == TRAIN
        numbers = np.where(trained, TRAIN, SPLITS.index(split))
        self.known = self.known.joined(KnownRows.of(keys, numbers, np.ones(len(trained), bool)))
        if trained.any() and not (own and self.keeps_copies):
            self.notes.append(f"{split} samples that are also training samples: {trained.sum():,} of {len(trained):,}")
            if split == "test" or not own:
                self.leaks[split] = trained

    def trained_in(self, info: DataInfo, splits: dict[str, Any]) -> dict[str, np.ndarray]:
        return self.leaks

    def noting_copies(self, info: DataInfo, splits: Any) -> tuple[DataInfo, Any]:
        if self.had_copies or self.context.stored and self.context.stored.preprocessing.get(WITHOUT_COPIES):
            info.preprocessing[WITHOUT_COPIES] = True
        return info, splits

    def store(self, folder: Path) -> None:
        self.known.write(folder)
