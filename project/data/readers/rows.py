"""Data whose samples are the rows of a table: the files, the target, the splits and the ids."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from project.core.data.storage import existing
from project.core.errors import InputError, at_least, listed
from project.core.runs.folder import RunFolder
from project.core.runs.terminal import notice
from project.data.readers import cells
from project.data.readers.columns import Column, Told, groups_in, times_in
from project.data.readers.known_rows import NEW, SPLITS, TRAIN, Keys, KnownRows, hold_out_latest, repeats_by_nature
from project.data.readers.table_files import column_of, key_of, read_chunks, read_table
from project.data.readers.targets import new_target, read_target
from project.data.readers.totals import totals_in
from project.data.samples import SampleData


@dataclass
class Rows:
    inputs: pd.DataFrame  # parsed. Its index has the rows' numbers in their file
    y: np.ndarray  # class labels, or float64 values
    ids: pd.Series | None
    path: str

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def keys(self) -> Keys:
        return Keys.of(self.inputs, self.y)

    def take(self, indices: np.ndarray) -> "Rows":
        ids = None if self.ids is None else self.ids.take(indices)
        return Rows(self.inputs.take(indices), self.y[indices], ids, self.path)


class LabelledRows(SampleData):
    """Subclasses write `read_inputs`, and turn the rows of `read_rows` into samples.

    Args:
        path: A CSV or TSV file, perhaps compressed, or a Parquet file.
        target: The column to predict.
        labels: The target holds classes. If false, it holds real values.
        id: The column that names the rows in a file of predictions.
        group: Rows with the same value in this column stay in one split, and in one fold.
        time: A column of dates or numbers. The latest rows are then the test split, and those before validate.
        val_path: A file of validation rows. Without it, `val_fraction` of `path` is held out; `test_path` likewise.
        max_val_rows: Lowers `val_fraction` for a large table, so that frequent validation stays cheap.
        split_seed: Picks the held-out rows. It is apart from the run's seed, so that runs can be compared.
        encoding: Of a text file; by default UTF-8.
        missing: The words that mean a missing value, in the place of the usual ones. An empty cell always does.
        decimal: The decimal mark; by default the one that the training file shows.
        day_first: Whether 01/02/2024 is in February; by default as the training file shows.
    """

    prediction_column = "prediction"

    def __init__(
        self,
        path: str | None = None,
        target: str | int | None = None,
        labels: bool = True,
        id: str | int | None = None,
        group: str | int | None = None,
        val_path: str | None = None,
        test_path: str | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        max_val_rows: int | None = None,
        split_seed: int = 0,
        encoding: str | None = None,
        decimal: str | None = None,
        time: str | int | None = None,
        missing: list[str | int | float] | str | int | None = None,
        day_first: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        at_least(0, split_seed=split_seed)
        at_least(1, max_val_rows=max_val_rows)
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be . or , and not {decimal}")
        if time is not None and (self.folds or group is not None):
            raise InputError("time holds out the latest rows, and folds and group hold out others; give only one")
        names = (None if name is None else str(name) for name in (target, id, group, time))
        self.target, self.id, self.group, self.time = names
        self.path, self.val_path, self.test_path, self.labels = path, val_path, test_path, labels
        self.held_out, self.split_seed = {"val": val_fraction, "test": test_fraction}, split_seed
        self.max_val_rows, self.encoding = max_val_rows, encoding
        self.told = Told(None if missing is None else as_names(missing), decimal, day_first)
        self.places: dict[str, tuple[str, pd.Index]] = {}  # each split's file, and its rows in that file
        self.ids: dict[str, pd.Series | None] = {}
        self.text_target = False  # a file with types says so, and the class `1` is then no number
        self.known = KnownRows()  # this run's rows, and those of any run that it started from

    def read_inputs(self, frame: pd.DataFrame, first: bool) -> tuple[dict[str, Any], str | None]:
        """The parsed input columns, and the name of the id column. The `first` frame is the one to decide on."""
        raise NotImplementedError

    def read_frames(self, path: Path) -> dict[str, pd.DataFrame]:
        """The splits that `path` holds. A table is all `train`."""
        return {"train": read_table(path, self.target, self.encoding)}

    def read_rows(self) -> tuple[dict[str, Rows], Column]:
        """The rows of each split, and their target. In an evaluation on another file, `train` may be empty."""
        earlier, frames = self.earlier_rows(), self.open_files()
        frame = frames.pop("train")
        target = self.target_of(frame)
        frame, y = self.with_target(frame, target)
        groups = groups_in(frame, self.group, self.told) if self.group else None
        times = times_in(frame, self.time, self.told) if self.time else None
        whole = self.parsed(frame, y, first=True)
        del frame

        fractions = {name: share for name, share in self.held_out.items() if name not in frames}
        if self.max_val_rows and "val" in fractions:
            fractions["val"] = min(fractions["val"], self.max_val_rows / len(whole))
        splits = self.known_splits(whole, earlier, fractions, groups)
        if self.context.evaluating:
            self.known = earlier
        else:
            self.known = self.split_new_rows(whole, splits, fractions, groups, times).joined(earlier)
        self.divided = {
            name: np.flatnonzero(np.isin(splits, [number] if number == TRAIN else [number, NEW]))
            for number, name in enumerate(SPLITS)
        }
        rows = {name: whole.take(indices) for name, indices in self.divided.items()}

        other_file = self.context.evaluating and not earlier.has_file(whole.keys)
        for name in sorted(frames.keys() - ({"val"} if self.folds else set()), key=SPLITS.index):
            own = self.parsed(*self.with_target(frames[name], target))
            if not (other_file and len(rows[name]) and earlier.has_file(own.keys)):  # else the new file is meant
                rows[name] = self.without_trained_rows(own, name)
        if other_file:
            say_what_is_scored(whole.path, splits, any(len(rows[name]) for name in ("val", "test")))
        elif not len(rows["train"]):
            raise InputError("there are no training samples; add data, or lower data.val_fraction")
        rows = {name: part for name, part in rows.items() if len(part) or name == "train"}
        self.places = {name: (part.path, part.inputs.index) for name, part in rows.items()}
        self.ids = {name: part.ids for name, part in rows.items()}
        return rows, target

    def say(self, note: str) -> None:
        (notice if self.context.evaluating else self.notes.append)(note)

    @property
    def rules(self) -> dict[str, bool]:
        """Flags by which the weights in use differ in the rows that they take. A parent's totals are its own matter."""
        names = ["splits_copies", "keeps_totals"] if self.context.stored else ["splits_copies"]
        return {name: True for name in names if self.inherited and self.inherited.preprocessing.get(name)}

    # The rows and their target

    def open_files(self) -> dict[str, pd.DataFrame]:
        self.path = str(existing(self.path, "a CSV, TSV or Parquet file"))
        frames = self.read_frames(Path(self.path))
        if self.target is None:
            names = listed(list(frames["train"].columns), 20)
            raise InputError(f"add --data.target with the column to predict, one of: {names}")
        for name in ("val", "test"):
            if getattr(self, f"{name}_path"):
                file = existing(getattr(self, f"{name}_path"), f"a table for data.{name}_path")
                setattr(self, f"{name}_path", str(file))
                frames[name] = self.read_frames(file)["train"]
        for name, frame in frames.items():
            totals = [] if "keeps_totals" in self.rules else totals_in(frame, self.target)
            if totals:
                self.say(f"rows of totals in {name_of(frame)}, left out: {len(totals):,} (row {listed(totals, 6)})")
                frames[name] = frame.drop(totals)
        return frames

    def trained_target(self) -> dict[str, Any]:
        """What the weights in use stored of their target, if that is this one."""
        about = self.inherited.preprocessing.get("target", {}) if self.inherited else {}
        same = key_of(about.get("name", str(self.target))) == key_of(str(self.target))
        return about if self.inherited and same and self.labels == bool(self.inherited.classes) else {}

    def target_of(self, frame: pd.DataFrame) -> Column:
        classes = self.inherited.classes if self.inherited else None
        typed = "separator" not in frame.attrs
        self.text_target = typed and infer_dtype(column_of(frame, str(self.target))) == "string"
        if self.context.stored and self.trained_target():
            name, kind = str(column_of(frame, str(self.target)).name), "category" if self.labels else "number"
            return Column(name, kind, **self.trained_target()["format"], categories=classes or [])
        return new_target(frame, str(self.target), self.labels, self.told, classes)

    def with_target(self, frame: pd.DataFrame, target: Column) -> tuple[pd.DataFrame, np.ndarray]:
        """The rows that have a target, and that target."""
        y, kept = read_target(frame, target, self.told)
        if not kept.any():
            raise InputError(f"column {target.name} of {frame.attrs['path']} is empty; give rows that have a target")
        if kept.all():
            return frame, y
        words = sorted(set(cells.distinct(column_of(frame, target.name)[~kept], [])[1]) - {""})
        which = f" ({listed(words, 4)} counts as missing; data.missing changes that)" if words else ""
        self.say(f"rows without a target in {name_of(frame)}, left out: {(~kept).sum():,}{which}")
        return frame[kept], y[kept]

    def parsed(self, frame: pd.DataFrame, y: np.ndarray, first: bool = False) -> Rows:
        inputs, id_name = self.read_inputs(frame, first)
        return Rows(pd.DataFrame(inputs, frame.index, copy=False), y, ids_in(frame, id_name), frame.attrs["path"])

    def describe_target(self, target: Column, train: Rows) -> dict[str, Any]:
        """For `info.preprocessing`. A regressor keeps the scale of the weights in use."""
        form = {key: vars(target)[key] for key in ("missing", "decimal", "lenient")}
        about: dict[str, Any] = {"name": target.name, "format": form}
        trained = self.trained_target()
        if trained and not self.labels:
            about |= {"mean": trained["mean"], "std": trained["std"]}
        elif not self.labels:
            about |= {"mean": train.y.mean().item(), "std": train.y.std().item() or 1.0}
        return {"target": about | ({"text": True} if self.text_target else {})} | self.rules

    # The splits

    def earlier_rows(self) -> KnownRows:
        """Those of the weights in use. Where they are not stored, an evaluation finds them in the run's own files."""
        folder, stored = self.context.weights_from, self.context.stored
        known = KnownRows.read(folder)
        if known or not (stored and self.context.evaluating):
            return known or KnownRows()
        own = RunFolder(folder).config["data"]["init_args"] if folder else {}
        files = {key: own.get(key, getattr(self, key)) for key in ("path", "val_path", "test_path")}
        for paths in (files, files | {"path": self.path}, {}):  # the files may have moved
            trained = copy.copy(self)
            vars(trained).update(paths, notes=[], context=replace(self.context, evaluating=False))
            with suppress(InputError):
                if trained.load()[0].fingerprint == stored.fingerprint:
                    return trained.known
        raise InputError(
            f"the run has no list of the rows that it trained on, and its table {files['path']} is gone or has changed\n"
            "give that table as it was in --data.path, and any new rows in --data.test_path"
        )

    def known_splits(
        self, whole: Rows, earlier: KnownRows, fractions: dict[str, float], groups: np.ndarray | None
    ) -> np.ndarray:
        """The number of the split that each row has had before, or `NEW`. A group follows its known rows."""
        splits = earlier.find(whole.keys)
        if not self.context.stored:  # a parent's held-out rows stay so, where this run holds out in the same way
            kept = [] if self.folds or self.time else [SPLITS.index(name) for name in fractions if fractions[name]]
            splits[~np.isin(splits, [TRAIN, *kept])] = NEW
            if (splits != NEW).any():
                self.notes.append(f"rows that keep the split which they had before: {(splits != NEW).sum():,}")
        return splits if groups is None else pd.Series(splits).groupby(groups).transform("min").to_numpy(copy=True)

    def split_new_rows(
        self,
        whole: Rows,
        splits: np.ndarray,
        fractions: dict[str, float],
        groups: np.ndarray | None,
        times: np.ndarray | None,
    ) -> KnownRows:
        """Fills in `splits`. Copies of a row stay together, as they do anyway in a group or at one time."""
        keys, new = whole.keys, splits == NEW
        natural = np.ones(len(whole), bool)
        if groups is None and "splits_copies" not in self.rules:
            natural = repeats_by_nature(whole.inputs, keys)
            groups = pd.factorize(np.where(natural, keys.numbered, keys.inputs))[0]
            if copies := len(whole) - groups.max() - 1:
                self.notes.append(f"rows that are copies of others, and stay in the same split: {copies:,}")
        if times is None:
            parts = self.divide(whole.y, fractions, self.split_seed, groups)
        else:
            parts = hold_out_latest(times, fractions)
            self.notes.append(f"held out by {self.time}: the latest {len(whole) - len(parts['train']):,} rows")
        for name, indices in parts.items():
            splits[indices[new[indices]]] = SPLITS.index(name)
        return KnownRows.of(keys, splits, natural)

    def without_trained_rows(self, own: Rows, split: str) -> Rows:
        """Those rows of a split's own file that are not trained on."""
        found = self.known.find(own.keys)
        taken = found == TRAIN
        if "splits_copies" in self.rules and (not self.context.evaluating or self.known.has_file(own.keys)):
            taken[:] = False
        if taken.all():
            raise InputError(f"every row of {own.path} is a training row; give other rows as data.{split}_path")
        if taken.any():
            self.say(f"rows of {Path(own.path).name} that are also training rows, left out: {taken.sum():,}")
        splits = np.where(found == NEW, SPLITS.index(split), found)  # a row that the table has too stays where it is
        self.known = self.known.joined(KnownRows.of(own.keys, splits, np.ones(len(own), bool)))
        return own.take(np.flatnonzero(~taken))

    def store(self, folder: Path) -> None:
        self.known.write(folder)

    # Predictions

    def new_rows(self, source: Path | pd.DataFrame, needed: Sequence[str]) -> Iterator[pd.DataFrame]:
        """The input of `predict`, some rows at a time."""
        seen, first = 0, 0
        for chunk in read_chunks(source, needed[0], self.encoding, alone=len(needed) == 1):
            yield chunk
            first, seen = first or chunk.index[0], seen + len(chunk)
        empty = chunk.index[-1] - first + 1 - seen
        if empty:
            notice(f"rows of {source} that are empty, and so have no prediction: {empty:,}")

    def sample_ids(self, split: str) -> dict[str, Any]:
        """The ids as they are written, or else each row's number as a spreadsheet shows it."""
        return id_column(self.ids[split]) or {"row": self.places[split][1].tolist()}


def say_what_is_scored(path: str, splits: np.ndarray, any_left: bool) -> None:
    trained, val, test, new = np.bincount(splits, minlength=NEW + 1)
    if not any_left:
        raise InputError(f"the run has trained on every row of {path}, so none can be scored; give other rows")
    known = f"; {trained:,} that it trained on are left out, and {val + test:,} held-out ones keep their split"
    known = known if new < len(splits) else ""
    notice(f"{Path(path).name} is not the run's own table: all its {new:,} new rows count{known}")


def name_of(frame: pd.DataFrame) -> str:
    return Path(frame.attrs["path"]).name


def as_names(given: Sequence[object] | object) -> list[str]:
    """A setting that is one name or several, of which YAML may have made numbers."""
    return [str(name) for name in (given if isinstance(given, list | tuple) else [given])]


def ids_in(frame: pd.DataFrame, name: str | None) -> pd.Series | None:
    """The column `name`, if the frame has it."""
    found = name and key_of(name) in map(key_of, frame.columns)
    return column_of(frame, name).rename(name) if name and found else None


def id_column(ids: pd.Series | None) -> dict[str, list[Any]]:
    return {} if ids is None else {str(ids.name): ids.astype(object).where(ids.notna(), None).tolist()}
