"""The cells of one column as words, numbers, booleans or dates. Each distinct value is looked at once."""

import re
import unicodedata

import numpy as np
import pandas as pd

from project.core.errors import InputError

MISSING = ["", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#DIV/0!", "#VALUE!", "#REF!"]
NO_VALUE = {"none", "-"}  # missing among numbers and dates, but possibly the name of a category
BOOLEANS = dict.fromkeys(["true", "yes", "1"], 1.0) | dict.fromkeys(["false", "no", "0"], 0.0)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
CURRENCY = re.compile(r"\s?[$€£¥₹]\s?")
WHOLE = re.compile(r"^(-?\d+)[.,](00?|0000+)$")  # but 1,000 may be a thousand
DAY_AND_MONTH = re.compile(r"(\d\d?)(?:[-/]|\.(?=\d\d?\.\d{4}))(\d\d?)[-/.](\d{4}|\d\d)( .*)?")
DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?([ t].*)?|{DAY_AND_MONTH.pattern}"
    r"|(\d\d?[ -](?=[a-z]+[ -]\d))?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -](\d\d?, )?\d{2,4}( .*)?"
)


def tidy(value: object) -> str:
    """Text in one Unicode form, with single spaces, and a whole number without decimals."""
    return WHOLE.sub(r"\1", " ".join(unicodedata.normalize("NFKC", str(value)).split()))


def folded(value: object) -> str:
    """What two spellings of one name have in common. A single letter is a code, whose case matters."""
    text = tidy(value)
    return text.casefold() if len(text) > 1 else text


def word(text: str) -> str:
    """The name of a class, category or group. Neither leading zeros nor a full stop at its end count."""
    text = text.removesuffix(".") or text
    return folded(text.lstrip("0") or "0" if text.isdigit() else text)


def distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """For each cell, its place in the list of the column's distinct texts. A missing cell's text is empty."""
    codes, values = pd.factorize(column.astype("string") if column.dtype == object else column)
    texts = ["" if text in MISSING else text for text in map(tidy, values.tolist())]
    return np.where(codes < 0, len(texts), codes), [*texts, ""]


def as_words(column: pd.Series) -> np.ndarray:
    codes, texts = distinct(column)
    return np.array([word(text) for text in texts], dtype=object)[codes]


def refuse(column: pd.Series, wrong: np.ndarray, fault: str) -> None:
    """Name the first cell that is `wrong`, if there is one."""
    if wrong.any():
        row = wrong.argmax()
        place = f"row {column.index[row]} of {column.attrs.get('path', 'the table')}"
        raise InputError(f"{place} has {str(column.iloc[row])[:60]!r} in column {column.name}, {fault}")


def plain_amount(text: str) -> str:
    return CURRENCY.sub("", text.replace("\N{MINUS SIGN}", "-").lower())


def number(text: str, decimal: str | None) -> float:
    """NaN if the text is none. Thousands may be set apart, where the decimal mark is known."""
    text = plain_amount(text)
    if text.endswith("%"):
        return number(text[:-1].rstrip() + "e-2", decimal)
    if decimal:
        thousands = "[ ',]" if decimal == "." else "[ '.]"
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{decimal}]\d+)?", text):
            text = re.sub(thousands, "", text)
        if decimal == "," and "." in text:
            return np.nan
        text = text.replace(decimal, ".")
    return float(text) if NUMBER.fullmatch(text) else np.nan


def present(texts: list[str]) -> np.ndarray:
    return np.array([bool(text) and text.lower() not in NO_VALUE for text in texts])


def as_numbers(column: pd.Series, advice: str = "fix the cell, or empty it") -> np.ndarray:
    """Float64, with NaN for what is missing."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, texts = distinct(column)
        numbers = np.array([number(text, column.attrs.get("decimal")) for text in texts])
        refuse(column, (np.isnan(numbers) & present(texts))[codes], f"which is not a plain number\n{advice}")
        values = numbers[codes]
    refuse(column, np.isinf(values), "which is not finite; fix the cell, or empty it")
    return values


def as_booleans(column: pd.Series) -> np.ndarray:
    codes, texts = distinct(column)
    values = np.array([BOOLEANS.get(text.lower(), np.nan) for text in texts])
    refuse(column, (np.isnan(values) & present(texts))[codes], "which is neither true nor false; fix the cell")
    return values[codes]


def day_comes_first(column: pd.Series) -> bool | None:
    """The order in dates such as 01/02/2024, or None if the column has none of that form."""
    codes, texts = distinct(column)
    dates = [DAY_AND_MONTH.fullmatch(text) for text in texts]
    if not any(dates):
        return None
    if any(date and (int(date[1]) > 12 or date[0][len(date[1])] == ".") for date in dates):
        return True
    if not any(date and int(date[2]) > 12 for date in dates):
        doubt = "where either the day or the month may come first\nwrite the dates as 2024-01-31"
        refuse(column, np.array([bool(date) for date in dates])[codes], doubt)
    return False


def as_dates(column: pd.Series, day_first: bool | None) -> pd.DatetimeIndex:
    """In UTC, which is also the zone of a time that names none."""
    day_first = day_comes_first(column) if day_first is None else day_first

    def unmistakable(text: str) -> str | None:
        date = DAY_AND_MONTH.fullmatch(text)
        if date:
            day, month = (date[1], date[2]) if day_first else (date[2], date[1])
            return f"{month}/{day}/{date[3]}{date[4] or ''}" if int(month) <= 12 else None
        return text if DATE.fullmatch(text.lower()) else None

    codes, texts = distinct(column)
    dates = pd.to_datetime([unmistakable(text) for text in texts], format="mixed", utc=True, errors="coerce")
    refuse(
        column, (dates.isna() & present(texts))[codes], "which is not a date like the others\nwrite it as 2024-01-31"
    )
    return dates[codes]
