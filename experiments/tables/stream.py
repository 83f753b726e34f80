"""A table's rows one at a time, from a file or a pipe, in constant memory.

The separator and the header are found as for a whole table, but on a pipe from no more than the lines down to
the first row, since the next may be an hour away. A row that a table would refuse comes with its `problem`,
and the rows after it are read as if it had been sound.
"""

import math
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.tables.column import GUARD, fold
from colonnade.experiments.tables.files import PARQUET, STANDARD_INPUT, is_text, opened, resolved
from colonnade.experiments.tables.ids import JOINT, Key, key_columns
from colonnade.experiments.tables.layout import NUMBER, SKIPPED, RowRules, Shape
from colonnade.experiments.tables.table import Table, read_table
from colonnade.experiments.tables.text import SEPARATORS, Record, TextFile, split, trim
from colonnade.settings import ReadOptions

BATCH = 1024  # rows of a typed file that become Python objects at once
_ABSENT = object()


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


def _renamed(table: Table, wanted: Collection[str]) -> dict[str, str]:
    """Each column's name in a row. A table says best why one that is wanted cannot be found."""
    return {name: name for name in table.columns} | {table.find(name): name for name in wanted}
