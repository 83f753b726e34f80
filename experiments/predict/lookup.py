"""Asking by ID: the fusion rank's list of IDs, and an agent's table in which it looks each one up."""

import csv
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import new_columns
from colonnade.experiments.predict.request import STANDARD, AgentPredictor
from colonnade.experiments.tables import (
    DOUBTFUL,
    STANDARD_INPUT,
    Ids,
    Row,
    RowSource,
    fold,
    key_columns,
    open_rows,
    spoken,
)
from colonnade.experiments.tables.files import resolved
from colonnade.experiments.tables.stream import as_text
from colonnade.settings import ReadOptions

_SEPARATORS = ",;\t"


def asked_rows(path: Path, options: ReadOptions, key: str) -> RowSource:
    """From a table that has the ID's columns, or else from lines that hold an ID each."""
    names, name = key_columns(key), STANDARD_INPUT if str(path) == STANDARD else str(path)
    if path.is_file():
        with suppress(InputError):
            table = open_rows(path, options, names)
            return replace(
                table, rows=(row for row in table if row.problem or any(map(as_text, row.cells.values())))
            )
    return RowSource(name, names, [], _listed(_lines(path, name, resolved(options, name)), name, names))


def _lines(path: Path, name: str, options: ReadOptions) -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each line that has any. Nothing is read ahead."""
    source, separator = sys.stdin.fileno() if str(path) == STANDARD else path, options.separator
    try:
        with open(source, encoding=options.encoding or "utf-8-sig", closefd=source is path) as file:
            for number, line in enumerate(file, 1):
                if line := line.rstrip(_SEPARATORS + " \n"):
                    separator = separator or max(_SEPARATORS, key=line.count)
                    yield (
                        f"line {number}",
                        list(map(str.strip, next(csv.reader([line], delimiter=separator)))),
                    )
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read the IDs in {name}: {error}") from error


def _listed(lines: Iterator[tuple[str, list[str]]], name: str, names: list[str]) -> Iterator[Row]:
    """The first line may be a header, which says where the ID is among the cells."""
    places, width = list(range(len(names))), len(names)
    for number, (place, cells) in enumerate(lines):
        if not number and set(map(fold, names)) <= set(header := list(map(fold, cells))):
            places, width = [header.index(fold(own)) for own in names], len(cells)
        elif max(places) < len(cells) <= width:
            yield Row(place, {own: cells[at] for own, at in zip(names, places, strict=True)})
        else:
            problem = f"{name}, {place}: it has {len(cells)} cell(s) where {width} should be"
            if not number:
                raise InputError(f"{problem}; give an ID a line, or a header with {', '.join(names)}")
            yield Row(place, {}, problem)


class Lookup:
    """The table is read whole and as for a batch, so a row gets the batch's answer."""

    def __init__(self, predictor: AgentPredictor) -> None:
        table, encoder = predictor.table(by_position=False), predictor.part.encoder
        table = table.afresh(table.notes)
        frame, ids, _ = new_columns(table, predictor.schema, encoder, keyed=True)
        assert ids is not None
        self._rows, self._ids, self._file, self._options = (
            encoder.rows(frame),
            ids,
            table.name,
            predictor.options,
        )
        self._places = _index(ids.compared.text)
        self._loose = self._places if ids.whole else _index(ids.loosely().unique())
        self.notes = table.notes
        self._near = False

    def row(self, id: str) -> Rows | None:
        """An ID that it cannot tell from another is an InputError."""
        if self._ids.timed is not None:
            if DOUBTFUL in (asked := self._read(id)).styles:
                raise InputError(
                    f"the ID {spoken(id)!r} is a date that can be read in more than one way; write it as in "
                    "2024-12-31, or give --date-format"
                )
            id = str(np.asarray(asked.compared)[0])
        if id in self._places:
            return self._rows.take(np.array([self._places.get_loc(id)]))
        if not self._near and self._read(id).loosely()[0].as_py() in self._loose:
            self._near = True
            self.notes.append(
                f"{self._file} lacks the ID {spoken(id)!r}, but has one that differs only in letter case, "
                "leading zeros or a trailing .0; IDs are compared as text"
            )
        return None

    def _read(self, id: str) -> Ids:
        return Ids.of_text(np.array([id], object), self._options, "--ask")


def _index(ids: pa.Array) -> pd.Index:
    """Its hash table is built now, and not when the first ID is waiting."""
    index = pd.Index(ids.to_numpy(zero_copy_only=False), dtype=object)
    index.get_indexer(index[:1])
    return index
