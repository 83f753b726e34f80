"""A user's table, whose columns are typed only when asked for.

Training infers each column's kind, and prediction is told it, so that a value never depends on which other
rows are in the file. Every failure is an InputError that names the file; every guess is in `notes`.
"""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables import files, layout, typed
from colonnade.experiments.data.tables.column import Column, flags, fold, mapped, shown, without
from colonnade.experiments.data.tables.files import within_memory
from colonnade.experiments.data.tables.ids import Ids, joined, read_ids
from colonnade.experiments.data.tables.keys import Key, key_columns
from colonnade.experiments.data.tables.numbers import floats
from colonnade.experiments.data.tables.options import ReadOptions, option, resolved
from colonnade.experiments.data.tables.rows import find_data, with_empty_rows
from colonnade.experiments.data.tables.scan import Scan, TextColumns, Wanted
from colonnade.experiments.data.tables.totals import seeming_totals, without_totals
from colonnade.experiments.data.tables.values import ValueReader
from colonnade.experiments.data.tables.workbooks import read_workbook

Method = TypeVar("Method", bound=Callable[..., Any])
DEFAULTS = ReadOptions()
KINDS = ("number", "date", "duration", "text", "ignored")
NUMBERED = (
    "Without a header a column is known by its place, so new rows need every column where training had it, "
    "even the target's, which may be empty."
)


def read_table(
    path: Path,
    options: ReadOptions = DEFAULTS,
    empty_rows: bool = False,
    wanted: Wanted = None,
    keep_totals: bool = False,
) -> "Table":
    """Read delimited text (plain or gzipped), an xlsx workbook, a Parquet file or a LIBSVM file.

    `empty_rows` keeps the rows that have no value, for where a row is known only by its position.
    `wanted` names the columns to hold in memory. It changes no result: any other is read when asked for.
    """
    path, file = Path(path), str(path)
    options = resolved(options, file)
    with within_memory(file):
        if stored := typed.read_typed(path):
            return Table._from_columns(file, stored, options)
        rows = _rows(path, options)
        header = layout.find_header(file, rows, options)
        notes = rows.notes + header.notes
        # A workbook is in memory whole by now, and is slow to read again.
        scan = Scan(
            file, rows, header, options, wanted if rows.separator else None, lambda: _rows(path, options)
        )
        columns, totals = find_data(scan, notes), np.zeros(0, int)
        if keep_totals:
            totals = columns.lines[seeming_totals(file, columns, options, notes)]
        else:
            columns = without_totals(file, columns, options, notes)
        columns = with_empty_rows(scan, columns, notes) if empty_rows else columns
    hint = NUMBERED if options.no_header else rows.hint
    table = Table(file, columns, len(columns.lines), options, notes, rows.separator, hint)
    table.totals = columns.lines.searchsorted(totals)
    return table


def read_new_rows(path: Path, options: ReadOptions = DEFAULTS, empty_rows: bool = False) -> "Table":
    """A table of rows to predict, or of their labels. No row of it is left out as a total."""
    return read_table(path, options, empty_rows, keep_totals=True)


def read_header(path: Path, options: ReadOptions = DEFAULTS) -> list[str]:
    """The names that `read_table` would give, from the first lines alone where the format allows."""
    path, file = Path(path), str(path)
    options = resolved(options, file)
    with within_memory(file):
        if stored := typed.read_typed(path):
            return list(layout.named(file, stored.header))
        return list(layout.find_header(file, _rows(path, options, head_only=True), options).names)


def _rows(path: Path, options: ReadOptions, head_only: bool = False) -> files.RawRows:
    suffix = path.suffix.lower()
    if suffix in files.UNREAD:
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV, xlsx or Parquet.")
    if suffix in files.WORKBOOKS:
        return read_workbook(path, options, head_only)
    return files.read_delimited(path, options)


def as_frame(arrays: Mapping[str, np.ndarray], rows: int) -> pd.DataFrame:
    """Without a copy, and with text left as objects."""
    columns = {
        name: pd.Series(values, dtype=object, copy=False) if values.dtype == object else values
        for name, values in arrays.items()
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(rows), copy=False)


def _within_memory(method: Method) -> Method:
    @wraps(method)
    def guarded(table: "Table", *arguments: Any, **options: Any) -> Any:
        with within_memory(table.name):
            return method(table, *arguments, **options)

    return cast(Method, guarded)


class Table:
    def __init__(
        self,
        name: str,
        cells: TextColumns | typed.TypedColumns,
        rows: int,
        options: ReadOptions,
        notes: list[str],
        separator: str | None = None,
        hint: str = "",
    ) -> None:
        self.name = name
        self.columns = list(cells)
        self.notes = notes
        self.totals = np.zeros(0, int)  # the rows that look like totals, and were kept
        self._cells = cells
        self._rows = rows
        self._options = options
        self._lines = cells.lines if isinstance(cells, TextColumns) else None
        self._separator = separator
        self._values = ValueReader(cells, options, separator)
        self._hint = hint
        self._ids: set[str] = set()
        self._void: np.ndarray | None = None

    def __len__(self) -> int:
        return self._rows

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str, options: ReadOptions = DEFAULTS) -> "Table":
        """A table of data that is already typed."""
        stored = typed.Stored(list(map(str, frame.columns)), len(frame), lambda at: frame.iloc[:, at])
        return cls._from_columns(name, stored, resolved(options, name))

    @classmethod
    def _from_columns(cls, file: str, stored: typed.Stored, options: ReadOptions) -> "Table":
        names = layout.named(file, stored.header)
        if not stored.rows:
            raise InputError(f"{file} has no rows")
        unnamed = sorted(set(range(len(stored.header))) - set(names.values()))
        notes = [layout.index_note(file, at) for at in unnamed]
        return cls(file, typed.TypedColumns(names, stored), stored.rows, options, notes)

    def find(self, name: str) -> str:
        """The column meant: the one so named, else the one that differs only by case or padding."""
        if name in self._cells:
            return name
        found = [column for column in self.columns if fold(column) == fold(name)]
        if name.strip() in found:
            return name.strip()
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{self.name}: {name!r} is ambiguous, as it has the columns {found}. Give one exactly."
            )
        folded = {fold(column): column for column in self.columns}
        message = f"{self.name} has no column {name!r}."
        if nearest := difflib.get_close_matches(fold(name), folded, n=1, cutoff=0.5):
            message += f" Did you mean {folded[nearest[0]]!r}?"
        more = f" and {len(self.columns) - 12} more" if len(self.columns) > 12 else ""
        message += f" Its columns are {', '.join(map(shown, self.columns[:12]))}{more}."
        if self._separator and len(self.columns) == 1:
            message += (
                f" If that is several names, give their separator, as in {option('separator', 'space')}."
            )
        raise InputError(f"{message} {self._header_below(name) or self._hint}".strip())

    def key(self, key: Key | None) -> list[str]:
        """The columns that hold the IDs."""
        return list(dict.fromkeys(map(self.find, key_columns(key, self.columns))))

    def has(self, key: Key | None) -> bool:
        return bool(key) and set(map(fold, key_columns(key, self.columns))) <= set(map(fold, self.columns))

    @_within_memory
    def identifiers(self, key: Key, repeats: bool = False) -> Ids:
        """Each row's ID as a piece of text. They are distinct, unless `repeats` are allowed."""
        self._hold(names := self.key(key))
        ids = read_ids([self._column(name) for name in names], repeats)
        self._ids.update(names)
        return ids

    def ids(self, key: Key) -> np.ndarray:
        return np.asarray(self.identifiers(key))

    def written_ids(self, key: Key | None) -> np.ndarray | None:
        """The IDs for showing, whatever they are, if the table has them."""
        if not self.has(key):
            return None
        parts = [self._column(name).written for name in self.key(key)]
        return mapped(joined(parts) if parts[1:] else parts[0])

    @_within_memory
    def labels(self, name: str, like: np.ndarray | None = None) -> pd.Series:
        """Float64 with NaN if the column is numeric, else text with None; or of the type of `like`."""
        values = self._values.labels(self._voided(self._column(name)), like)
        return pd.Series(values, dtype=values.dtype, name=name)

    def written(self, name: str) -> np.ndarray:
        """The cells as text, whatever they are."""
        return mapped(self._column(name).written)

    def python_cells(self, names: Sequence[str]) -> dict[str, list[Any]]:
        """Text, or numbers where the source has types."""
        self._hold(names)
        return {name: self._column(name).cells.to_pylist() for name in names}

    def spelled(self, name: str, rows: np.ndarray | None = None) -> pd.Series:
        """The cells as they are written, None where missing."""
        column = self._column(name)
        column = column if rows is None else replace(column, cells=column.cells.take(rows))
        return pd.Series(mapped(column.text), dtype=object, name=name)

    @_within_memory
    def codes(self, name: str) -> np.ndarray:
        """A number for each distinct cell, whatever its letter case, and NaN for an empty one."""
        text = pc.utf8_lower(self._column(name).written)
        return floats(without(text, flags(pc.equal(text, ""))).dictionary_encode().indices)

    def places(self, name: str, rows: np.ndarray) -> str:
        """Where the first few of these rows are, for a message."""
        return self._column(name).places(np.isin(np.arange(len(self)), rows))

    def forget(self) -> None:
        """Free the cells that are held. Any that are asked for later are read again."""
        if isinstance(self._cells, TextColumns):
            self._cells.forget()

    def afresh(self) -> "Table":
        """The same cells with no notes yet, for one of several parties in a process."""
        table = copy(self)
        table.notes = []
        return table

    def voiding(self, rows: np.ndarray | None) -> "Table":
        """The same table, with the labels and features of the masked rows read as missing."""
        table = copy(self)
        table._void = rows
        return table

    def features(
        self, names: Sequence[str], kinds: Mapping[str, str] | None = None
    ) -> tuple[pd.DataFrame, dict[str, str]]:
        """The columns, and the kind of each, from `KINDS`. Given kinds are obeyed."""
        arrays, found = self.arrays(names, kinds)
        return as_frame(arrays, len(self)), found

    @_within_memory
    def arrays(
        self, names: Sequence[str], kinds: Mapping[str, str] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """As `features`, with each column as float64 or as objects."""
        data, found = {}, {}
        self._hold(name for name in names if kinds is None or kinds.get(name) != "ignored")
        for name in names:
            kind = None if kinds is None else kinds.get(name)
            if kinds is not None and kind not in KINDS:
                raise InputError(f"{self.name}: the model records no known kind for the column {name!r}")
            found[name], values = "ignored", None
            if kind != "ignored":
                found[name], values = self._values.feature(self._voided(self._column(name, kind)), kind)
            data[name] = np.full(len(self), np.nan) if values is None else values
        return data, found

    @_within_memory
    def raw(self) -> pd.DataFrame:
        """Every cell as text that default options read back to the same value, None where missing.

        A column already fetched by `ids` is kept exactly as written.
        """
        self._hold(self.columns)
        return pd.DataFrame({name: pd.Series(self._clean(name), dtype=object) for name in self.columns})

    def _clean(self, name: str) -> np.ndarray:
        column = self._column(name)
        return mapped(column.written) if name in self._ids else self._values.clean_text(column)

    def _hold(self, names: Iterable[str]) -> None:
        """Fetch these columns together, where each alone would cost a pass over the file."""
        if isinstance(self._cells, TextColumns):
            self._cells.hold(list(map(self.find, names)))

    def _column(self, name: str, trained_as: str | None = None) -> Column:
        name = self.find(name)
        cells, options, timed = self._cells[name], self._options, False
        if self._lines is None:
            try:
                cells = typed.as_arrow(cells)
                options, timed = typed.options_for(cells, options), typed.is_time_span(cells)
                if timed and trained_as in (None, "duration"):
                    cells = typed.seconds(cells)
                elif timed and trained_as == "number":
                    self._announce(
                        f"{self.name}: column {name!r} holds durations, but the model was trained on plain "
                        f"numbers, so they are counted in the file's unit ({cells.type.unit})"
                    )
                cells = typed.plain(cells)
            except pa.ArrowException as error:
                if isinstance(error, MemoryError):
                    raise
                raise InputError(
                    f"{self.name}: column {name!r} holds neither numbers, dates nor text"
                ) from None
        return Column(self.name, name, cells, self._lines, options, self._announce, timed)

    def _voided(self, column: Column) -> Column:
        if self._void is None:
            return column
        return replace(column, cells=pc.if_else(self._void, None if column.typed else "", column.cells))

    def _announce(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _header_below(self, name: str) -> str:
        """Advice for when a title was taken as the header, and the wanted name is among the first cells."""
        if isinstance(self._cells, TextColumns):
            for row, line in enumerate(self._cells.lines[:20].tolist()):
                if not self._options.no_header and fold(name) in map(fold, self._cells.row(row).values()):
                    return f"If line {line} is the header, use {option('skip_rows', line - 1)}."
        return ""
