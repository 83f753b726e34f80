"""Text to dates, as days since 1970. A time is a fraction of a day, in UTC where an offset is given.

Day and month are told apart by the whole column, never cell by cell. If both orders fit, or the year has
two digits, the user must give the format.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables.column import AmbiguousError, Column, flags, matches
from colonnade.experiments.tables.files import option

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
TIME = r"(?:[T ,]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)? ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
WORDED = rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:{DAY}[ /-]?{MONTH}|{MONTH}[ /-]{DAY}),?[ /-]?"
YEAR_LAST = r"(\d\d?)[/.-](\d\d?)[/.-](\d{4})"
SHORT_YEAR = rf"(?:\d\d?[/.-]\d\d?[/.-]|{WORDED})\d\d{TIME}"
TRIPLE = r"\d\d?[/.-]\d\d?[/.-]\d\d"
_D, _M = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
SHORT_DATE = rf"(?:{_D}[/.-]{_M}|{_M}[/.-]{_D})[/.-]\d\d|\d\d[/.-]{_M}[/.-]{_D}"
ZONED = r".*:\d\d(?:\.\d+)?(?: ?[AP]M)? ?[+-]\d\d(?::?\d\d)?"
# Loose about what follows, so that a time which cannot be read is an error rather than a category.
DATE_LIKE = rf"(?:\d{{4}}[/.-]\d\d?[/.-]\d\d?|{YEAR_LAST}|{WORDED}\d{{4}})(?:[T ,]+\d.*)?|{SHORT_YEAR}"


def read_dates(column: Column, trained: bool) -> np.ndarray | None:
    """The column in days, or None if it does not hold dates and need not."""
    form = column.options.date_format
    if not trained and form is None and (column.typed or not _worth_trying(column)):
        return None
    coded = column.values.dictionary_encode()
    cells = coded.dictionary
    index = coded.indices.fill_null(-1).to_numpy()

    def rows(distinct: np.ndarray) -> np.ndarray:
        return np.append(distinct, False)[index]

    days = _by_format(column, cells, form) if form else np.full(len(cells), np.nan)
    like = ~np.isnan(days) | matches(cells, DATE_LIKE)
    # Many cells such as 18.00.00 or 20-45-77 show that the others of their shape are no dates either.
    other = np.isnan(days) & matches(cells, TRIPLE) & ~matches(cells, f"{SHORT_DATE}|[0/.-]+")
    if 10 * rows(other).sum() > rows(like).sum():
        like &= ~(np.isnan(days) & matches(cells, TRIPLE))
    if not trained and (not like.any() or 2 * rows(like).sum() < (index >= 0).sum()):
        return None

    year_last = matches(cells, YEAR_LAST + ".*")
    if form:  # a spreadsheet's own dates arrive as ISO, whatever the format of its text cells
        rest = np.isnan(days) & ~year_last
        days[rest] = _by_shape(cells.filter(rest), "")
    else:
        days = _by_shape(cells, r"\3-\2-\1")
        if year_last.any():
            days = _day_or_month_first(column, days, _by_shape(cells, r"\3-\1-\2"), index)
    if (bad := rows(np.isnan(days))).any():
        cell = column.values.slice(int(bad.argmax()), 1)
        cause = "is not a date that can be read" + (f" as {form}" if form else "")
        if form is None and matches(cell, SHORT_YEAR)[0]:
            cause = "is ambiguous, as its year has two digits"
        why = "the model was trained on dates here" if trained else "the column is mostly dates"
        raise InputError(
            f"{column.first(bad)} {cause}, and {why}. Give the dates' format, such as "
            f"{option('date_format', '%d/%m/%y')}. {column.remedies(bad, trained)}"
        )
    column.note_placeholders()
    return np.append(days, np.nan)[index]


def _worth_trying(column: Column) -> bool:
    filled = column.values.drop_null()
    sample = filled.take(np.arange(0, len(filled), len(filled) // 200 + 1)).to_pylist()
    return any(map(re.compile(DATE_LIKE, re.IGNORECASE).fullmatch, sample))  # Arrow would compile it anew


def _day_or_month_first(column: Column, day: np.ndarray, month: np.ndarray, index: np.ndarray) -> np.ndarray:
    unread = np.isnan(day).sum() - np.isnan(month).sum()
    differ = np.append(np.abs(day - month) > 0, False)[index]
    if unread == 0 and differ.any() and np.array_equal(np.isnan(day), np.isnan(month)):
        cell = column.written[int(differ.argmax())].as_py()
        mark = cell.lstrip("0123456789")[0]
        time = ["", " %H:%M", " %H:%M:%S"][min(cell.count(":"), 2)]
        if cell.upper().endswith("M"):
            time = time.replace("%H", "%I") + " %p"
        raise AmbiguousError(
            f"{column.first(differ)} is ambiguous. If the day comes first, use "
            f"{option('date_format', f'%d{mark}%m{mark}%Y{time}')}; if the month does, use "
            f"{option('date_format', f'%m{mark}%d{mark}%Y{time}')}."
        )
    if unread:
        column.note(f"has dates with the {'month' if unread > 0 else 'day'} first")
    return month if unread > 0 else day


def _by_shape(cells: pa.Array, order: str) -> np.ndarray:
    """Days for the spellings that need no format; `order` rewrites a date whose year comes last."""
    cells = pc.replace_substring_regex(cells, "^" + YEAR_LAST, order)
    cells = pc.replace_substring_regex(cells, r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-")
    # The month is checked here because the lenient parser would swap an impossible one with the day.
    iso = matches(cells, rf"\d{{4}}-(?:0?[1-9]|1[0-2])-\d\d?{TIME}")
    days = np.full(len(cells), np.nan)
    days[iso] = _days(cells.filter(iso), "ISO8601")
    rest = np.isnan(days) & (iso | matches(cells, rf"{WORDED}\d{{4}}{TIME}"))
    days[rest] = _days(cells.filter(rest), "mixed")
    return days


def _by_format(column: Column, cells: pa.Array, form: str) -> np.ndarray:
    try:
        days = _days(cells, form)
        width = len(pd.Timestamp(2000, 10, 10).strftime(form))
    except Exception as error:  # a bad directive is a ValueError, a repeated one an re.error
        raise InputError(f"{column.file}: --date-format (read.date_format) {form!r}: {error}") from None
    # %Y%m%d would also take a price such as 202411, and pandas takes "today" under any format.
    short = matches(cells, r"\d+") & flags(pc.not_equal(pc.utf8_length(cells), width))
    days[short | matches(cells, "now|today")] = np.nan
    return days


def _days(cells: pa.Array, form: str) -> np.ndarray:
    days, zoned = np.empty(len(cells)), matches(cells, ZONED)
    for alike in (zoned, ~zoned):  # pandas 2.2 would carry an offset over to the next cell that has none
        text = cells.filter(alike).to_numpy(zero_copy_only=False)
        times = pd.to_datetime(text, format=form, errors="coerce", utc=True).tz_localize(None)
        days[alike] = (times.as_unit("us").to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return days


def iso_text(days: np.ndarray) -> np.ndarray:
    """Days as ISO text, None where missing, in the coarsest form that reads back to the same days."""
    known = days[~np.isnan(days)]
    for unit, per_day in (("D", 1), ("s", 86_400), ("ms", 86_400_000), ("us", 86_400_000_000)):  # noqa: B007
        ticks = np.round(known * per_day)
        if np.array_equal(ticks / per_day, known):
            break
    text = np.full(len(days), None, dtype=object)
    text[~np.isnan(days)] = np.datetime_as_string(
        ticks.astype(np.int64).astype(f"datetime64[{unit}]")
    ).tolist()
    return text
