"""A user's table, whose columns are typed only when asked for.

Training infers each column's kind, and prediction is told it, so that a value never depends on which other
rows are in the file. Every failure is an InputError that names the file; every guess is in `notes`.
"""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables import files, layout, typed
from colonnade.experiments.data.tables.column import (
    AmbiguousError,
    Column,
    flags,
    fold,
    mapped,
    matches,
    shown,
    without,
)
from colonnade.experiments.data.tables.dates import iso_text, read_dates
from colonnade.experiments.data.tables.files import within_memory
from colonnade.experiments.data.tables.ids import Ids, read_ids
from colonnade.experiments.data.tables.numbers import EITHER_WAY, bare, floats, read_numbers, truth_values
from colonnade.experiments.data.tables.options import ReadOptions, option, resolved
from colonnade.experiments.data.tables.rows import find_data, with_empty_rows
from colonnade.experiments.data.tables.scan import Scan, TextColumns, Wanted
from colonnade.experiments.data.tables.totals import without_totals
from colonnade.experiments.data.tables.workbooks import read_workbook

Method = TypeVar("Method", bound=Callable[..., Any])
DEFAULTS = ReadOptions()
TO_FLOAT = pc.CastOptions.safe(pa.float64())  # made once, for files of thousands of columns
KINDS = ("number", "date", "duration", "text", "ignored")
NUMBERED = (
    "Without a header a column is known by its place, so new rows need every column where training had it, "
    "even the target's, which may be empty."
)


def read_table(
    path: Path, options: ReadOptions = DEFAULTS, empty_rows: bool = False, wanted: Wanted = None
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
        columns = without_totals(file, find_data(scan, notes), options, notes)
        columns = with_empty_rows(scan, columns, notes) if empty_rows else columns
    hint = NUMBERED if options.no_header else rows.hint
    return Table(file, columns, len(columns.lines), options, notes, rows.separator, hint)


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
        self._cells = cells
        self._rows = rows
        self._options = options
        self._lines = cells.lines if isinstance(cells, TextColumns) else None
        self._separator = separator
        self._hint = hint
        self._ids: set[str] = set()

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

    @_within_memory
    def identifiers(self, name: str) -> Ids:
        """The column as distinct pieces of text."""
        ids = read_ids(self._column(name))
        self._ids.add(self.find(name))
        return ids

    def ids(self, name: str) -> np.ndarray:
        return np.asarray(self.identifiers(name))

    @_within_memory
    def labels(self, name: str, like: np.ndarray | None = None) -> pd.Series:
        """Float64 with NaN if the column is numeric, else text with None; or of the type of `like`."""
        column = self._column(name)
        text = self._is_category(column) if like is None else like.dtype == object
        numbers = None if text else self._plain_numbers(column) or self._numbers(column, like is not None)
        if numbers is None:
            return pd.Series(self._classes(column), dtype=object, name=name)
        values = self._floats(numbers)
        if (infinite := np.isinf(values)).any():
            word = column.written[int(infinite.argmax())].as_py()
            raise InputError(
                f"{column.first(infinite)} is infinite, which a label cannot be. Correct it or, to treat it "
                f"as missing, use {option('missing', word)}."
            )
        return pd.Series(values, name=name)

    def written(self, name: str) -> np.ndarray:
        """The cells as text, whatever they are."""
        return mapped(self._column(name).written)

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
            found[name], values = ("ignored", None) if kind == "ignored" else self._feature(name, kind)
            data[name] = np.full(len(self), np.nan) if values is None else values
        return data, found

    @_within_memory
    def raw(self) -> pd.DataFrame:
        """Every cell as text that default options read back to the same value, None where missing.

        A column already fetched by `ids` is kept exactly as written.
        """
        self._hold(self.columns)
        return pd.DataFrame({name: pd.Series(self._clean(name), dtype=object) for name in self.columns})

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

    def _is_category(self, column: Column) -> bool:
        # One set of options may serve several files, so a name that this file lacks is no error.
        return any(
            name == column.name or (name not in self._cells and fold(name) == fold(column.name))
            for name in self._options.text
        )

    @cached_property
    def _points_in_doubt(self) -> bool:
        """Whether 1.234 may be a thousand here: the file has decimal commas, or semicolons and no proof."""
        if not isinstance(self._cells, TextColumns):
            return False
        cells = self._cells.cells(self._cells.lines[:200])
        if self._separator != ";" and not pc.any(pc.match_substring(cells, ",")).as_py():
            return False
        cells = bare(cells)
        clear = ~matches(cells, EITHER_WAY)
        commas = (clear & matches(cells, r"[+-]?[\d. ]*,\d+|[+-]?\d{1,3}(\.\d{3}){2,}")).any()
        points = (clear & matches(cells, r"[+-]?[\d, ]*\.\d+")).any()
        return bool(commas or (self._separator == ";" and not points))

    def _numbers(self, column: Column, trained: bool) -> pa.Array | None:
        return read_numbers(column, trained, lambda: self._points_in_doubt)

    def _plain_numbers(self, column: Column) -> pa.Array | None:
        """A short cut for the commonest column: bare numbers, which no option could read in another way."""
        options = column.options
        if column.typed or options.decimal == "," or options.date_format or options.missing:
            return None
        try:
            float(column.cells[0].as_py())  # failing on a whole column of words is slow
            numbers = pc.call_function("cast", [column.cells], TO_FLOAT)
        except ValueError:
            return None
        return None if self._points_in_doubt else numbers

    def _floats(self, numbers: pa.Array) -> np.ndarray:
        values = floats(numbers)
        if self._options.missing:  # -999 must also match -999.0, and a typed column
            words = pa.array([word.strip() for word in self._options.missing], pa.large_string())
            codes = floats(words.filter(matches(words, r"[+-]?(\d+\.?\d*(e[+-]?\d+)?|inf)")))
            values[np.isin(values, codes)] = np.nan
        return values

    def _classes(self, column: Column) -> np.ndarray:
        counts = {
            item["values"]: item["counts"] for item in column.text.drop_null().value_counts().to_pylist()
        }
        commonest: dict[str, str] = {}
        for word in sorted(counts, key=lambda word: (-counts[word], word)):  # ties must not hang on row order
            commonest.setdefault(fold(word), word)
        if merged := [
            f"{word!r} as {commonest[fold(word)]!r}" for word in counts if commonest[fold(word)] != word
        ]:
            column.note(f"has labels that differ only by case or spacing: read {', '.join(merged[:5])}")
        if words := set(column.written.filter(column.text.is_null()).unique().to_pylist()) - {""}:
            column.note(f"has the label(s) {', '.join(map(repr, sorted(words)))}, read as missing")
        return mapped(column.text, lambda word: commonest[fold(word)])

    def _feature(self, name: str, kind: str | None) -> tuple[str, np.ndarray | None]:
        column = self._column(name, kind)
        trained = kind is not None
        if kind == "text" or (not trained and self._is_category(column)):
            return "text", mapped(column.text, fold)
        if kind == "duration" or (column.timed and not trained):
            column.note("holds durations, read in seconds" if column.timed else "is taken to be in seconds")
            return "duration", self._floats(self._numbers(column, trained))
        numbers = self._plain_numbers(column) if kind != "date" else None
        if numbers is None and kind == "number":
            numbers = truth_values(column)
        if numbers is None and kind != "number" and (days := read_dates(column, trained)) is not None:
            column.note("holds dates, read as days since 1970")
            return "date", days
        if numbers is not None or (numbers := self._numbers(column, trained)) is not None:
            values = self._floats(numbers)
            if (infinite := np.isinf(values)).any():
                first = column.place(int(infinite.argmax()))
                column.note(f"has {infinite.sum()} infinite value(s), the first on {first}, read as missing")
                values[infinite] = np.nan
            if not trained and np.isnan(values).all():
                column.note("is empty, and is ignored")
                return "ignored", None
            return "number", values
        words = mapped(column.text, fold)
        filled, distinct = len(words) - column.text.null_count, len(set(words) - {None})
        if filled >= 10 and distinct >= 0.9 * filled:
            column.note(
                f"looks like an ID ({distinct} distinct values in {filled}), and is ignored. To use it as "
                f"categories, use {option('text', column.name)}."
            )
            return "ignored", None
        return "text", words

    def _clean(self, name: str) -> np.ndarray:
        column = self._column(name)
        if name in self._ids:
            return mapped(column.written)
        try:
            if not self._is_category(column):
                if (days := read_dates(column, trained=False)) is not None:
                    return iso_text(days)
                if (numbers := self._numbers(column, trained=False)) is not None:
                    text = mapped(column.text if column.typed else numbers)
                    text[np.isnan(self._floats(numbers))] = None
                    return text
        except AmbiguousError:
            raise  # written out unchanged, away from its file, the column might no longer look ambiguous
        except InputError:
            pass  # the column may never be used; if it is, reading the copy gives the same error
        return mapped(column.text)
