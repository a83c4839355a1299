"""Reading a text file as clean UTF-8, a block at a time."""

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import webencodings

from project.core.data.limits import check_expansion
from project.core.data.storage import BLOCK, reading
from project.core.errors import InputError

COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
NOT_TEXT = {".zip", ".tar", ".tgz", ".7z", ".rar", ".zst", ".pdf", ".doc", ".docx", ".epub", ".parquet", ".npy", ".npz"}


def read_blocks(file: Path, decompress: bool = False) -> Iterator[bytes]:
    opener = COMPRESSED.get(file.suffix.lower(), open) if decompress else open
    size = 0
    with reading(file), opener(file, "rb") as stream:
        while block := stream.read(BLOCK):
            size += len(block)
            if opener is not open:
                check_expansion(file, size)
            yield block


def as_utf8(blocks: Iterable[bytes], file: Path, encoding: str | None) -> Iterator[bytes]:
    """Drop the byte-order mark, make every line end `\\n`, and drop a character that the file's end cuts off."""
    fault = f"{file} is not {encoding or 'Unicode'} text"
    ways_out = "give its encoding, such as --data.encoding cp1252, or use --data.raw true for the bytes as they are"
    kinds = NOT_TEXT.intersection(suffix.lower() for suffix in file.suffixes)
    if kinds:
        ways_out = f"it is a {min(kinds)} file; unpack it, or save what it holds as plain text"
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    decoder, done = webencodings.IncrementalDecoder("utf-8", "strict"), 0
    for block in blocks:
        if not done and block.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):  # the web has no UTF-32
            encoding = encoding or "utf-32"
        if not done and encoding:
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = decoder.decode(block)
        except UnicodeError as error:
            left = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else len(block)
            raise InputError(f"{fault} at byte offset {done + len(block) - left}\n{ways_out}") from None
        if "\0" in text:  # valid UTF-8, but in fact a binary file, or UTF-16 without its mark
            raise InputError(f"{fault}: NUL at byte offset {done + block.find(0)}\n{ways_out}")
        yield newlines.decode(text if done else text.removeprefix("\ufeff")).encode()
        done += len(block)
    text = ""
    with suppress(UnicodeError):
        text = decoder.decode(b"", final=True)
    yield newlines.decode(text, final=True).encode()
