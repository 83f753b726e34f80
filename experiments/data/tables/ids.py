"""IDs: distinct pieces of text, put in order and matched without becoming Python objects.

Where every ID is a whole number in its plainest spelling, they are held as integers, which order and match
as their text would, several times faster.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import Column, flags, shown
from colonnade.experiments.data.tables.options import option

BATCH = 2**18  # IDs that are copied at once


@dataclass(frozen=True, eq=False)
class Ids:
    """Indexes like a NumPy array of strings, and becomes one by `np.asarray`."""

    cells: pa.Array  # int64, none negative; or text

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: np.ndarray) -> "Ids":
        return Ids(self.cells.filter(rows) if rows.dtype == bool else self.cells.take(rows))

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
        if self.whole:
            return np.argsort(self.cells.to_numpy())
        keys = pa.record_batch({"length": pc.utf8_length(self.cells), "text": self.cells})
        order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")])
        return np.asarray(order.to_numpy().view(np.int64))

    def is_distinct(self) -> bool:
        batches = (self.cells.take(self.order[at : at + BATCH + 1]) for at in range(0, len(self), BATCH))
        return not any(pc.any(pc.equal(batch[1:], batch[:-1])).as_py() for batch in batches)

    def places_of(self, wanted: "Ids") -> np.ndarray:
        """Where each wanted ID is among these, or -1."""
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
            return Ids(pa.concat_arrays([self.cells, others.cells]))
        return Ids(pa.concat_arrays([self.text, pc.utf8_replace_slice(others.text, 0, 0, mark)]))

    def loosely(self) -> pa.Array:
        """Without letter case, leading zeros or a trailing .0, which a spreadsheet may have changed."""
        return pc.utf8_ltrim(pc.replace_substring_regex(pc.utf8_lower(self.text), r"\.0$", ""), "0")


def read_ids(column: Column) -> Ids:
    """No word means "missing" here: NA is somebody's ID."""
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
    ids = Ids(_as_integers(cells, whole) or column.written)
    if not ids.is_distinct():
        text = np.asarray(ids)
        repeated = [(cell, count) for cell, count in Counter(text).items() if count > 1]
        samples = "; ".join(
            f"{shown(cell)} {count} times ({column.places(text == cell)})" for cell, count in repeated[:3]
        )
        raise InputError(
            f"{column.file}: the ID column {column.name!r} has {len(repeated)} repeated ID(s) in "
            f"{rows} rows: {samples}. Each row needs an ID of its own."
        )
    return ids


def _as_integers(cells: pa.Array, whole: bool) -> pa.Array | None:
    if whole or all(
        pc.all(pc.match_substring_regex(part, "^(?:0|[1-9][0-9]*)$")).as_py() for part in (cells[:50], cells)
    ):
        with contextlib.suppress(pa.ArrowInvalid):  # too long
            return cells.cast(pa.int64())
    return None
