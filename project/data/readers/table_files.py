"""Reading a table, as a program or a spreadsheet saved it, into a DataFrame. The cells of a text file stay text.

A frame's index is each row's number as a spreadsheet shows it, and its `attrs` hold its `path` and its `separator`.
"""

import csv
import itertools
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.io.common import get_handle

from project.core.data.limits import fits_memory
from project.core.errors import InputError, suggestion
from project.core.inference.parquet import import_parquet
from project.data.readers.cells import folded

HEAD = 200  # lines from which the separator and the header are told
CHUNK = 2_000_000  # cells that are parsed at a time
BEYOND = " "  # stands for the cell after the last named one, which a separator at the end of a line leaves empty
SEPARATORS = "\t;|,"  # a tie goes to the first, as commas are common inside cells
UNCUT = "\x1f"  # the separator of a file of one column, whose lines are never cut
SWALLOWED = 10  # lines within one pair of quotes that cannot all look like rows by chance


def key_of(name: str) -> str:
    """Letter case and spaces around a column's name do not matter."""
    return folded(name).lower()


def find_columns(frame: pd.DataFrame, names: Sequence[str], where: object = None) -> list[str]:
    """The frame's own spelling of each name."""
    own = {key_of(column): column for column in frame.columns}
    for name in names:
        if key_of(name) not in own:
            nearest = suggestion(name, frame.columns, cutoff=0.6) or suggestion(key_of(name), own, cutoff=0.6)
            listed = ", ".join(frame.columns[:20]) + ", ..." * (len(own) > 20)
            raise InputError(f"{where or frame.attrs['path']} has no column {name}{nearest}\nits columns are: {listed}")
    return [name if name in frame.columns else own[key_of(name)] for name in names]


def column_of(frame: pd.DataFrame, name: str, where: object = None) -> pd.Series:
    return frame[find_columns(frame, [name], where)[0]]


def read_table(path: Path, name: str | None = None, encoding: str | None = None) -> pd.DataFrame:
    chunks: list[pd.DataFrame] = []
    for chunk in read_chunks(path, name, encoding):
        if not chunks:
            size = 2 * chunk.memory_usage(deep=True).sum() / len(chunk)  # of a row, as text and then as inputs
        chunks.append(chunk)
        rows, fix = chunk.index[-1], "train on fewer rows or columns, or on a larger machine"
        fits_memory(int(size * rows), f"the first {rows:,} rows of {path} alone", fix)
    return pd.concat(chunks)


def read_chunks(
    source: Path | pd.DataFrame, name: str | None = None, encoding: str | None = None, alone: bool = False
) -> Iterator[pd.DataFrame]:
    """The rows of a CSV or TSV file (perhaps compressed), a Parquet file or a frame, some at a time.

    Args:
        name: A column that the table must have. It helps to find the header.
        encoding: By default UTF-8.
        alone: That column may be the only one.
    """
    if isinstance(source, pd.DataFrame):
        chunks = numbered([source], "the frame")
    elif source.suffix.lower() in (".parquet", ".pq"):
        chunks = numbered(parquet_chunks(source), str(source))
    else:
        chunks = text_chunks(source, name and key_of(name), encoding or "utf-8", alone)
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
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].astype(object)
        frame.attrs = {"path": path}
        first += len(frame)
        yield frame


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Name the file when a library fails on it; each has exceptions of its own."""
    try:
        yield
    except (InputError, MemoryError):
        raise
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
    with parsing(path), import_parquet().ParquetFile(path) as file:
        for batch in file.iter_batches(rows_at_a_time(len(file.schema_arrow))):
            yield batch.to_pandas(integer_object_nulls=True)  # as floats, long ids would be rounded


def rows_at_a_time(columns: int) -> int:
    return CHUNK // min(columns, 1000) + 1  # each chunk has a cost for each column


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    with get_handle(path, "r", encoding=encoding, compression="infer") as opened:
        yield opened.handle.readline().removeprefix("\ufeff")
        yield from opened.handle


def rows_of(lines: Iterable[str], separator: str, **dialect: Any) -> Any:
    csv.field_size_limit(2**31 - 1)  # a cell may be a whole document
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)


def separator_of(head: list[str], name: str | None, alone: bool) -> tuple[str, int]:
    """And the number of columns. Only a separator that cuts the header counts, whatever the cells hold."""

    def is_header(line: str, separator: str) -> bool:
        return separator in line and name in {*map(key_of, line.replace('"', "").split(separator))}

    def commonest_width(separator: str) -> tuple[int, int]:
        widths = Counter(
            map(len, rows_of(head, separator, quoting=csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL))
        )
        return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 1))

    cutting = [separator for separator in SEPARATORS if any(is_header(line, separator) for line in head[:20])]
    separator = max(cutting or SEPARATORS, key=lambda separator: commonest_width(separator)[0])
    rows, width = commonest_width(separator)
    # Where the name has a line to itself, it may still be a title above a table, whose lines all have separators.
    alone = alone and any(key_of(line.replace('"', "")) == name for line in head[:20])
    alone = alone and (not cutting or rows <= len(head) / 2)
    return (UNCUT, 1) if alone or not rows else (separator, width)


def stray_quote(lines: Iterable[str], separator: str, width: int, tsv: bool) -> int | None:
    """The first line on which a quote is part of the text, so that it would swallow the rows after it."""
    reader, done = rows_of(lines, separator, strict=True), 0
    while True:
        try:
            row = next(reader)
        except StopIteration:
            return None
        except csv.Error:
            row = None
        spanned = reader.line_num - done
        if row is None and (tsv or spanned > 1 or width == 1):
            return done + 1
        if row and spanned >= (2 if tsv and width > 1 else SWALLOWED) and (tsv or width > 1):
            within = filter(None, separator.join(row).splitlines())
            if all(line.count(separator) == width - 1 for line in within):
                return done + 1
        done = reader.line_num


def header_row(head: list[list[str]], name: str | None, path: Path) -> int:
    """The first row that fills most of the columns in use, and has `name` if any does. Above it are titles."""
    filled = Counter(column for row in head for column, cell in enumerate(row) if cell)
    used = [column for column, rows in filled.items() if rows > 1] or filled  # one stray cell makes no column
    full = [number for number, row in enumerate(head) if sum(map(bool, row)) > len(used) / 2]
    if not full:
        raise InputError(f"{path} has no row of column names; give a table that begins with one")
    return next((number for number in full[:20] if name in {*map(key_of, head[number])}), full[0])


def layout_of(path: Path, name: str | None, encoding: str, alone: bool) -> dict[str, Any]:
    """Arguments of `read_csv`."""
    head = list(itertools.islice(lines_of(path, encoding), HEAD))
    separator, width = separator_of(head, name, alone)
    tsv, quoting = separator == "\t" or (width == 1 and ".tsv" in map(str.lower, path.suffixes)), csv.QUOTE_MINIMAL
    quoted = any('"' in line for line in lines_of(path, encoding))
    if quoted and (line := stray_quote(lines_of(path, encoding), separator, width, tsv)):
        if not tsv and width > 1:
            raise InputError(
                f"line {line} of {path} opens a quote that swallows the rows after it\n"
                'close it, or write a quote within a cell twice, as in "a 5"" nail"'
            )
        quoting = csv.QUOTE_NONE  # spreadsheets quote the cells of a TSV, and most other programs do not
    rows = [[cell.strip() for cell in row] for row in rows_of(head, separator, quoting=quoting)]
    top = header_row(rows, name, path)
    layout = {
        "sep": separator,
        "quoting": quoting,
        "skiprows": top + 1,
        "names": [*column_names(rows[top], path), BEYOND],
    }
    if width == 1:  # an empty line is an empty cell, except at the end
        every = rows_of(lines_of(path, encoding), separator, quoting=quoting)
        layout["nrows"] = max(number for number, row in enumerate(every) if row) - top
    return layout


def text_chunks(path: Path, name: str | None, encoding: str, alone: bool) -> Iterator[pd.DataFrame]:
    as_written: dict[str, Any] = {"dtype": "string", "na_filter": False, "index_col": False, "skip_blank_lines": False}
    with parsing(path):
        layout = layout_of(path, name, encoding, alone)
        width, header = len(layout["names"]) - 1, layout["skiprows"]
        options = as_written | layout | {"chunksize": rows_at_a_time(width), "low_memory": False}
        with pd.read_csv(path, encoding=encoding, skipinitialspace=True, **options) as reader:
            while True:
                with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):  # of lost cells
                    chunk = next(reader, None)
                if chunk is None:
                    return
                chunk.index += header + 1
                too_long = chunk.index[chunk.pop(BEYOND) != ""]
                if len(too_long):
                    raise InputError(
                        f"row {too_long[0]} of {path} has more cells than the {width} names in row {header}\n"
                        "give a name for every column, and put quotes around a cell that holds the separator"
                    )
                if width > 1 and (chunk.iloc[:, 0] == "").any():
                    chunk = chunk[(chunk != "").any(axis=1)]
                chunk.attrs = {"path": str(path), "separator": layout["sep"]}
                yield chunk
