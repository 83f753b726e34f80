"""IDs: pieces of text, put in order and matched without becoming Python objects.

A key of several columns, such as a store and a day, is joined into one piece. Where every ID is a whole
number in its plainest spelling, they are held as integers, which order and match as their text would, several
times faster. IDs that hold times keep their spelling for showing, and are ordered and matched as instants.
"""

import contextlib
import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables.column import Column, flags, shown
from colonnade.experiments.tables.files import option
from colonnade.experiments.tables.times import DOUBTFUL, instants_if_any
from colonnade.settings import ReadOptions

BATCH = 2**18  # IDs that are copied at once
REPEATS = (
    "Each row needs an ID of its own. If a party has several rows for an ID, such as transactions, train "
    "with --many summarize; if it takes several columns to name a row, use --id COL,COL."
)
REPEATED_TIMES = (
    "Each row needs an ID of its own. If this is a log with a row for each sensor and time, give its "
    "[[agent]] "
    'such as long = { agent = "sensor", column = "quantity", value = "reading" }. If it takes several '
    "columns to name a row, use --id COL,COL."
)
Key = str  # a column's name, or several as a line of CSV
JOINT = "\x1f"  # between the cells of a row's key: ASCII's unit separator


@dataclass(frozen=True, eq=False)
class Ids:
    """Indexes like a NumPy array of strings, and becomes one by `np.asarray`."""

    cells: pa.Array  # int64, none negative; or text
    timed: "Ids | None" = None  # the same IDs with their times in one spelling: microseconds, for one column
    styles: frozenset[str] = frozenset()  # in which those were written

    @classmethod
    def of_text(cls, ids: "Ids | np.ndarray", options: ReadOptions, file: str = "") -> "Ids":
        """From IDs as they travel. Those after a space are a test file's."""
        if isinstance(ids, Ids):
            return ids
        text = pa.array(ids, pa.large_string())
        if (marked := flags(pc.starts_with(text, " "))).any():
            own, tested = ids[~marked], np.array([id[1:] for id in ids[marked]], object)
            return cls.of_text(own, options, file).followed_by(cls.of_text(tested, options, file), " ")
        parts = pc.split_pattern(text, JOINT)
        widths = pc.list_value_length(parts).unique().to_pylist()
        cells = [pc.list_element(parts, at) for at in range(widths[0] if len(widths) == 1 else 0)]
        return _with_times(text, [Column(file, "ID", own, None, options, lambda _: None) for own in cells])

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: np.ndarray) -> "Ids":
        cells = self.cells.filter(rows) if rows.dtype == bool else self.cells.take(rows)
        return Ids(cells, None if self.timed is None else self.timed[rows], self.styles)

    def __iter__(self) -> Iterator[str]:
        return (id for batch in self.batches() for id in batch.to_pylist())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.text.to_numpy(zero_copy_only=False), dtype)

    def tolist(self) -> list[str]:
        return list(self)

    @property
    def whole(self) -> bool:
        return bool(pa.types.is_integer(self.cells.type))

    @property
    def text(self) -> pa.Array:
        return self.cells.cast(pa.large_string())

    def batches(self) -> Iterator[pa.Array]:
        return (self.cells.slice(at, BATCH).cast(pa.large_string()) for at in range(0, len(self), BATCH))

    @cached_property
    def order(self) -> np.ndarray:
        """Shorter IDs first, then by character, so that numbers come in their own order."""
        if self.timed is not None:
            return self.timed.order
        if self.whole:
            return np.argsort(self.cells.to_numpy())
        keys = pa.record_batch({"length": pc.utf8_length(self.cells), "text": self.cells})
        order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")])
        return np.asarray(order.to_numpy().view(np.int64))

    @property
    def compared(self) -> "Ids":
        return self if self.timed is None else self.timed

    def is_distinct(self) -> bool:
        if self.timed is not None:
            return self.timed.is_distinct()
        batches = (self.cells.take(self.order[at : at + BATCH + 1]) for at in range(0, len(self), BATCH))
        return not any(pc.any(pc.equal(batch[1:], batch[:-1])).as_py() for batch in batches)

    def places_of(self, wanted: "Ids") -> np.ndarray:
        """Where each wanted ID is among these, or -1."""
        if self.timed is not None and wanted.timed is not None:
            return self.timed.places_of(wanted.timed)
        if self.whole and wanted.whole:
            own, theirs = self.cells.to_numpy(), wanted.cells.to_numpy()
            places = self.order[np.searchsorted(own[self.order], theirs).clip(max=len(own) - 1)]
            return np.where(own[places] == theirs, places, -1)
        # A hash table of all the IDs would be several times their size, so it is built for a part at a time.
        text, places, step = wanted.text, np.full(len(wanted), -1), max(BATCH, len(self) // 4 + 1)
        for start in range(0, len(self), step):
            found = pc.index_in(text, self.cells.slice(start, step).cast(text.type)).fill_null(-1).to_numpy()
            places[found >= 0] = found[found >= 0] + start
        return places

    def followed_by(self, others: "Ids", mark: str = "") -> "Ids":
        """These, then the others with `mark` in front of each."""
        if self.whole and others.whole and not mark:
            cells = [self.cells, others.cells]
        else:
            cells = [self.text, pc.utf8_replace_slice(others.text, 0, 0, mark)]
        timed = (
            None if self.timed is None or others.timed is None else self.timed.followed_by(others.timed, mark)
        )
        return Ids(pa.concat_arrays(cells), timed, self.styles | others.styles)

    def loosely(self) -> pa.Array:
        """Without letter case, leading zeros or a trailing .0, which a spreadsheet may have changed."""
        text = pc.replace_substring_regex(pc.utf8_lower(self.text), rf"\.0({JOINT}|$)", r"\1")
        return pc.utf8_ltrim(pc.replace_substring_regex(text, f"{JOINT}0+", JOINT), "0")

    def grouped(self) -> tuple["Ids", np.ndarray]:
        """Of IDs that may repeat: each once, in the order of first appearance, and each row's place there."""
        groups = self.compared.cells.dictionary_encode().indices.to_numpy().astype(np.int64)
        return self[np.diff(np.maximum.accumulate(groups), prepend=-1) > 0], groups


def read_ids(columns: Sequence[Column], repeats: bool = False) -> Ids:
    """From a key's columns. No word means "missing" here: NA is somebody's ID."""
    parts = [_filled(column) for column in columns]
    ids = _with_times(parts[0].cells if len(parts) == 1 else joined([part.text for part in parts]), columns)
    if repeats or ids.is_distinct():
        return ids
    distinct, groups = ids.grouped()
    counts, first = np.bincount(groups), columns[0]
    repeated = np.flatnonzero(counts > 1)
    samples = "; ".join(
        f"{shown(spoken(id))} {counts[at]} times ({first.places(groups == at)})"
        for at, id in zip(repeated[:3], distinct[repeated[:3]], strict=True)
    )
    names = ", ".join(repr(column.name) for column in columns)
    raise InputError(
        f"{first.file}: the {'key' if parts[1:] else 'ID column'} {names} has {len(repeated)} repeated ID(s) "
        f"in {len(ids)} rows: {samples}. {REPEATED_TIMES if ids.timed and not parts[1:] else REPEATS}"
    )


def _with_times(cells: pa.Array, columns: Sequence[Column]) -> Ids:
    found = [instants_if_any(column) for column in columns]
    styles = frozenset(style for _, own in found for style in own)
    if DOUBTFUL in styles or all(ticks is None for ticks, _ in found):
        return Ids(cells, None, styles)
    if len(columns) == 1:
        return Ids(cells, Ids(pa.array(found[0][0])), styles)
    parts = (
        column.written if ticks is None else pa.array(ticks.view("M8[us]")).cast(pa.large_string())
        for column, (ticks, _) in zip(columns, found, strict=True)
    )
    return Ids(cells, Ids(joined(list(parts))), styles)


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """Each row's key, from the text of its columns. The joint itself is invisible, and counts as a space."""
    clean = (pc.replace_substring(part, JOINT, " ") for part in parts)
    return pc.binary_join_element_wise(*clean, pa.scalar(JOINT, pa.large_string()))


def _filled(column: Column) -> Ids:
    cells, rows = column.cells, len(column.cells)
    whole = pa.types.is_integer(cells.type) and not cells.null_count and pc.min(cells).as_py() >= 0
    if not whole and (empty := flags(pc.equal(cells := column.written, ""))).any():
        fix = "Fill them in, or remove the rows."
        if column.lines is not None:
            skip = option("skip_lines", int(column.lines[empty.argmax()]))
            fix += f" If the line is a units or totals row, use {skip}."
        raise InputError(
            f"{column.file}: the ID column {column.name!r} is empty in {empty.sum()} of {rows} rows "
            f"({column.places(empty)}). {fix}"
        )
    return Ids(_as_integers(cells, whole) or column.written)


def _as_integers(cells: pa.Array, whole: bool) -> pa.Array | None:
    if whole or all(
        pc.all(pc.match_substring_regex(part, "^(?:0|[1-9][0-9]*)$")).as_py() for part in (cells[:50], cells)
    ):
        with contextlib.suppress(pa.ArrowInvalid):  # too long
            return cells.cast(pa.int64())
    return None


def key_columns(key: Key | None, header: Iterable[str] = ()) -> list[str]:
    """A name that the header has is one column, whatever commas it holds."""
    if "," not in (name := key or "") or name.strip().lower() in map(str.lower, header):
        return [name] if name else []
    cells = next(csv.reader(name.splitlines(), skipinitialspace=True))
    return list(dict.fromkeys(cell.strip() for cell in cells if cell.strip())) or [name]


def key_names(key: Key | None) -> list[str]:
    """Every column that a key may mean, before the header is known."""
    return [key, *key_columns(key)] if key else []


def spoken(id: str) -> str:
    """An ID as a message gives it."""
    return id.replace(JOINT, ", ")
