"""A user's table, whose columns are typed only when asked for.

Training infers each column's kind, and prediction is told it, so that a value never depends on which other
rows are in the file. Every failure is an InputError that names the file; every guess is in `notes`.
"""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables import files, layout
from colonnade.experiments.data.tables.column import (
    AmbiguousError,
    Column,
    flags,
    fold,
    mapped,
    matches,
    shown,
)
from colonnade.experiments.data.tables.dates import iso_text, read_dates
from colonnade.experiments.data.tables.numbers import EITHER_WAY, bare, floats, read_numbers
from colonnade.experiments.data.tables.options import ReadOptions, option, resolved
from colonnade.experiments.data.tables.totals import without_totals

DEFAULTS = ReadOptions()


def read_table(path: Path, options: ReadOptions = DEFAULTS, empty_rows: bool = False) -> "Table":
    """Read delimited text (plain or gzipped), an xlsx workbook or a Parquet file.

    `empty_rows` keeps the rows that have no value, for where a row is known only by its position.
    """
    path, file = Path(path), str(path)
    options = resolved(options, file)
    if path.suffix.lower() in files.PARQUET:
        data = files.read_parquet(path, head_only=False)
        return Table._from_columns(file, data.column_names, data.columns, options)
    rows = files.read_rows(path, options, head_only=False)
    header = layout.find_header(file, rows)
    notes = rows.notes + header.notes
    columns, lines = layout.find_data(file, rows, header, options, notes)
    columns, lines = without_totals(file, columns, lines, options, notes)
    if empty_rows:
        columns, lines = layout.with_empty_rows(file, rows, header, columns, lines, options, notes)
    return Table(file, columns, options, notes, lines, rows.separator, rows.hint)


def read_header(path: Path, options: ReadOptions = DEFAULTS) -> list[str]:
    """The names that `read_table` would give, from the first lines alone."""
    path, file = Path(path), str(path)
    options = resolved(options, file)
    if path.suffix.lower() in files.PARQUET:
        return list(layout.named(file, files.read_parquet(path, head_only=True).column_names))
    return list(layout.find_header(file, files.read_rows(path, options, head_only=True)).names)


class Table:
    def __init__(
        self,
        name: str,
        cells: Mapping[str, Any],
        options: ReadOptions,
        notes: list[str],
        lines: np.ndarray | None = None,
        separator: str | None = None,
        hint: str = "",
    ) -> None:
        self.name = name
        self.columns = list(cells)
        self.notes = notes
        self._cells = cells
        self._options = options
        self._lines = lines
        self._separator = separator
        self._hint = hint
        self._ids: set[str] = set()

    def __len__(self) -> int:
        return len(self._cells[self.columns[0]])

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str) -> "Table":
        """A table of data that is already typed."""
        return cls._from_columns(
            name, list(map(str, frame.columns)), [cells for _, cells in frame.items()], DEFAULTS
        )

    @classmethod
    def _from_columns(cls, file: str, header: list[str], columns: list[Any], options: ReadOptions) -> "Table":
        names = layout.named(file, header)
        if not len(columns[0]):
            raise InputError(f"{file} has no rows")
        notes = [layout.index_note(file, at) for at in sorted(set(range(len(header))) - set(names.values()))]
        return cls(file, {name: columns[at] for name, at in names.items()}, options, notes)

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

    def ids(self, name: str) -> np.ndarray:
        """The column as distinct pieces of text. No word means "missing" here: NA is somebody's ID."""
        column = self._column(name)
        if (empty := flags(pc.equal(column.written, ""))).any():
            fix = "Fill them in, or remove the rows."
            if self._lines is not None:
                skip = option("skip_lines", int(self._lines[empty.argmax()]))
                fix += f" If the line is a units or totals row, use {skip}."
            raise InputError(
                f"{self.name}: the ID column {column.name!r} is empty in {empty.sum()} of {len(self)} rows "
                f"({column.places(empty)}). {fix}"
            )
        ids = column.written.to_numpy(zero_copy_only=False)
        if len(column.written.unique()) < len(ids):
            repeated = [(cell, count) for cell, count in Counter(ids).items() if count > 1]
            samples = "; ".join(
                f"{shown(cell)} {count} times ({column.places(ids == cell)})" for cell, count in repeated[:3]
            )
            raise InputError(
                f"{self.name}: the ID column {column.name!r} has {len(repeated)} repeated ID(s) in "
                f"{len(self)} rows: {samples}. Each row needs an ID of its own."
            )
        self._ids.add(column.name)
        return ids

    def labels(self, name: str) -> pd.Series:
        """Float64 with NaN if the column is numeric, else text with None."""
        column = self._column(name)
        numbers = None if self._is_category(column) else self._numbers(column, trained=False)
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

    def spelled(self, name: str) -> pd.Series:
        """The cells as they are written, None where missing."""
        return pd.Series(mapped(self._column(name).text), dtype=object, name=name)

    def features(
        self, names: Sequence[str], kinds: Mapping[str, str] | None = None
    ) -> tuple[pd.DataFrame, dict[str, str]]:
        """The columns, and the kind of each: number, date, text or ignored. Given kinds are obeyed."""
        data, found = {}, {}
        for name in names:
            kind = None if kinds is None else kinds.get(name)
            if kinds is not None and kind not in ("number", "date", "text", "ignored"):
                raise InputError(f"{self.name}: the model records no known kind for the column {name!r}")
            found[name], values = ("ignored", None) if kind == "ignored" else self._feature(name, kind)
            values = np.full(len(self), np.nan) if values is None else values
            data[name] = pd.Series(values, dtype=values.dtype, copy=False)
        return pd.DataFrame(data, index=pd.RangeIndex(len(self)), copy=False), found

    def raw(self) -> pd.DataFrame:
        """Every cell as text that default options read back to the same value, None where missing.

        A column already fetched by `ids` is kept exactly as written.
        """
        return pd.DataFrame({name: pd.Series(self._clean(name), dtype=object) for name in self.columns})

    def _column(self, name: str) -> Column:
        name = self.find(name)
        cells = self._cells[name]
        if self._lines is None:
            try:
                cells = files.from_typed(cells)
            except pa.ArrowException:
                raise InputError(
                    f"{self.name}: column {name!r} holds neither numbers, dates nor text"
                ) from None
        return Column(self.name, name, cells, self._lines, self._options, self._announce)

    def _announce(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _header_below(self, name: str) -> str:
        """Advice for when a title was taken as the header, and the wanted name is among the first cells."""
        if self._lines is not None:
            for cells in self._cells.values():
                for line, cell in zip(self._lines, cells[:20].to_pylist(), strict=False):
                    if fold(cell) == fold(name):
                        return f"If line {line} is the header, use {option('skip_rows', int(line) - 1)}."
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
        if self._lines is None:
            return False
        cells = pa.concat_arrays([cells[:200] for cells in self._cells.values()])
        if self._separator != ";" and not pc.any(pc.match_substring(cells, ",")).as_py():
            return False
        cells = bare(cells)
        clear = ~matches(cells, EITHER_WAY)
        commas = (clear & matches(cells, r"[+-]?[\d. ]*,\d+|[+-]?\d{1,3}(\.\d{3}){2,}")).any()
        points = (clear & matches(cells, r"[+-]?[\d, ]*\.\d+")).any()
        return bool(commas or (self._separator == ";" and not points))

    def _numbers(self, column: Column, trained: bool) -> pa.Array | None:
        return read_numbers(column, trained, lambda: self._points_in_doubt)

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
        column = self._column(name)
        trained = kind is not None
        if kind == "text" or (not trained and self._is_category(column)):
            return "text", mapped(column.text, fold)
        if kind != "number" and (days := read_dates(column, trained)) is not None:
            column.note("holds dates, read as days since 1970")
            return "date", days
        if (numbers := self._numbers(column, trained)) is not None:
            values = self._floats(numbers)
            if (infinite := np.isinf(values)).any():
                first = column.place(int(infinite.argmax()))
                column.note(f"has {infinite.sum()} infinite value(s), the first on {first}, read as missing")
                values[infinite] = np.nan
            if not trained and np.isnan(values).all():
                column.note("is empty, and is ignored")
                return "ignored", None
            if not trained and len(values) >= 20 and values[0] in (0, 1) and (np.diff(values) == 1).all():
                column.note(
                    "counts the rows, and is used as a number. If it is an ID, leave it out (--drop)."
                )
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
