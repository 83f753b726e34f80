"""An agent's columns of new rows, read as its stored part says: a table at a time, or a row at a time.

The ranges that it trained on stay in that part. A note on values far outside them holds counts alone, since
it travels.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.columns import Encoder, NumberColumn, TextColumn
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.experiments.data.by_time import latest
from colonnade.experiments.data.columns import ids_of, summaries_of
from colonnade.experiments.tables import (
    CellReader,
    Ids,
    Row,
    Table,
    Times,
    as_frame,
    check_styles,
    key_names,
    listed,
)
from colonnade.settings import ReadOptions

# In widths of the training range. A long tail puts a few rows past the first, but hardly any past the second.
FAR, VERY_FAR = 3, 20
MANY = 0.05  # of the rows

Schema = dict[str, Any]  # what an agent's stored part says of its file


def kinds_in_file(schema: Schema) -> dict[str, str]:
    """The columns that the agent reads, which are not those of its model if it summarizes."""
    return dict((schema.get("many") or schema)["columns"])


def quotable(schema: Schema) -> list[str]:
    """What an agent may quote when it redacts its messages."""
    return [*schema["columns"], *kinds_in_file(schema), *key_names(schema["id"])]


def new_columns(
    table: Table, schema: Schema, encoder: Encoder, keyed: bool, wanted: Times | None = None
) -> tuple[pd.DataFrame, Ids | None, np.ndarray | None]:
    """The model's columns, and with `keyed` their rows' IDs. Otherwise the rows are the table's.

    An agent that aligns by time has rows for the times that are `wanted`, and also returns the place of each.
    """
    kinds, many = kinds_in_file(schema), schema.get("many")
    if keyed and not schema["id"]:
        raise InputError("the run was trained without --id, so files can be matched only by --align order")
    cells = table.arrays(list(kinds), kinds)[0]
    for name, values in cells.items():
        if len(values) > 1 and kinds[name] != "ignored" and pd.isna(values).all():
            table.notes.append(f"{table.name}: column {name!r} is empty, so every value counts as missing")
    ids = ids_of(table, schema["id"], bool(many)) if keyed else None
    arrays = summaries_of(table, cells, schema["id"], many, keyed, quote=False) if many else cells
    places = None
    if wanted is not None:
        times = table.times(schema["id"])
        check_styles({table.name: times.styles, "the rows to predict": wanted.styles})
        arrays, places = latest(times, cells, wanted, schema["window"])
    if len(arrays) > len(schema["columns"]):  # an upgraded estimator may use only some of its summaries
        arrays = {name: arrays[name] for name in schema["columns"]}
    rows = len(ids or table) if places is None else int(places.max()) + 1
    frame = as_frame(dict(zip(schema["columns"], arrays.values(), strict=True)), rows)
    for (name, column), known in zip(frame.items(), encoder.columns, strict=True):
        if isinstance(known, TextColumn) and (
            rare := (column.notna() & ~column.isin([*known.categories, *known.rarer])).sum()
        ):
            table.notes.append(_unseen_note(table.name, str(name), rare))
    table.notes += range_notes(table.name, frame, schema.get("ranges", {}))
    return frame, ids, places


class OwnRows:
    """For a stream. A row gets the values that it would get in a table, and only counts are kept of it."""

    def __init__(self, schema: Schema, encoder: Encoder, options: ReadOptions, file: str) -> None:
        if schema.get("many"):
            raise InputError(
                f"{schema['name']} summarizes all the rows of an ID (--many), which a stream cannot wait "
                "for; predict without --stream"
            )
        self._file, self._encoder, self._names = file, encoder, list(schema["columns"])
        self._cells, ranges = CellReader(file, schema["columns"], options), schema.get("ranges", {})
        self._ranges = [(at, *ranges[name]) for at, name in enumerate(self._names) if name in ranges]
        known = enumerate(encoder.columns)
        self._categories = [
            (at, {None, *own.categories, *own.rarer}) for at, own in known if isinstance(own, TextColumn)
        ]
        self._rows = self._far_rows = 0
        self._far, self._very_far, self._unseen = Counter[int](), set[int](), Counter[int]()

    def read(self, row: Row) -> Rows:
        return self._encoder.row(self.values(row))

    def values(self, row: Row) -> list[Any]:
        """A float or text for each column, or None. A bad row is an InputError, and changes nothing."""
        values, far = self._cells.read(row), False
        for at, low, high in self._ranges:
            if (value := values[at]) is not None and not low <= value <= high:
                outside = max(low - value, value - high) / (high - low)
                self._far[at] += outside > FAR
                far |= outside > FAR
                if outside > VERY_FAR:
                    self._very_far.add(at)
        for at, categories in self._categories:
            if values[at] not in categories:
                self._unseen[at] += 1
        self._rows, self._far_rows = self._rows + 1, self._far_rows + far
        return values

    def notes(self, ended: bool = True) -> list[str]:
        """On the rows so far. While more may come, a few far values are not yet many."""
        rows = self._rows if ended else max(self._rows, 100)
        notes = [
            _unseen_note(self._file, self._names[at], count) for at, count in sorted(self._unseen.items())
        ]
        far = self._very_far | {at for at, count in self._far.items() if count > MANY * rows}
        if names := [self._names[at] for at in sorted(far)]:
            notes.append(range_note(self._file, names, self._far_rows, self._rows))
        return [*self._cells.notes.values(), *notes]


def _unseen_note(file: str, name: str, count: int) -> str:
    return f"{file}: column {name!r} has {count:,} value(s) of a rare or unseen category"


def training_ranges(names: Iterable[str], encoder: Encoder) -> dict[str, list[float]]:
    """The lowest and the highest value of each numeric column that varies, wild cells apart."""
    ranges = {}
    for name, column in zip(names, encoder.columns, strict=True):
        fences = column.tail or column.fences if isinstance(column, NumberColumn) else None
        if fences and fences.least < fences.most:
            ranges[name] = [fences.least, fences.most]
    return ranges


def range_notes(file: str, frame: pd.DataFrame, ranges: Mapping[str, Sequence[float]]) -> list[str]:
    names, rows = [], np.zeros(len(frame), bool)
    for name, (low, high) in ranges.items():
        values = frame[name].to_numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            outside = np.maximum(low - values, values - high) / (high - low)
        if (outside > VERY_FAR).any() or (outside > FAR).sum() > MANY * len(values):
            names.append(name)
            rows |= outside > FAR
    return [range_note(file, names, int(rows.sum()), len(rows))] if names else []


def range_note(file: str, names: list[str], far: int, rows: int) -> str:
    return (
        f"{file}: {far:,} of {rows:,} row(s) have values far outside the training range in "
        f"{listed(names)}, so their predictions may be far off. Check that this is the right agent's file, "
        "in the same units; name any code for a missing value with --missing."
    )
