"""A corpus that has a JSON record on each line, of which one field is the text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from project.core.errors import InputError, listed
from project.data.readers.decoding import COMPRESSED

SUFFIXES = {".jsonl", ".ndjson", ".jsonlines"}
AS_IT_IS = "--data.field null trains on the file as it is"


def suffix_of(file: Path) -> str:
    return (file.with_suffix("") if file.suffix.lower() in COMPRESSED else file).suffix.lower()


def with_records(files: Sequence[Path]) -> list[Path]:
    """Corpora are also published as `.json`. Beside files of other kinds, as in source code, that is a text itself."""
    if all(suffix_of(file) in {*SUFFIXES, ".json"} for file in files):
        return list(files)
    return [file for file in files if suffix_of(file) in SUFFIXES]


def lines_of(blocks: Iterable[bytes]) -> Iterator[bytes]:
    begun: list[bytes] = []
    for block in blocks:
        *whole, rest = block.split(b"\n")
        for line in whole:
            yield b"".join([*begun, line])
            begun = []
        begun.append(rest)
    yield b"".join(begun)


def texts_of(blocks: Iterable[bytes], file: Path, field: str) -> Iterator[bytes]:
    """Each record's text as UTF-8, with an empty line after it."""
    for number, line in enumerate(lines_of(blocks), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError):
            record = None
        where = f"line {number} of {file}"
        if not isinstance(record, dict):
            raise InputError(f'{where} is no JSON record; write one on each line, as {{"{field}": "..."}}\n{AS_IT_IS}')
        if not isinstance(record.get(field, False), str | None):
            raise InputError(
                f"{where} has no text under `{field}`; its fields are: {listed(list(record))}\n"
                f"name the one with the text as --data.field; {AS_IT_IS}"
            )
        if record[field]:
            yield record[field].replace("\r\n", "\n").rstrip("\n").encode(errors="replace") + b"\n\n"
