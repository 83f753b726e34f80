"""A user's table, whose columns are typed only when asked for.

Training infers each column's kind, and prediction is told it, so that a value never depends on which other
rows are in the file. Every failure is an InputError that names the file; every guess is in `notes`.
"""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables import typed
from colonnade.experiments.tables.column import Column, flags, fold, mapped, natural, shown, without
from colonnade.experiments.tables.files import UNREAD, is_libsvm, option, resolved, within_memory
from colonnade.experiments.tables.ids import Ids, Key, joined, key_columns, read_ids
from colonnade.experiments.tables.long import LongColumns
from colonnade.experiments.tables.numbers import floats, points_in_doubt
from colonnade.experiments.tables.scan import ENDS
from colonnade.experiments.tables.text_columns import TextColumns
from colonnade.experiments.tables.times import LIKE_DATE, MICROSECONDS, NUMBERS, Times, read_instants
from colonnade.experiments.tables.values import ValueReader
from colonnade.settings import ReadOptions

Method = TypeVar("Method", bound=Callable[..., Any])
Cells = TextColumns | typed.TypedColumns | LongColumns
DEFAULTS = ReadOptions()
KINDS: tuple[str, ...] = ("number", "date", "duration", "text", "ignored")
# An upgraded estimator reads text with no regard to our spellings, and any date or duration as days.
KINDS += ("verbatim", "days")
NUMBERED = (
    "Without a header a column is known by its place, so new rows need every column where training had it, "
    "even the target's, which may be empty."
)


def open_table(
    path: Path, options: ReadOptions = DEFAULTS, empty_rows: bool = False, keep_totals: bool = False
) -> "Table":
    """Open delimited text (plain or gzipped), an xlsx workbook, a Parquet file or a LIBSVM file.

    Only its header is read as yet. `empty_rows` keeps the rows that have no value, for where a row is known
    only by its position. `keep_totals` is for rows to predict, of which none is left out as a total.
    """
    options = resolved(options, str(path))
    if (suffix := path.suffix.lower()) in UNREAD and not is_libsvm(path):
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV, xlsx or Parquet.")
    with within_memory(path):
        cells = typed.read_typed(path)
        return Table(
            str(path),
            TextColumns(path, options, empty_rows, keep_totals) if cells is None else cells,
            options,
        )


def read_table(path: Path, options: ReadOptions = DEFAULTS, **how: bool) -> "Table":
    """As `open_table`, with all its rows and columns read."""
    table = open_table(path, options, **how)
    table.want(table.columns)
    len(table)
    return table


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
    def __init__(self, name: str, cells: Cells, options: ReadOptions) -> None:
        self.name, self.columns, self.options = name, list(cells.names), options
        self._cells, whole = cells, cells.whole if isinstance(cells, LongColumns) else cells
        self._values = ValueReader(options, cells.names, partial(_points_in_doubt, whole))
        self._ids: set[str] = set()
        self._void: np.ndarray | None = None

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str, options: ReadOptions = DEFAULTS) -> "Table":
        """A table of data that is already typed."""
        cells = typed.TypedColumns(
            name, list(map(str, frame.columns)), len(frame), lambda at: frame.iloc[:, at]
        )
        return cls(name, cells, resolved(options, name))

    @_within_memory
    def __len__(self) -> int:
        return len(self._cells)

    def __bool__(self) -> bool:
        return True

    @cached_property
    def notes(self) -> list[str]:
        return list(self._cells.notes)

    @property
    def sha256(self) -> str:
        """Of its file. A frame has none."""
        return self._cells.sha256

    @property
    def separator(self) -> str | None:
        return self._cells.separator

    @property
    def totals(self) -> np.ndarray:
        """A mask of the rows that look like totals, and were kept."""
        lines = self._cells.lines
        return np.zeros(len(self), bool) if lines is None else np.isin(lines, self._cells.totals)

    def want(self, names: Iterable[str]) -> None:
        """Say which columns will be asked for, in any letter case, so that one pass holds them all."""
        if isinstance(self._cells, TextColumns):
            folded = set(map(fold, names))
            self._cells.want(name for name in self.columns if fold(name) in folded)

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
        if self._cells.separator and len(self.columns) == 1:
            message += (
                f" If that is several names, give their separator, as in {option('separator', 'space')}."
            )
        hint = NUMBERED if self.options.no_header else self._cells.hint
        raise InputError(f"{message} {self._header_below(name) or hint}".strip())

    def key(self, key: Key | None) -> list[str]:
        """The columns that hold the IDs."""
        return list(dict.fromkeys(map(self.find, key_columns(key, self.columns))))

    def has(self, key: Key | None) -> bool:
        return bool(key) and set(map(fold, key_columns(key, self.columns))) <= set(map(fold, self.columns))

    @_within_memory
    def identifiers(self, key: Key, repeats: bool = False) -> Ids:
        """Each row's ID as a piece of text. They are distinct, unless `repeats` are allowed."""
        self.want(names := self.key(key))
        ids = read_ids([self._words(name) for name in names], repeats)
        self._ids.update(names)
        return ids

    @_within_memory
    def times(self, key: Key) -> Times:
        """Each row's, from a column of dates or of numbers. They may repeat."""
        self.want([name := self.find(key)])
        cells = self._cells[name] if self._cells.lines is None else pa.nulls(0)
        if pa.types.is_timestamp(cells.type) and not (cells.null_count or self.options.time_zone):
            first = read_instants(self._column(name, cells[:1]))[1]  # all have its zone
            return Times(
                cells.cast(pa.timestamp("us"), safe=False).view(pa.int64()).to_numpy() / MICROSECONDS, first
            )
        column = self._words(name)
        if self.options.date_format or LIKE_DATE.fullmatch(column.written[0].as_py()):
            ticks, styles = read_instants(column)
            return Times(ticks / MICROSECONDS, styles)
        kind, values = self._values.feature(self._column(name), None)
        if values is None or kind == "text":
            raise InputError(
                f"{self.name}: --align time needs dates or numbers in the ID column {name!r}. If they are "
                f"dates, give their format, such as {option('date_format', '%H:%M:%S')}."
            )
        if (missing := np.isnan(values)).any():
            raise InputError(f"{column.first(missing)} is no time. Fill it in, or remove the row.")
        return Times(values, frozenset([NUMBERS]))

    def widened(self, rows: Mapping[str, tuple[str, np.ndarray]], held: dict[str, pa.Array]) -> "Table":
        """A table whose every column is some rows of one of these. See `LongColumns`."""
        assert not isinstance(self._cells, LongColumns)
        return Table(self.name, LongColumns(self._cells, rows, held), self.options)

    def written_ids(self, key: Key | None) -> np.ndarray | None:
        """The IDs for showing, whatever they are, if the table has them."""
        if not self.has(key):
            return None
        self.want(self.key(key))
        parts = [self._words(name).written for name in self.key(key)]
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
        self.want(names)
        return {name: self._column(name).cells.to_pylist() for name in names}

    def spelled(self, name: str, rows: np.ndarray | None = None) -> pd.Series:
        """The cells as they are written, None where missing."""
        column = self._column(name)
        column = column if rows is None else replace(column, cells=column.cells.take(rows))
        return pd.Series(mapped(column.text), dtype=object, name=name)

    def sorted_by(self, name: str) -> tuple[list[str], np.ndarray]:
        """The distinct cells whatever their letter case, in order, and each row's place among them."""
        coded = (column := self._words(name)).written.dictionary_encode()
        cells, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        if "" in cells:
            raise InputError(
                f"{column.first(codes == cells.index(''))} is empty. Fill it in, or remove the row."
            )
        spelt = {fold(cell): cell for cell in sorted(cells, reverse=True)}
        places = {own: at for at, own in enumerate(sorted(spelt, key=natural))}
        return [spelt[own] for own in places], np.array([places[fold(cell)] for cell in cells])[codes]

    @_within_memory
    def codes(self, name: str) -> np.ndarray:
        """A number for each distinct cell, whatever its letter case, and NaN for an empty one."""
        text = pc.utf8_lower(self._column(name).written)
        return floats(without(text, flags(pc.equal(text, ""))).dictionary_encode().indices)

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self._cells.lines is None else f"line {self._cells.lines[row]}"

    def places(self, name: str, rows: np.ndarray) -> str:
        """Where the first few of these rows are, for a message."""
        return self._column(name).places(np.isin(np.arange(len(self)), rows))

    def forget(self) -> None:
        """Free the cells that are held. Any that are asked for later are read again."""
        if isinstance(self._cells, TextColumns):
            self._cells.forget()

    def afresh(self, notes: Iterable[str] = ()) -> "Table":
        """The same cells with notes of its own, for one of several parties in a process."""
        table = copy(self)
        table.notes = list(notes)
        return table

    def voiding(self, rows: np.ndarray | None) -> "Table":
        """The same table, with the labels and features of the masked rows read as missing."""
        table = copy(self)
        table.notes, table._void = self.notes, rows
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
        self.want(name for name in names if kinds is None or kinds.get(name) != "ignored")
        for name in names:
            kind = None if kinds is None else kinds.get(name)
            if kinds is not None and kind not in KINDS:
                raise InputError(f"{self.name}: the model records no known kind for the column {name!r}")
            found[name], values = "ignored", None
            if kind != "ignored":
                found[name], values = self._feature(self.find(name), kind)
            data[name] = np.full(len(self), np.nan) if values is None else values
        return data, found

    @_within_memory
    def raw(self) -> pd.DataFrame:
        """Every cell as text that default options read back to the same value, None where missing.

        A column already fetched by `ids` is kept exactly as written.
        """
        self.want(self.columns)
        return pd.DataFrame({name: pd.Series(self._clean(name), dtype=object) for name in self.columns})

    def _clean(self, name: str) -> np.ndarray:
        column = self._column(name)
        return mapped(column.written) if name in self._ids else self._values.clean_text(column)

    def _feature(self, name: str, kind: str | None) -> tuple[str, np.ndarray | None]:
        if kind == "verbatim" and self._cells.lines is None:  # with no trimming, which is for files of text
            words = mapped(self._cells.as_words(name).cast(pa.large_string()))
            words[(words == "") | (False if self._void is None else self._void)] = None
            return kind, words
        if kind == "text" or (kind is None and self._values.is_category(name)):
            return self._values.feature(self._voided(self._words(name)), "text")
        cells = self._cells[name]
        timed = typed.time_kind(cells)
        if (timed and kind == "days") or (timed == "date" and kind in ("date", None)):
            return "date", self._values.feature(
                self._voided(self._column(name, typed.days(cells))), "number"
            )[1]
        if timed == "duration" and kind == "number":
            self._announce(
                f"{self.name}: column {name!r} holds durations, but the model was trained on plain "
                f"numbers, so they are counted in the file's unit ({cells.type.unit})"
            )
        if timed == "duration" and kind not in (None, "duration"):
            cells = typed.plain(cells)
        return self._values.feature(
            self._voided(self._column(name, cells)), "number" if kind == "days" else kind
        )

    def _words(self, name: str) -> Column:
        return self._column(name, self._cells.as_words(self.find(name)))

    def _column(self, name: str, cells: pa.Array | None = None) -> Column:
        """`cells` take the place of its own."""
        name = self.find(name)
        cells, options = self._cells[name] if cells is None else cells, self.options
        if timed := typed.time_kind(cells) == "duration":
            cells = typed.seconds(cells)
        if self._cells.lines is None:
            try:
                options, cells = typed.options_for(cells, options), typed.plain(cells)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise InputError(
                    f"{self.name}: column {name!r} holds neither numbers, dates nor text"
                ) from None
        lines = self._cells.lines_of(name) if isinstance(self._cells, LongColumns) else self._cells.lines
        return Column(self.name, name, cells, lines, options, self._announce, timed)

    def _voided(self, column: Column) -> Column:
        if self._void is None:
            return column
        return replace(column, cells=pc.if_else(self._void, None if column.typed else "", column.cells))

    def _announce(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _header_below(self, name: str) -> str:
        """Advice for when a title was taken as the header, and the wanted name is among the first cells."""
        if isinstance(self._cells, TextColumns) and not self.options.no_header:
            for line in self._cells.scan.lines[:20].tolist():
                if fold(name) in map(fold, self._cells.scan.row(line).values()):
                    return f"If line {line} is the header, use {option('skip_rows', line - 1)}."
        return ""


def _points_in_doubt(cells: Cells) -> bool:
    if not isinstance(cells, TextColumns):
        return False
    return points_in_doubt(cells.scan.cells(cells.scan.lines[:ENDS]), cells.separator)
