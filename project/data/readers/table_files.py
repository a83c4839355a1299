"""Reading a table, as a program or a spreadsheet saved it, into a DataFrame.

A frame's index is each row's number as a spreadsheet shows it, and its `attrs` hold its `path` and its `decimal` mark.
"""

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.io.common import get_handle

from project.core.errors import InputError, suggestion
from project.data.readers.cells import MISSING, folded, plain_amount

HEAD = 1000  # rows from which the separator, the header and the decimal mark are told
CHUNK = 2_000_000  # cells that are parsed at a time
BEYOND = " "  # stands for the cell after the last named one, which a separator at the end of a line leaves empty
SEPARATORS = "\t;|,"  # a tie goes to the first, as commas are common inside cells
MARKED = re.compile(r"[-+]?[\d.,'\s]*([.,])\d+([eE][-+]?\d+)?")  # a number, and the last mark in it
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a little above one, or above a thousand


def find_column(frame: pd.DataFrame, name: str, where: object = None) -> str:
    """The frame's own spelling of a column's name. Letter case and spaces around it do not matter."""
    names, wanted = {folded(column).lower(): column for column in frame.columns}, folded(name).lower()
    if name in frame.columns:
        return name
    if wanted not in names:
        nearest = suggestion(name, frame.columns, cutoff=0.6) or suggestion(wanted, names, cutoff=0.6)
        listed = ", ".join(frame.columns[:20]) + ", ..." * (len(names) > 20)
        raise InputError(f"{where or frame.attrs['path']} has no column {name}{nearest}\nits columns are: {listed}")
    return names[wanted]


def read_table(path: Path, text: Sequence[str] = (), **options: Any) -> pd.DataFrame:
    """The whole table. The arguments are those of `read_chunks`."""
    chunks = list(read_chunks(path, text, **options))
    # A column that is numbers in one chunk and text in another is text, with any leading zeros.
    mixed = [name for name in chunks[0] if len({chunk[name].dtype.kind in "iuf" for chunk in chunks}) > 1]
    if mixed:
        options["decimal"] = chunks[0].attrs["decimal"]
        chunks.clear()
        chunks = list(read_chunks(path, [*text, *mixed], **options))
    return pd.concat(chunks)


def read_chunks(
    source: Path | pd.DataFrame, text: Sequence[str] = (), encoding: str | None = None, decimal: str | None = None
) -> Iterator[pd.DataFrame]:
    """The rows of a CSV or TSV file (perhaps compressed), a Parquet file or a frame, some at a time.

    Args:
        text: Columns whose cells stay as they are written, such as `007` and `NA`.
        encoding: By default UTF-8.
        decimal: The decimal mark. By default, the first rows tell.
    """
    if isinstance(source, pd.DataFrame):
        chunks = numbered([source], "the frame")
    elif source.suffix.lower() in (".parquet", ".pq"):
        chunks = numbered(parquet_chunks(source), str(source))
    else:
        chunks = text_chunks(source, text, encoding or "utf-8-sig", decimal)
    filled = (chunk for chunk in chunks if len(chunk))
    first = next(filled, None)
    if first is None:
        raise InputError(f"{source if isinstance(source, Path) else 'the frame'} has no rows; give a table with some")
    return itertools.chain([first], filled)


def column_names(header: Iterable[Any], path: object) -> list[str]:
    names = [str(cell).strip() or f"column {number}" for number, cell in enumerate(header, 1)]
    counts = Counter(map(folded, names))
    twice = [name for name in names if counts[folded(name)] > 1]
    if twice:
        raise InputError(f"{path} has two columns named {twice[0]}; its first row must give each a name of its own")
    return names


def numbered(frames: Iterable[pd.DataFrame], path: str) -> Iterator[pd.DataFrame]:
    first = 1
    for frame in frames:
        if all(name and name not in frame.columns for name in frame.index.names):  # such as the ids
            frame = frame.reset_index()
        frame = frame.set_axis(column_names(frame.columns, path), axis=1).set_axis(range(first, first + len(frame)))
        frame.attrs = {"path": path, "decimal": None}
        first += len(frame)
        yield frame


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Name the file when a library fails on it; each has exceptions of its own."""
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):  # of cells that would be lost
            yield
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in the expected encoding ({str(error)[:100]})\n"
            "save it as CSV in UTF-8, or give its encoding, such as --data.encoding cp1252 or utf-16"
        ) from error
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"cannot read {path} as a table ({reason})\ngive Parquet, or CSV or TSV with a name for every column"
        ) from error


def parquet_chunks(path: Path) -> Iterator[pd.DataFrame]:
    if not find_spec("pyarrow"):
        raise InputError('Parquet needs an extra; in the checkout, run: pip install -e ".[parquet]"')
    from pyarrow.parquet import ParquetFile

    with parsing(path):
        file = ParquetFile(path)
        batches = file.iter_batches(CHUNK // len(file.schema_arrow) + 1)
    with file:
        while True:
            with parsing(path):
                batch = next(batches, None)
                if batch is None:
                    return
            yield batch.to_pandas()


@contextmanager
def lines_of(path: Path, encoding: str) -> Iterator[Iterable[str]]:
    with parsing(path), get_handle(path, "r", encoding=encoding, compression="infer") as opened:
        yield opened.handle


def dialect_of(path: Path, encoding: str) -> tuple[dict[str, Any], list[list[str]]]:
    """The separator and quoting, as arguments that `csv` and pandas both take, and the first rows."""
    csv.field_size_limit(2**31 - 1)  # a cell may be a whole document
    with lines_of(path, encoding) as file:
        lines = list(itertools.islice(file, HEAD))

    def rows_of_one_width(separator: str) -> int:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    separator = max(SEPARATORS, key=rows_of_one_width)
    if not rows_of_one_width(separator):
        separator = ","
    if ".tsv" in path.name.lower() and not any(separator in line for line in lines[:1]):
        separator = "\t"  # one column, whose text has commas
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    if separator == "\t":  # spreadsheets quote cells; most other programs do not, and a quote is then part of the text
        with lines_of(path, encoding) as file:
            try:
                sum(1 for _ in csv.reader(file, strict=True, **dialect))
            except csv.Error:
                dialect["quoting"] = csv.QUOTE_NONE
    return dialect, [[cell.strip() for cell in row] for row in csv.reader(lines, **dialect)]


def header_row(head: list[list[str]], path: Path) -> int:
    """The first row that fills most of the columns in use. Above it are titles."""
    filled = Counter(column for row in head for column, cell in enumerate(row) if cell)
    used = [column for column, rows in filled.items() if rows > 1] or filled  # one stray cell makes no column
    for number, row in enumerate(head):
        if sum(map(bool, row)) > len(used) / 2:
            return number
    raise InputError(f"{path} has no row of column names; give a table that begins with one")


def decimal_mark(cells: Iterable[str], separator: str, path: Path) -> str | None:
    """The mark that most numbers show to be decimal, or None if they have none."""
    marks: Counter[str] = Counter()
    doubtful = None
    for number in filter(None, (MARKED.fullmatch(plain_amount(cell).rstrip("% ")) for cell in cells)):
        cell, mark = number[0], number[1]
        if GROUPED.fullmatch(cell) and (mark == "," or separator == ";"):
            doubtful = cell
        elif cell.count(mark) == 1:
            marks[mark] += 1
    if doubtful and not marks:
        raise InputError(
            f"in {path}, {doubtful} may be a fraction or a number of thousands; "
            "give the decimal mark, as --data.decimal . or --data.decimal ,"
        )
    return marks.most_common(1)[0][0] if marks else None


def text_chunks(path: Path, text: Sequence[str], encoding: str, decimal: str | None) -> Iterator[pd.DataFrame]:
    dialect, head = dialect_of(path, encoding)
    top = header_row(head, path)
    names = column_names(head[top], path)
    verbatim = {name for name in names if folded(name).lower() in {folded(other).lower() for other in text}}
    cells = (cell for row in head[top + 1 :] for name, cell in zip(names, row, strict=False) if name not in verbatim)
    decimal = decimal or decimal_mark(cells, dialect["delimiter"], path)
    with parsing(path):
        reader = pd.read_csv(
            path,
            **dialect,
            encoding=encoding,
            decimal=decimal or ".",
            skiprows=top + 1,
            names=[*names, BEYOND],
            index_col=False,
            dtype=dict.fromkeys(verbatim, str),
            keep_default_na=False,
            na_values={name: [""] if name in verbatim else MISSING for name in [*names, BEYOND]},
            skip_blank_lines=False,  # they count in the rows' numbers
            chunksize=CHUNK // len(names) + 1,
            low_memory=False,
        )
    with reader:
        while True:
            with parsing(path):
                chunk = next(reader, None)
                if chunk is None:
                    return
            chunk.index += top + 2
            row = chunk.pop(BEYOND).first_valid_index()
            if row is not None:
                raise InputError(
                    f"row {row} of {path} has more cells than the {len(names)} names in row {top + 1}\n"
                    "give a name for every column, and put quotes around a cell that holds the separator"
                )
            chunk = chunk.dropna(how="all")
            chunk.attrs = {"path": str(path), "decimal": decimal}
            yield chunk
