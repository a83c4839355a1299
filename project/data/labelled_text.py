"""Texts with a class or a value each. They are tokenised once, by the tokenizer of the network's published model."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from project.core.batch import DataInfo
from project.core.data.names import skipped_note
from project.core.data.storage import cached, digest, files_under
from project.core.errors import InputError, at_least
from project.core.runs.terminal import progress
from project.data.readers.decoding import as_utf8, read_blocks
from project.data.readers.image_layout import by_split
from project.data.readers.rows import LabelledRows, id_column, ids_in
from project.data.readers.subwords import tokenizer_for
from project.data.readers.table_files import column_of, key_of
from project.data.readers.token_rows import SimilarLengths, Texts, encode, padded
from project.data.samples import Samples
from project.hub import open_tokenizer

FILES = 1000  # that `predict` holds in memory at a time


def text_files(path: Path, notes: list[str]) -> list[Path]:
    files = files_under(path)
    texts = [file for file in files if file.suffix.lower() == ".txt"]
    if not texts:
        raise InputError(f"{path} has no .txt files; give a folder of them, or the file of a table")
    notes += skipped_note([file.relative_to(path) for file in files if file.suffix.lower() != ".txt"])
    return texts


class LabelledText(LabelledRows):
    """`path` is a table, or a folder that is CLASS/*.txt or {train,val,test}/CLASS/*.txt.

    Args:
        text: The column of the texts.
        seq_len: A longer text is cut to so many tokens, or to as many as the model takes.
        tokenizer: A name on the hub, or a folder. By default, that of the pretrained network.
    """

    def __init__(self, text: str = "text", seq_len: int = 256, tokenizer: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        at_least(4, seq_len=seq_len)  # the tokenizer's own marks take up to three
        self.text, self.seq_len, self.tokenizer = text, seq_len, tokenizer

    def as_frame(self, files: list[Path], root: Path) -> pd.DataFrame:
        """A row for each file, with the file's name as its index."""
        texts = [b"".join(as_utf8(read_blocks(file), file, self.encoding)).decode() for file in files]
        frame = pd.DataFrame({self.text: texts}, [file.relative_to(root).as_posix() for file in files])
        frame.attrs = {"path": str(root), "separator": None}
        return frame

    def read_frames(self, path: Path) -> dict[str, pd.DataFrame]:
        if not path.is_dir():
            return super().read_frames(path)
        self.target, frames = self.target or "class", {}
        for split, groups in by_split(path, text_files(path, self.notes)).items():
            frames[split] = self.as_frame([file for files in groups.values() for file in files], path)
            frames[split][self.target] = [name for name, files in groups.items() for _ in files]
        return frames

    def texts_in(self, frame: pd.DataFrame) -> list[str]:
        column = column_of(frame, self.text, f"data.text: {frame.attrs['path']}")
        return column.astype("string").fillna("").str.replace("\r\n", "\n").str.strip().tolist()

    def read_inputs(self, frame: pd.DataFrame, first: bool) -> tuple[dict[str, Any], str | None]:
        return {"text": np.array(self.texts_in(frame), object)}, self.id

    def tokenise(self, texts: list[str], stored: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, str]:
        """All the tokens, the number of them in each text, and a key that changes with them."""

        def store(folder: Path) -> None:
            about = []
            with (folder / "tokens.bin").open("wb") as file, progress("tokenising", len(texts), "texts") as bar:
                for encoding in encode(texts, stored):
                    file.write(np.array(encoding.ids, np.int32).tobytes())
                    about.append((len(encoding), bool(encoding.overflowing)))
                    bar.update()
            np.save(folder / "about.npy", about)

        key = digest(pd.util.hash_array(np.array(texts, object)), stored["tokenizer"], stored["seq_len"])
        folder = cached(self.home, f"texts-{key}", store)
        lengths, cut = np.load(folder / "about.npy").T
        self.notes.append(
            f"{lengths.mean():.0f} tokens a text on average; {cut.sum():,} of {len(cut):,} texts are cut to "
            f"{stored['seq_len']} tokens"
        )
        return np.memmap(folder / "tokens.bin", np.int32, "r"), lengths, key

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        if self.target and key_of(self.text) == key_of(self.target):
            raise InputError(f"data.text and data.target are both {self.text}; name two columns")
        rows, target = self.read_rows()
        texts, classes = [text for part in rows.values() for text in part.inputs["text"]], target.categories or None
        y, sizes = {name: part.y for name, part in rows.items()}, {name: len(part.y) for name, part in rows.items()}
        if not any(texts):
            raise InputError(f"all the texts of {self.path} are empty; check data.text")
        empty = texts.count("")
        if empty:
            self.notes.append(f"empty texts: {empty:,}")

        stored = tokenizer_for(self, self.tokenizer)
        if stored.get("pad") is None:
            raise InputError("texts need a tokenizer that can pad; set model.network.pretrained or data.tokenizer")
        stored["seq_len"] = min(self.seq_len, stored["longest"])
        tokens, lengths, key = self.tokenise(texts, stored)
        vocabulary, outputs = open_tokenizer(stored).get_vocab_size(), len(classes) if classes else 1
        info = DataInfo(vocabulary, outputs, [stored["seq_len"]], digest(key, y, classes), sizes, classes, tokens=True)
        info.preprocessing = stored | self.describe_target(target, rows["train"])
        if classes:
            info.class_counts = np.bincount(y["train"], minlength=outputs).tolist()
        else:
            scale = info.preprocessing["target"]
            y = {name: ((values - scale["mean"]) / scale["std"]).astype(np.float32) for name, values in y.items()}
        starts, split_ends = lengths.cumsum() - lengths, np.cumsum(list(sizes.values()))
        spans = np.split(np.column_stack([starts, lengths]), split_ends[:-1])
        return info, {name: Texts(tokens, part, y[name], stored["pad"]) for name, part in zip(y, spans, strict=True)}

    def source(self, split: str, rows: int, device: torch.device) -> Samples:
        samples = super().source(split, rows, device)
        return SimilarLengths(**vars(samples)) if split == "train" else samples

    def sample_ids(self, split: str) -> dict[str, Any]:
        path, names = self.places[split]
        return {"file": names.tolist()} if Path(path).is_dir() else super().sample_ids(split)

    def new_texts(self, source: Path | pd.DataFrame) -> Iterator[tuple[list[str], dict[str, list[Any]]]]:
        """Some at a time, with their ids: the rows of a table, the .txt files under a folder, or one such file."""
        if isinstance(source, Path) and (source.is_dir() or source.suffix.lower() == ".txt"):
            files = text_files(source, [])
            for first in range(0, len(files), FILES):
                frame = self.as_frame(files[first : first + FILES], source if source.is_dir() else source.parent)
                yield self.texts_in(frame), {"file": frame.index.tolist()}
        else:
            for frame in self.new_rows(source, [self.text]):
                yield self.texts_in(frame), id_column(ids_in(frame, self.id))

    def read_input(self, source: Path | pd.DataFrame, info: DataInfo) -> Iterator[tuple[Tensor, dict[str, Any]]]:
        rows = self.eval_batch_size or self.batch_size
        for texts, ids in self.new_texts(source):
            encodings = encode(texts, info.preprocessing)
            for first in range(0, len(texts), rows):
                x = padded([encoding.ids for encoding in itertools.islice(encodings, rows)], info.preprocessing["pad"])
                yield x, {name: values[first : first + rows] for name, values in ids.items()}
