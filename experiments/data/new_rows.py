"""An agent's columns of new rows, read as its stored part says: a table at a time, or a row at a time."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.columns import Encoder, TextColumn
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.experiments.data.own_columns import ids_of, summaries_of
from colonnade.experiments.data.ranges import FAR, MANY, VERY_FAR, range_note, range_notes
from colonnade.experiments.data.tables.cells import CellReader
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.keys import key_names
from colonnade.experiments.data.tables.lines import Row
from colonnade.experiments.data.tables.options import ReadOptions
from colonnade.experiments.data.tables.table import Table, as_frame

About = Mapping[str, Any]  # what an agent's part says of its file


def kinds_in_file(about: About) -> dict[str, str]:
    """The columns that the agent reads, which are not those of its model if it summarizes."""
    return dict((about.get("many") or about)["columns"])


def sayable(about: About) -> list[str]:
    """What a discreet agent may quote."""
    return [*about["columns"], *kinds_in_file(about), *key_names(about["id"])]


def new_columns(
    table: Table, about: About, encoder: Encoder, keyed: bool
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The model's columns, and with `keyed` their rows' IDs. Otherwise the rows are the table's."""
    kinds, many = kinds_in_file(about), about.get("many")
    if many:  # an estimator's categories are spelt as its user gave them
        many = many | {"categories": {name: list(map(fold, own)) for name, own in many["categories"].items()}}
    if keyed and not about["id"]:
        raise InputError("the run was trained without --id, so files can be matched only by --align order")
    cells = table.arrays(list(kinds), kinds)[0]
    for name, values in cells.items():
        if len(values) > 1 and kinds[name] != "ignored" and pd.isna(values).all():
            table.notes.append(f"{table.name}: column {name!r} is empty, so every value counts as missing")
    ids = ids_of(table, about["id"], bool(many)) if keyed else None
    arrays = summaries_of(table, cells, about["id"], many, keyed, quote=False) if many else cells
    frame = as_frame(dict(zip(about["columns"], arrays.values(), strict=True)), len(ids or table))
    for (name, column), known in zip(frame.items(), encoder.columns, strict=True):
        if isinstance(known, TextColumn) and (
            rare := (column.notna() & ~column.isin([*known.categories, *known.rarer])).sum()
        ):
            table.notes.append(_unseen_note(table.name, str(name), rare))
    table.notes += range_notes(table.name, frame, about.get("ranges", {}))
    return frame, None if ids is None else np.asarray(ids)


class OwnRows:
    """For a stream. A row gets the values that it would get in a table, and only counts are kept of it."""

    def __init__(self, about: About, encoder: Encoder, options: ReadOptions, file: str) -> None:
        if about.get("many"):
            raise InputError(
                f"{about['name']} summarizes all the rows of an ID (--many), which a stream cannot wait for; "
                "predict without --stream"
            )
        self._file, self._encoder, self._names = file, encoder, list(about["columns"])
        self._cells, ranges = CellReader(file, about["columns"], options), about.get("ranges", {})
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
