"""One row's cells to values, for a stream.

The commonest spellings are read here, in a microsecond or so. Any other cell goes to the reader of whole
columns, as a column of its own, so there is one meaning of a cell and one set of messages. Where a table
lets any cell of a column prove a decimal comma or the order of day and month, a stream has only the earlier
ones: it keeps one of them as a witness.
"""

import contextlib
import math
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from colonnade.errors import InputError
from colonnade.experiments.tables.column import GUARD, MISSING, AmbiguousError, Column, fold
from colonnade.experiments.tables.files import resolved
from colonnade.experiments.tables.numbers import EITHER_WAY
from colonnade.experiments.tables.stream import Row, as_text
from colonnade.experiments.tables.table import Table
from colonnade.experiments.tables.values import ValueReader, missing_numbers
from colonnade.settings import ReadOptions

PLAIN = re.compile(r"[+-]?(?:\d+(?:([.,])\d*)?|([.,])\d+)(?:[eE][+-]?\d+)?", re.ASCII)
ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:\d\d)?)?", re.ASCII)
DOUBTFUL, GUARDED = re.compile(EITHER_WAY), re.compile(GUARD)
EPOCH, DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)


class CellReader:
    def __init__(self, file: str, kinds: Mapping[str, str], options: ReadOptions) -> None:
        self._file, self._kinds, self._options = file, list(kinds.items()), resolved(options, file)
        self._missing = {word.strip().lower() for word in (*MISSING, *options.missing)}
        self._codes = set(missing_numbers(options).tolist())
        self._marks: dict[str, set[str]] = {name: set() for name in kinds}  # the decimal marks proved so far
        self._witnesses: dict[str, str] = {}
        self.notes: dict[str, str] = {}  # a column's first

    def read(self, row: Row) -> list[Any]:
        """A float or folded text for each column, and None for a missing value."""
        if row.problem:
            raise InputError(row.problem)
        return [None if kind == "ignored" else self._value(row, name, kind) for name, kind in self._kinds]

    def _value(self, row: Row, name: str, kind: str) -> Any:
        cell = row.cell(name, self._file)
        if kind == "verbatim":
            return as_text(cell) or None
        if not isinstance(cell, str):
            if cell is None or cell is pd.NA or cell is pd.NaT:
                return None
            if kind in ("number", "duration") and isinstance(cell, Real | np.bool_):
                return self._known(float(cell))
            if kind == "date" and isinstance(cell, date):
                return _days(cell if isinstance(cell, datetime) else datetime(*cell.timetuple()[:3]))
            if kind != "text" and cell == cell:  # NaN, as text, is empty
                return self._as_typed_column(row, name, kind, cell)
            cell = as_text(cell)
        cell = cell.strip()
        if cell.lower() in self._missing:
            return None
        if kind == "text":
            cell = GUARDED.sub(r"\1", cell) if cell[0] == "'" else cell
            return None if cell.lower() in self._missing else fold(cell)
        value = self._date(cell) if kind == "date" else self._number(row, name, cell)
        if value is None:
            return self._as_column(row, name, kind, cell)
        return value if kind == "date" else self._known(value)

    def _known(self, value: float) -> float | None:
        return value if math.isfinite(value) and value not in self._codes else None

    def _number(self, row: Row, name: str, cell: str) -> float | None:
        """None unless the cell is a bare number that can be read in only one way."""
        if not (found := PLAIN.fullmatch(cell)):
            return {"true": 1.0, "false": 0.0}.get(cell.lower())
        if not (mark := found[1] or found[2]):
            return float(cell)
        if self._options.decimal:
            settled = mark == self._options.decimal
        elif not DOUBTFUL.fullmatch(cell):
            self._marks[name].add(mark)
            settled = True
        else:
            settled = self._marks[name] == {mark} or (mark == "." and not self._points_in_doubt(row))
        return float(cell.replace(",", ".")) if settled else None

    def _points_in_doubt(self, row: Row) -> bool:
        """As for a table: whether 1.234 may be a thousand, by this row and the earlier ones."""
        marks = set().union(*self._marks.values())
        if row.separator not in (None, ",") and not marks:
            clear = (PLAIN.fullmatch(cell) for cell in row.cells.values() if not DOUBTFUL.fullmatch(cell))
            marks = {found[1] or found[2] for found in clear if found}
        return "," in marks or (row.separator == ";" and "." not in marks)

    def _date(self, cell: str) -> float | None:
        form = self._options.date_format
        with contextlib.suppress(ValueError, re.error):
            if form and not cell.isdecimal():
                return _days(datetime.strptime(cell, form))
            if not form and ISO.fullmatch(cell):
                return _days(datetime.fromisoformat(cell))
        return None

    def _as_column(self, row: Row, name: str, kind: str, cell: str) -> float | None:
        reader = ValueReader(self._options, (), lambda: kind != "date" and self._points_in_doubt(row))

        def note(text: str) -> None:
            self.notes.setdefault(name, text)

        def read(*cells: str) -> float | None:
            text = pa.array(cells, pa.large_string())
            column = Column(self._file, name, text, None, self._options, note, only_row=row.place)
            values = reader.feature(column, kind)[1]
            return None if values is None or np.isnan(values[0]) else float(values[0])

        try:
            value = read(cell)
        except AmbiguousError as doubt:
            if name not in self._witnesses:
                raise
            try:
                return read(cell, self._witnesses[name])
            except InputError:
                raise doubt from None
        if value is not None and _proves(kind, cell):
            self._witnesses.setdefault(name, cell)
        return value

    def _as_typed_column(self, row: Row, name: str, kind: str, cell: Any) -> float | None:
        """A duration, a decimal or the like, from Parquet or from Python."""
        table = Table.from_frame(pd.DataFrame({name: [cell]}), f"{self._file}, {row.place}", self._options)
        return self._known(float(table.arrays([name], {name: kind})[0][name][0]))


def _proves(kind: str, cell: str) -> bool:
    """Whether a cell that could be read by itself shows how its column is spelt."""
    if kind != "date":
        return "," in cell
    found = re.match(r"(\d\d?)[/.-](\d\d?)[/.-]\d{4}", cell)
    return bool(found and int(found[1]) != int(found[2]))


def _days(time: datetime) -> float:
    return float(((time if time.tzinfo else time.replace(tzinfo=UTC)) - EPOCH) / DAY)
