"""The cells of one column as names, numbers, booleans or dates. How a cell is read never depends on its neighbours."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from project.core.errors import InputError

BOOLEANS = dict.fromkeys(["true", "yes", "1"], 1.0) | dict.fromkeys(["false", "no", "0"], 0.0)
NUMBER = {mark: rf"[-+]?([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][-+]?[0-9]+)?" for mark in ".,"}
OTHER_MARK = {".": ",", ",": "."}
BARE = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
THOUSANDS = {mark: re.compile(f"[ '{other}]") for mark, other in OTHER_MARK.items()}
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}({THOUSANDS[mark].pattern}\d{{3}})+([{mark}]\d+)?") for mark in ".,"}
CURRENCY = re.compile(r"\s?[$€£¥₹]\s?")
ACCOUNTING = re.compile(r"^(?:\((.+)\)|(.+)-)$")  # two ways to write a negative number
WHOLE = re.compile(r"^(-?\d+)[.,](00?|0000+)$")  # but 1,000 may be a thousand
PADDED = re.compile(r"(-?)0*(\d+)(?:(?:\.|,(?!\d{3}$))(\d*?)0*)?")  # a sign and digits, without zeros at the ends
DAY_AND_MONTH = re.compile(r"(\d\d?)(?:[-/]|\.(?=\d\d?\.\d{4}))(\d\d?)[-/.](\d{4}|\d\d)( .*)?")
DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?([ t].*)?|(19|20)\d\d-(0\d|1[012])|{DAY_AND_MONTH.pattern}"
    r"|(\d\d?[ -](?=[a-z]+[ -]\d))?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -](\d\d?, )?\d{2,4}( .*)?"
)


def refuse(column: pd.Series, wrong: np.ndarray, fault: str) -> None:
    """Name the first cell that is `wrong`, if there is one."""
    if wrong.any():
        row = wrong.argmax()
        place = f"row {column.index[row]} of {column.attrs.get('path', 'the table')}"
        raise InputError(f"{place} has {str(column.iloc[row])[:60]!r} in column {column.name}, {fault}")


def distinct(column: pd.Series, missing: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """For each cell, its place in the list of the column's distinct texts. A missing cell's text is empty."""
    codes, values = pd.factorize(column.astype("string") if column.dtype == object else column)
    gaps = {*missing, *(f"{word}.0" for word in missing)}  # a frame may hold -999 as a float
    texts = ["" if text in gaps else text for text in map(str.strip, values.astype("string").tolist())]
    return np.where(codes < 0, len(texts), codes), [*texts, ""]


def sample_of(column: pd.Series, missing: Sequence[str]) -> list[str]:
    """Some hundred filled cells from all over the column."""
    filled = np.flatnonzero(column.notna() & ~column.isin(["", *missing]))
    codes, texts = distinct(column.iloc[filled[:: len(filled) // 300 + 1]], missing)
    return [tidy(texts[code]) for code in codes if texts[code]]


def read_each(column: pd.Series, missing: Sequence[str], read: Callable[[str], float], fault: str) -> np.ndarray:
    """`read` gives NaN for a text that is to be refused."""
    codes, texts = distinct(column, missing)
    values = np.array([read(text) if text else np.nan for text in texts])
    refuse(column, (np.isnan(values) & [bool(text) for text in texts])[codes], fault)
    return values[codes]


# Names


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def folded(text: str) -> str:
    """A single letter is a code, whose case always matters."""
    text = tidy(text)
    return text.casefold() if len(text) > 1 else text


def plain(text: str) -> str:
    """What the spellings of one name have in common: `Yes` and `yes.`, or `2` and `2.0`."""
    return WHOLE.sub(r"\1", folded(text.removesuffix(".") or text))


def unpadded(text: str) -> str:
    """What is left of `0250` or `7.50` once a program has taken it for a number."""
    code = PADDED.fullmatch(plain(text))
    return f"{code[1]}{code[2]}.{code[3] or ''}".removesuffix(".") if code else plain(text)


def count_names(codes: np.ndarray, texts: Sequence[str]) -> list[tuple[str, int]]:
    """Each name in its most common spelling, with its cells; the most common first."""
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        counts[text] += count
    spellings = defaultdict(list)
    for text, _ in (+counts).most_common():
        spellings[plain(text)].append(text)
    dotted = any(re.fullmatch(r"\w+\.\d+", key) for key in spellings)  # then 250.0 and 250.00 are two codes
    names = []
    for key, group in sorted(spellings.items()):
        short = len(key) == 2 and key.isalpha() and key not in ("no", "ok")  # and so are Aa and AA
        for same in [[text] for text in group] if short or (dotted and key.isdigit()) else [group]:
            names.append((same[0], sum(counts[text] for text in same)))
    return sorted(names, key=lambda name: -name[1])


def places(texts: Sequence[str], names: Sequence[str], by_value: bool = False) -> np.ndarray:
    """Each text's place among `names`, or -1. Another spelling counts if it can mean only one of them.

    A code may have lost its zeros on the way, so `250` finds `0250`. The reverse holds only `by_value`.
    """
    found = np.full(len(texts), -1)
    for of_name, of_text in ((str, str), (plain, plain), (unpadded, unpadded if by_value else plain)):
        known: dict[str, int] = {}
        for place, key in enumerate(map(of_name, names)):
            known[key] = -1 if key in known else place
        for index in np.flatnonzero(found < 0).tolist():
            found[index] = known.get(of_text(texts[index]), -1)
    return found


# Numbers


def number(text: str, decimal: str) -> float:
    """NaN if the text is none with this decimal mark. It may have thousands marks, and a currency or percent sign."""
    if BARE[decimal].fullmatch(text):
        return float(text.replace(",", "."))
    text = CURRENCY.sub("", tidy(text).replace("\N{MINUS SIGN}", "-"))
    text = ACCOUNTING.sub(r"-\1\2", text)
    exponent = "e-2" if text.endswith("%") else ""
    text = text.removesuffix("%").rstrip()
    text = (THOUSANDS[decimal].sub("", text) if GROUPED[decimal].fullmatch(text) else text) + exponent
    return float(text.replace(",", ".")) if BARE[decimal].fullmatch(text) else np.nan


def is_number(text: str) -> bool:
    return any(not math.isnan(number(text, mark)) for mark in ".,")


def numbers(column: pd.Series, decimal: str) -> np.ndarray:
    """`number` of each cell, but fast."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, copy=True, na_value=np.nan)
    if column.dtype == object:  # may hold numbers that were never text
        column = column.map(lambda cell: cell if isinstance(cell, str) else str(cell).replace(".", decimal), "ignore")
    column = column.astype("string")
    bare = column.str.fullmatch(NUMBER[decimal]).to_numpy(bool, na_value=False)
    digits = column[bare].str.replace(",", ".") if decimal == "," else column[bare]
    values = np.empty(len(column))
    values[bare] = digits.astype("Float64")
    codes, texts = distinct(column[~bare], [])
    values[~bare] = np.array([number(text, decimal) for text in texts])[codes]
    return values


def mark_shown(column: pd.Series) -> str | None:
    """The decimal mark of a column of written numbers, if they show it: `2,5` does, and `2,500` does not."""
    if column.dtype.kind in "biuf":
        return None
    sample = column.iloc[:: len(column) // 100 + 1].tolist()
    marked = [cell for cell in sample if isinstance(cell, str) and ("." in cell or "," in cell)]
    point, comma = (sum(not math.isnan(number(text, mark)) for text in marked) for mark in ".,")
    return None if point == comma or max(point, comma) <= len(marked) / 2 else "." if point > comma else ","


def refuse_doubtful(column: pd.Series, cells: np.ndarray | bool = True, reason: str = "") -> None:
    """Refuse any of `cells` whose value depends on the decimal mark."""
    doubtful = (abs(numbers(column, ".") - numbers(column, ",")) > 0) & (column.dtype != object or is_text(column))
    fix = "give the decimal mark of this file, as --data.decimal . or --data.decimal ,"
    refuse(column, doubtful & cells, f"which may be a fraction or a number of thousands{reason}\n{fix}")


def is_text(column: pd.Series) -> np.ndarray:
    return np.array([isinstance(cell, str) for cell in column.tolist()], bool)


def as_numbers(column: pd.Series, missing: Sequence[str], decimal: str, doubt: bool, advice: str) -> np.ndarray:
    """Float64, with NaN for what is missing.

    A cell that is a number only with the other decimal mark is read with that. In a file that has such cells, in
    this column or (`doubt`) in another, `2.500` is refused, as it would be wrong by a factor of a thousand.
    """
    values, other = numbers(column, decimal), OTHER_MARK[decimal]
    rest, fault = np.isnan(values), f"which is not a plain number\n{advice}"
    values[rest] = read_each(column[rest], missing, lambda text: number(text, other), fault)
    if doubt or not np.isnan(values[rest]).all():
        refuse_doubtful(column, reason=f", as the decimal mark should be {decimal!r} but other cells have {other!r}")
    refuse(column, np.isinf(values), "which is not finite; fix the cell, or empty it")
    values[np.isin(values, [number(word, ".") for word in missing])] = np.nan
    return values


def as_booleans(column: pd.Series, missing: Sequence[str]) -> np.ndarray:
    fault = "which is neither true nor false; fix the cell"
    return read_each(column, missing, lambda text: BOOLEANS.get(plain(text), np.nan), fault)


# Dates


def order_shown(text: str) -> bool | None:
    """Whether the day comes first, if the date shows it: 13/02/2024 and 01.02.2024 do, and 01/02/2024 does not."""
    date = DAY_AND_MONTH.fullmatch(text)
    if date and (int(date[1]) > 12 or text[len(date[1])] == "."):
        return True
    return False if date and int(date[2]) > 12 else None


def day_comes_first(column: pd.Series) -> bool | None:
    shown = {order_shown(tidy(text)) for text in distinct(column, [])[1]} - {None}
    return any(shown) if shown else None


def as_dates(column: pd.Series, missing: Sequence[str], day_first: bool | None) -> pd.DatetimeIndex:
    """In UTC, which is also the zone of a time that names none."""

    def unmistakable(text: str) -> str | None:
        date = DAY_AND_MONTH.fullmatch(text)
        if not date:
            return text if DATE.fullmatch(text.lower()) else None
        first = order_shown(text) if day_first is None else day_first
        day, month = (int(date[1]), int(date[2])) if first else (int(date[2]), int(date[1]))
        known = month <= 12 and (first is not None or day == month)
        return f"{month}/{day}/{date[3]}{date[4] or ''}" if known else None

    codes, texts = distinct(column, missing)
    dates = pd.to_datetime([unmistakable(tidy(text)) for text in texts], format="mixed", utc=True, errors="coerce")
    wrong = (dates.isna() & [bool(text) for text in texts])[codes]
    if wrong.any() and DAY_AND_MONTH.fullmatch(texts[codes[wrong.argmax()]]):
        fault = "where either the day or the month may come first" if day_first is None else "unlike the other dates"
        refuse(column, wrong, f"{fault}\nwrite the dates as 2024-01-31, or give --data.day_first true or false")
    refuse(column, wrong, "which is not a date like the others\nwrite it as 2024-01-31")
    return dates[codes]
