"""Parquet files, which need the extra `parquet`."""

import itertools
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError

CELLS = 1_000_000  # that are held in memory at a time


def import_parquet() -> ModuleType:
    if not find_spec("pyarrow"):
        raise InputError('Parquet needs an extra; in the checkout, run: pip install -e ".[parquet]"')
    return import_module("pyarrow.parquet")


def parquet_rows(path: Path, rows: Iterator[Sequence[Any]]) -> None:
    """Stream rows, header first, to a file. The first rows give each column its type; one that they leave empty is text."""
    parquet = import_parquet()
    import pyarrow as pa

    header = list(next(rows))
    blocks = iter(lambda: list(itertools.islice(rows, CELLS // len(header) + 1)), [])
    tables = (pa.table([pa.array(cells) for cells in zip(*block, strict=True)], header) for block in blocks)
    first = next(tables)
    schema = pa.schema(field.with_type(pa.string()) if field.type == pa.null() else field for field in first.schema)
    with parquet.ParquetWriter(path, schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(schema))
