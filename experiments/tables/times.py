"""IDs that are times. They are compared as instants, whatever their offset or spelling.

A time without an offset is in `--time-zone`, or else taken as UTC. Beside a file whose offsets show local
time that would be a guess, and is refused.
"""

import contextlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables.column import AmbiguousError, Column, flags, matches
from colonnade.experiments.tables.dates import DATE_LIKE, ZONED, read_dates
from colonnade.experiments.tables.files import option

# How a file writes its times: with no offset, with one that is not 0, or so that day and month are in doubt.
PLAIN, SHIFTED, DOUBTFUL, NUMBERS = STYLES = ("plain", "shifted", "doubtful", "numbers")
IN_UTC = r".*(?:Z|UTC|GMT|:\d\d(?:\.\d+)?(?: ?[AP]M)? ?[+-]00(?::?00)?)"
LIKE_DATE = re.compile(DATE_LIKE, re.IGNORECASE)
MICROSECONDS = 1_000_000
_HEAD = 20  # cells that show whether a column is worth reading whole


@dataclass(frozen=True, eq=False)
class Times:
    values: np.ndarray  # seconds since 1970, or the file's own numbers
    styles: frozenset[str]

    def __getitem__(self, rows: np.ndarray) -> "Times":
        return Times(self.values[rows], self.styles)


def read_instants(column: Column) -> tuple[np.ndarray, frozenset[str]]:
    """Microseconds since 1970, and the styles. Any cell that is no date is an error."""
    text = column.written
    ticks, plain = _from_iso(column) or _from_any_spelling(column)
    in_utc = plain.all() or pc.all(pc.ends_with(text, "Z")).as_py() or (matches(text, IN_UTC) | plain).all()
    if not (column.options.time_zone and plain.any()):
        return ticks, frozenset([PLAIN] * bool(plain.any()) + [SHIFTED] * (not in_utc))
    local = pd.DatetimeIndex(ticks.view("M8[us]")).tz_localize(column.options.time_zone, "NaT", "NaT")
    if (unclear := plain & local.isna()).any():
        raise AmbiguousError(
            f"{column.first(unclear)} falls in an hour that the clocks of {column.options.time_zone} repeat "
            "or skip. Write the times with their offsets, or in UTC."
        )
    return np.where(plain, local.tz_convert(None).to_numpy().view(np.int64), ticks), frozenset()


def _from_iso(column: Column) -> tuple[np.ndarray, np.ndarray] | None:
    """Arrow reads a column of one ISO form fifty times as fast as `read_dates` does."""
    for zone in () if column.options.date_format else ("UTC", None):
        with contextlib.suppress(pa.ArrowInvalid):
            column.written[:1].cast(kind := pa.timestamp("ns", zone))
            ticks = column.written.cast(kind).view(pa.int64()).to_numpy() // 1000
            return ticks, np.full(len(ticks), zone is None)
    return None


def _from_any_spelling(column: Column) -> tuple[np.ndarray, np.ndarray]:
    days = read_dates(replace(column, cells=column.written), trained=True)
    assert days is not None
    if (missing := np.isnan(days)).any():
        raise InputError(f"{column.first(missing)} is no time. Fill it in, or remove the row.")
    ticks = np.rint(days * 86_400 * MICROSECONDS).astype(np.int64)
    return ticks, ~matches(column.written, f"{ZONED}|{IN_UTC}")


def instants_if_any(column: Column) -> tuple[np.ndarray | None, frozenset[str]]:
    """None for IDs of any other kind, and for dates that can be read in two ways."""
    head = replace(column, cells=column.cells[:_HEAD], announce=lambda _: None)
    if not (column.options.date_format or all(map(LIKE_DATE.fullmatch, head.written.to_pylist()))):
        return None, frozenset()
    with contextlib.suppress(InputError):
        with contextlib.suppress(AmbiguousError):  # which a later cell may settle
            read_instants(head)
        try:
            found = read_instants(column)
        except AmbiguousError:
            return None, frozenset([DOUBTFUL])
        too_fine = flags(pc.match_substring_regex(head.written, r"\.\d{6}0*[1-9]")).any()
        return (None, frozenset()) if too_fine else found
    return None, frozenset()


def check_styles(styles: Mapping[str, Collection[str]]) -> None:
    """Refuse files, which are the keys, whose times cannot be set side by side."""
    numbered = [file for file, own in styles.items() if NUMBERS in own]
    if numbered and (dated := [file for file in styles if file not in numbered]):
        raise InputError(
            f"the times of {numbered[0]} are plain numbers, and those of {dated[0]} are dates; write them "
            "alike or, if the numbers spell dates, give their format, as in "
            f"{option('date_format', '%Y%m%d')}"
        )
    plain = [file for file, own in styles.items() if PLAIN in own and SHIFTED not in own]
    if plain and (shifted := [file for file, own in styles.items() if SHIFTED in own]):
        raise InputError(
            f"the times of {shifted[0]} have offsets from UTC and those of {plain[0]} have none, so they "
            f"may be in UTC or in local time. Say which, as in {option('time_zone', 'Europe/London')} or "
            "UTC."
        )


def doubt(file: str) -> str:
    return (
        f"The dates of {file} can be read in more than one way, so they are compared as text; give their "
        f"format, as in {option('date_format', '%d/%m/%Y %H:%M')}, or their offsets."
    )
