"""Text, as bytes or subwords. It is prepared once into a file of dense token ids, which is then mapped into memory."""

import codecs
import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from project.core.batch import DataInfo
from project.core.data.downloads import download
from project.core.data.limits import fits_disk
from project.core.data.names import skipped_note, split_of
from project.core.data.storage import cached, content_key, digest, existing, files_under
from project.core.errors import InputError, listed
from project.core.runs.terminal import notice, progress
from project.data.readers.decoding import BLOCK, COMPRESSED, as_utf8, read_blocks
from project.data.readers.json_lines import texts_of, with_records
from project.data.readers.known_text import KnownText
from project.data.readers.recoding import as_subwords, with_vocabulary
from project.data.readers.subwords import tokenizer_for
from project.data.tape import TokenData


def write_tokens(blocks: Iterable[bytes], total: int | None, folder: Path) -> None:
    """Stream the bytes to `tokens.bin`, then replace each, in place, by its rank among the bytes that occur."""
    sha256, seen = hashlib.sha256(), b""
    with (folder / "tokens.bin").open("w+b") as file, progress("preparing the text", total, "bytes") as bar:
        for block in blocks:
            file.write(block)
            sha256.update(block)
            seen += bytes(set(block.translate(None, delete=seen)))
            bar.update(len(block))
        vocabulary = sorted(seen)
        ranks = bytes.maketrans(bytes(vocabulary), bytes(range(len(vocabulary))))
        size = file.tell()
        bar.close()
        with progress("numbering the text", size, "bytes", quiet=True) as bar:
            for offset in range(0, size, BLOCK):
                file.seek(offset)
                block = file.read(BLOCK)
                file.seek(offset)
                file.write(block.translate(ranks))
                bar.update(len(block))
    (folder / "about.json").write_text(
        json.dumps({"vocabulary": vocabulary, "sha256": sha256.hexdigest(), "size": size})
    )


class Text(TokenData):
    """A text file, or all the files under a folder, joined in order of name. A file may be `.gz`, `.bz2` or `.xz`.

    Args:
        split: The shares of train, val and test, cut in that order.
        encoding: By default UTF-8, or what a byte-order mark says.
        raw: Take the bytes as they are: no unpacking, no decoding, and line ends untouched.
        tokenizer: A name on the hub, or a folder. By default, that of a pretrained network; else a token is a byte.
        field: The field that holds the text in the records of a `.jsonl` file. Null takes such a file as plain text.
    """

    def __init__(
        self,
        path: str | None = None,
        split: tuple[float, float, float] = (0.9, 0.05, 0.05),
        encoding: str | None = None,
        raw: bool = False,
        tokenizer: str | None = None,
        field: str | None = "text",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not (min(split) >= 0 and abs(sum(split) - 1) <= 1e-6):  # nor NaN
            raise InputError(f"data.split must be three shares that add up to 1, not {list(split)}")
        if encoding and raw:
            raise InputError("data.raw takes the bytes as they are, so data.encoding would be ignored; drop one")
        try:
            codecs.encode("", encoding or "utf-8")
        except (LookupError, TypeError):
            raise InputError(f"data.encoding {encoding} is unknown; try one such as cp1252 or utf-16-le") from None
        self.path, self.split, self.encoding, self.raw = path, split, encoding, raw
        self.tokenizer, self.field = tokenizer, field

    def locate(self) -> Path:
        return existing(self.path, "a text file, or a folder of them")

    def files(self, path: Path) -> list[Path]:
        skipped: list[str] = []
        files = files_under(path, skipped.append)
        if len(files) > 1:
            self.notes.append(f"{len(files):,} files, joined: {listed([file.relative_to(path) for file in files], 6)}")
        if {"train"} < {split_of(file.relative_to(path).parts[0]) for file in files if file != path} - {None}:
            self.notes.append("their names do not make the splits: data.split cuts the joined text")
        self.notes += skipped_note(skipped)
        return files

    def read(self, file: Path) -> Iterator[bytes]:
        return read_blocks(file) if self.raw else as_utf8(read_blocks(file, decompress=True), file, self.encoding)

    def cuts(self, size: int) -> list[int]:
        """Where each split ends. Whole numbers, because 0.9 + 0.05 is not 0.95 in floating point."""
        return [size * round(share * 1e6) // 10**6 for share in accumulate(self.split)]

    def load(self) -> tuple[DataInfo, dict[str, Any]]:
        path = self.locate()
        self.path = str(path)
        files = self.files(path)
        field = "" if self.raw else self.field or ""
        records = set(with_records(files) if field else [])
        if records:
            self.notes.append(f"the text is the `{field}` of each JSON record")

        def text_of(file: Path) -> Iterator[bytes]:
            return texts_of(self.read(file), file, field) if file in records else self.read(file)

        def prepare(folder: Path) -> None:
            blocks = (block for file in files for block in text_of(file))
            size = sum(file.stat().st_size for file in files)
            fits_disk(size, folder, f"preparing {path}")
            packed = any(file.suffix.lower() in (*COMPRESSED, ".zip") for file in files)
            write_tokens(blocks, None if packed or records else size, folder)

        key = digest(type(self).__name__, content_key(self.home, files), self.encoding, self.raw)
        if records:
            key = digest(key, field, [file in records for file in files])
        folder = cached(self.home, f"text-{key}", prepare)
        about = json.loads((folder / "about.json").read_text())
        if not about["size"]:
            raise InputError(f"{path} is empty; give --data.path some text")
        tokens, cuts = np.memmap(folder / "tokens.bin", np.uint8, "r"), self.cuts(about["size"])
        self.known = KnownText.of(tokens, about["vocabulary"], about["sha256"], cuts)
        trained = self.trained_text()
        if trained.sha256 == about["sha256"]:
            return self.described(about, tokens, trained.cuts)
        new = trained.new_part(tokens, about["vocabulary"])
        size = new.stop - new.start
        if size < 2:
            raise InputError(f"the run has trained on all of {path}, so nothing can be scored; give other text")
        rest = (
            f"the {size:,} of its {len(tokens):,} bytes that it has not trained on"
            if size < len(tokens)
            else "all of it"
        )
        notice(f"{path.name} is not the run's own text, so {rest} counts")
        info, splits = self.described(
            about | {"sha256": digest(about["sha256"], int(new.start))}, tokens[new], [0, 0, int(size)]
        )
        info.sizes["val"] = info.sizes["test"]
        return info, splits | {"val": splits["test"]}

    def trained_text(self) -> KnownText:
        """In an evaluation, that of the weights in use."""
        if not (self.context.evaluating and self.context.stored):
            return self.known
        return KnownText.read(self.context.weights_from) or self.as_trained().known

    def store(self, folder: Path) -> None:
        self.known.write(folder)

    def described(self, about: dict[str, Any], tokens: np.ndarray, cuts: list[int]) -> tuple[DataInfo, dict[str, Any]]:
        parts = zip(("train", "val", "test"), pairwise([0, *cuts]), strict=True)
        splits = {name: tokens[start:end] for name, (start, end) in parts if end - start > 1 or name == "train"}
        count, sizes = len(about["vocabulary"]), {name: len(part) for name, part in splits.items()}
        info = DataInfo(
            count, count, [self.seq_len], digest(about["sha256"], cuts), sizes, tokens=True, byte_level=True
        )
        info.vocabulary = about["vocabulary"]
        tokenizer = tokenizer_for(self, self.tokenizer)
        if tokenizer:
            return as_subwords(self, info, tokens, cuts, tokenizer)
        if self.inherited and self.inherited.vocabulary:
            return with_vocabulary(self, info, splits, self.inherited.vocabulary)
        return info, splits


class TinyShakespeare(Text):
    """The 1.1 MB of plays from karpathy/char-rnn, downloaded unless `path` is given."""

    URL = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
    SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
    SIZE = 1_115_394

    def locate(self) -> Path:
        if self.path:
            return super().locate()
        path = download(self.URL, self.SHA256, self.home / "tinyshakespeare.txt")
        size = path.stat().st_size
        if size != self.SIZE:
            self.notes.append(f"{path} has {size:,} bytes, not {self.SIZE:,}; delete it to have it downloaded again")
        return path
