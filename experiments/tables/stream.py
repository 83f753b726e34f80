"""A table's rows one at a time, from a file or a pipe, in constant memory.

The separator and the header are found as for a whole table, but on a pipe from no more than the lines down to
the first row, since the next may be an hour away. A row that a table would refuse comes with its `problem`,
and the rows after it are read as if it had been sound.
"""

import contextlib
import math
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from colonnade.errors import InputError
from colonnade.experiments.tables.column import GUARD, MISSING, AmbiguousError, Column, fold
from colonnade.experiments.tables.files import PARQUET, STANDARD_INPUT, is_text, opened, resolved
from colonnade.experiments.tables.ids import JOINT, Key, key_columns
from colonnade.experiments.tables.layout import NUMBER, SKIPPED, RowRules, Shape
from colonnade.experiments.tables.numbers import EITHER_WAY
from colonnade.experiments.tables.table import Table, read_table
from colonnade.experiments.tables.text import SEPARATORS, Record, TextFile, split, trim
from colonnade.experiments.tables.values import ValueReader, missing_numbers
from colonnade.settings import ReadOptions

BATCH = 1024  # rows of a typed file that become Python objects at once
_ABSENT = object()
PLAIN = re.compile(r"[+-]?(?:\d+(?:([.,])\d*)?|([.,])\d+)(?:[eE][+-]?\d+)?", re.ASCII)
ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:\d\d)?)?", re.ASCII)
DOUBTFUL, GUARDED = re.compile(EITHER_WAY), re.compile(GUARD)
EPOCH, DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)


class Row(NamedTuple):
    place: str  # such as "line 7"
    cells: Mapping[str, Any]  # text, or values of any type
    problem: str | None = None  # the whole message, if the row cannot be used
    separator: str | None = None

    def get(self, name: str, default: Any = None) -> Any:
        """The cell of the column so named, in any letter case."""
        if (cell := self.cells.get(name, _ABSENT)) is not _ABSENT:
            return cell
        return next((self.cells[own] for own in self.cells.keys() if fold(str(own)) == fold(name)), default)  # noqa: SIM118

    def cell(self, name: str, file: str) -> Any:
        if (cell := self.get(name, _ABSENT)) is _ABSENT:
            raise InputError(f"{file}, {self.place}: there is no column {name!r}")
        return cell

    def id(self, key: Key | None) -> str | None:
        """The row's ID as a table gives it, or None if the row has no such columns."""
        cells = [self.get(name, _ABSENT) for name in key_columns(key, map(str, self.cells.keys()))]
        if not cells or any(cell is _ABSENT for cell in cells):
            return None
        return JOINT.join(re.sub(GUARD, r"\1", as_text(cell)) for cell in cells)


def as_text(cell: Any) -> str:
    """A value as a file would spell it. A typed 7.0 is "7"."""
    if isinstance(cell, float | np.floating):
        return (
            "" if math.isnan(cell) else str(int(cell) if cell % 1 == 0 and math.fabs(cell) < 2**63 else cell)
        )
    return "" if cell is None or cell is pd.NA or cell is pd.NaT else str(cell).strip()


@dataclass
class RowSource:
    name: str
    columns: list[str]  # those that are wanted are spelt as they were asked for
    notes: list[str]
    rows: Iterator[Row]

    def __iter__(self) -> Iterator[Row]:
        return self.rows


def open_rows(path: Path, options: ReadOptions, wanted: Collection[str]) -> RowSource:
    """The rows of a file or, for `-`, of standard input. It must have the `wanted` columns."""
    if not is_text(path):
        return _typed_rows(path, options, wanted)
    piped = str(path) == "-"
    options = resolved(options, STANDARD_INPUT if piped else str(path))
    file = TextFile(None if piped else path, options, _FirstRowFinder(options, wanted))
    rules = RowRules(file, options)
    try:
        names = _renamed(
            Table.from_frame(pd.DataFrame(columns=list(rules.names), index=[0]), file.name), wanted
        )
    except InputError as error:
        raise InputError(file.problem or str(error)) from None
    notes = rules.header.notes
    return RowSource(
        file.name, list(names.values()), notes, _text_rows(rules, names, options.skip_footer, notes)
    )


class _FirstRowFinder:
    """Says of each line of a pipe whether it is the first row, before the separator is known."""

    def __init__(self, options: ReadOptions, wanted: Collection[str]) -> None:
        self._separators, self._wanted = options.separator or f"{SEPARATORS} ", set(map(fold, wanted))
        self._past_header = options.no_header

    def __call__(self, text: str) -> bool:
        cuts = [[fold(trim(cell)) for cell in split(text, separator)] for separator in self._separators]
        numbers = max(sum(map(bool, map(NUMBER.fullmatch, cells))) for cells in cuts[:4])
        has_all = any(self._wanted <= set(cells) for cells in cuts)
        if self._past_header or (not has_all and numbers > 1):
            return True
        has_half = any(2 * len(self._wanted & set(cells)) >= len(self._wanted) for cells in cuts[:4])
        self._past_header = has_all or has_half
        return False


def _text_rows(rules: RowRules, names: dict[str, str], footer: int, notes: list[str]) -> Iterator[Row]:
    places, file = [(names[name], at) for name, at in rules.names.items()], rules.file
    held, filled, noted = deque[tuple[Record, Shape, str | None]](), 0, set[Shape]()
    for record in file.records():
        if (judged := rules.shape(record))[0] == Shape.BLANK:
            continue
        held.append((record, *judged))
        filled += judged[0] != Shape.EMPTY
        while held and (filled > footer or not footer):  # the others may yet turn out to be the footer
            (line, cells, _), shape, problem = held.popleft()
            filled -= shape != Shape.EMPTY
            if shape not in SKIPPED:
                yield Row(
                    f"line {line}",
                    {} if problem else {name: cells[at] for name, at in places},
                    problem,
                    file.separator,
                )
            elif shape not in noted:
                noted.add(shape)
                notes.append(f"{file.name}: skipped {SKIPPED[shape]}, from line {line}")


def _typed_rows(path: Path, options: ReadOptions, wanted: Collection[str]) -> RowSource:
    """Parquet comes a batch at a time. A workbook or a LIBSVM file can only be read whole."""
    table = read_table(path, options, empty_rows=True, keep_totals=True)
    names = _renamed(table, wanted)

    def batches() -> Iterator[dict[str, list[Any]]]:
        if path.suffix.lower() not in PARQUET:
            yield table.python_cells(list(names))
            return
        import pyarrow.parquet

        with opened(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
            held, done = [name for name in file.schema_arrow.names if trim(name) in names], 0
            rest = table.python_cells([name for name in names if name not in map(trim, held)])
            for batch in file.iter_batches(BATCH, columns=held, use_threads=False):
                index = {name: cells[done : done + len(batch)] for name, cells in rest.items()}
                yield {trim(name): cells for name, cells in batch.to_pydict().items()} | index
                done += len(batch)

    cells = (
        dict(zip(map(names.__getitem__, batch), row, strict=True))
        for batch in batches()
        for row in zip(*batch.values(), strict=True)
    )
    rows = (Row(f"row {number}", own) for number, own in enumerate(cells, 1))
    return RowSource(table.name, list(names.values()), table.notes, rows)


def rows_of(table: Table, wanted: Collection[str], order: np.ndarray) -> RowSource:
    """Those of a table that has been read whole, in this order."""
    names = _renamed(table, wanted)
    cells = table.python_cells(list(names))
    rows = (
        Row(table.place(at), {names[name]: own[at] for name, own in cells.items()}, None, table.separator)
        for at in order.tolist()
    )
    return RowSource(table.name, list(names.values()), table.notes, rows)


def _renamed(table: Table, wanted: Collection[str]) -> dict[str, str]:
    """Each column's name in a row. A table says best why one that is wanted cannot be found."""
    return {name: name for name in table.columns} | {table.find(name): name for name in wanted}


class CellReader:
    """One row's cells to values, for a stream.

    The commonest spellings are read here, in a microsecond or so. Any other cell goes to the reader of whole
    columns, as a column of its own, so there is one meaning of a cell and one set of messages. Where a table
    lets any cell of a column prove a decimal comma or the order of day and month, a stream has only the
    earlier ones: it keeps one of them as a witness.
    """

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
