"""A stream's IDs that are times. Each means what it means in a table; see `times`."""

import contextlib
import re
from datetime import timedelta

import pyarrow as pa
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.tables.column import Column
from colonnade.experiments.tables.dates import YEAR_LAST, ZONED
from colonnade.experiments.tables.ids import JOINT
from colonnade.experiments.tables.stream import DAY, EPOCH, CellReader, Row
from colonnade.experiments.tables.times import (
    DOUBTFUL,
    IN_UTC,
    LIKE_DATE,
    MICROSECONDS,
    NUMBERS,
    PLAIN,
    SHIFTED,
    read_instants,
)
from colonnade.settings import ReadOptions

_ZONED, _IN_UTC = re.compile(ZONED, re.IGNORECASE), re.compile(IN_UTC, re.IGNORECASE)
_YEAR_LAST, _DATED = re.compile(YEAR_LAST), re.compile(r"\d{4}[/.-]\d|[ /.-]\d{4}")


class RowTimes:
    """One file's IDs that are times, a row at a time. `styles` are those that it has shown so far."""

    def __init__(self, file: str, options: ReadOptions) -> None:
        self._file, self._options, self.styles = file, options, set[str]()
        self.has_times = False
        self._dates, self._numbers = (CellReader(file, {"ID": kind}, options) for kind in ("date", "number"))

    def time(self, cell: str, place: str) -> float:
        """As `Table.times` has it."""
        row, dated = Row(place, {"ID": cell}), self._options.date_format or LIKE_DATE.fullmatch(cell)
        if (value := (self._dates if dated else self._numbers).read(row)[0]) is None:
            raise InputError(f"{self._file}, {place}: the row has no time")
        zoned = _ZONED.fullmatch(cell) or _IN_UTC.fullmatch(cell)
        if dated and not zoned and self._options.time_zone:
            iso = pa.array([(EPOCH + value * DAY).replace(tzinfo=None).isoformat()], pa.large_string())
            column = Column(
                self._file,
                "ID",
                iso,
                None,
                replace(self._options, date_format=None),
                lambda _: None,
                only_row=place,
            )
            return float(read_instants(column)[0][0] / MICROSECONDS)
        if not _IN_UTC.fullmatch(cell):
            self.styles.add(NUMBERS if not dated else SHIFTED if zoned else PLAIN)
        return round(value * 86_400 * MICROSECONDS) / MICROSECONDS if dated else float(value)

    def compared(self, id: str) -> str:
        """The ID with its times in one spelling. No other row may settle day and month here."""
        if not (self._options.date_format or _DATED.search(id)):
            return id
        return JOINT.join(map(self._respelt, id.split(JOINT)))

    def _respelt(self, cell: str) -> str:
        if not self._options.date_format and _YEAR_LAST.match(cell):
            self.styles.add(DOUBTFUL)
        elif self._options.date_format or LIKE_DATE.fullmatch(cell):
            with contextlib.suppress(InputError, OverflowError):
                time = EPOCH + timedelta(seconds=self.time(cell, ""))
                self.has_times = True
                return time.isoformat(timespec="microseconds")
        return cell
