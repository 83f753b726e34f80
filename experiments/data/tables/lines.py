"""A table's rows one at a time, from a file or a pipe, in constant memory.

The separator and the header are found as for a whole table, but on a pipe from no more than the lines down to
the first row, since the next may be an hour away. A row that a table would refuse comes with its `problem`,
and the rows after it are read as if it had been sound.
"""

import contextlib
import gzip
import io
import math
import re
import sys
import zlib
from collections import deque
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data.tables import files, layout, typed
from colonnade.experiments.data.tables.column import GUARD, fold, shown
from colonnade.experiments.data.tables.keys import JOINT, Key, key_columns
from colonnade.experiments.data.tables.options import ReadOptions, option, resolved
from colonnade.experiments.data.tables.table import Table, read_new_rows

STANDARD_INPUT = "standard input"
LONGEST_CELL = 100  # lines that a quoted cell may run over, in a file
BATCH = 1024  # rows of a typed file that become Python objects at once
UNREADABLE = re.compile("[\0\udc80-\udcff]")  # a NUL, or a byte that the encoding lacks
_ABSENT = object()

Line = tuple[int, str]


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


@contextlib.contextmanager
def open_rows(path: Path | None, options: ReadOptions, wanted: Collection[str]) -> Iterator[RowSource]:
    """The rows of a file or, with no path or `-`, of standard input. It must have the `wanted` columns."""
    piped = path is None or str(path) == "-"
    path = Path(STANDARD_INPUT) if piped or path is None else Path(path)
    options = resolved(options, str(path))
    if path.suffix.lower() in (*files.PARQUET, *files.WORKBOOKS, *files.UNREAD) or typed.is_libsvm(path):
        yield _typed_rows(path, options, wanted)
        return
    with contextlib.closing(_lines(path, options, piped)) as lines:
        yield _TextRows(path, lines, options, wanted, waits=piped or not path.is_file()).source


def _typed_rows(path: Path, options: ReadOptions, wanted: Collection[str]) -> RowSource:
    """Parquet comes a batch at a time. A workbook or a LIBSVM file can only be read whole."""
    table = read_new_rows(path, options, empty_rows=True)
    names = _renamed(table, wanted)

    def batches() -> Iterator[dict[str, list[Any]]]:
        if path.suffix.lower() not in files.PARQUET:
            yield table.python_cells(list(names))
            return
        import pyarrow.parquet

        with files.opened(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
            held, done = [name for name in file.schema_arrow.names if files.trim(name) in names], 0
            rest = table.python_cells([name for name in names if name not in map(files.trim, held)])
            for batch in file.iter_batches(BATCH, columns=held, use_threads=False):
                index = {name: cells[done : done + len(batch)] for name, cells in rest.items()}
                yield {files.trim(name): cells for name, cells in batch.to_pydict().items()} | index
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


def _lines(path: Path, options: ReadOptions, piped: bool) -> Generator[Line, None, None]:
    """Numbered lines, with those that are to be skipped left blank."""
    encoding, zipped = options.encoding or "utf-8-sig", path.suffix.lower() == ".gz"
    how: dict[str, Any] = {"encoding": encoding, "errors": "surrogateescape"}
    damage = (OSError, EOFError, ValueError, zlib.error)
    with contextlib.ExitStack() as stack:
        try:
            if piped:
                file = io.TextIOWrapper(sys.stdin.buffer, **how)
                stack.callback(file.detach)  # standard input stays open
            else:
                stack.enter_context(files.opened(path, "gzip" if zipped else "text", damage))
                opener: Any = gzip.open if zipped else open
                file = stack.enter_context(opener(path, "rt", **how))
            for number, line in enumerate(file, 1):
                skipped = number <= options.skip_rows or number in options.skip_lines
                yield number, "" if skipped else line.removesuffix("\n").removeprefix("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding} text ({error})") from None
        except LookupError:
            raise InputError(f"{path}: --encoding (read.encoding) {encoding!r} is unknown") from None


class _TextRows:
    def __init__(
        self, path: Path, lines: Iterator[Line], options: ReadOptions, wanted: Collection[str], waits: bool
    ) -> None:
        """`waits` is whether the next line may be long in coming."""
        self._file, self._options, self._waits = str(path), options, waits
        top = self._top(lines, wanted)
        head = files.first_rows(path, [text for _, text in top], options)
        try:
            self._header = header = layout.find_header(self._file, head, options)
            table = Table.from_frame(
                pd.DataFrame([range(len(header.names))], None, [*header.names]), self._file
            )
            names = _renamed(table, wanted)
        except InputError:
            if unread := [line for line, text in top if UNREADABLE.search(text)]:
                raise InputError(self._not_text(unread[0])) from None
            raise
        except UnicodeError:
            raise InputError(self._not_text(self._header.line)) from None
        self._places = [(names[name], at) for name, at in header.names.items()]
        self._separator, self._width = str(head.separator), max(header.names.values()) + 1
        # An extra empty cell may be the last one pushed along, unless the file has a trailing separator.
        first = next((cells for line, cells in head.head if line > header.line), [])
        self._widest = max(len(header.cells), len(first))
        self._unnamed = [at for at in range(1, self._width) if not header.cells[at]]
        self._titles = [fold(cell) for cell in header.cells[: self._width]]
        self._lines, self._ahead = lines, deque(line for line in top if line[0] > header.line)
        self.source = RowSource(self._file, list(names.values()), header.notes, self._without_footer())

    def _top(self, lines: Iterator[Line], wanted: Collection[str]) -> list[Line]:
        """The lines that settle the layout. A pipe's end with the first row."""
        top, folded, headed = [], set(map(fold, wanted)), self._options.no_header
        for line in islice(lines, self._options.skip_rows + files.HEAD):
            top.append(line)
            if self._waits and line[1].strip():
                cuts = (
                    files.split(line[1], mark) for mark in self._options.separator or f"{files.SEPARATORS} "
                )
                cells = [[files.trim(cell) for cell in cut] for cut in cuts]
                numbers = max(sum(map(bool, map(layout.NUMBER.fullmatch, cut))) for cut in cells[:4])
                named = any(folded <= set(map(fold, cut)) for cut in cells)
                if headed or (not named and numbers > 1):
                    break
                headed = named or any(
                    2 * len(folded & set(map(fold, cut))) >= len(folded) for cut in cells[:4]
                )
        return top

    def _without_footer(self) -> Iterator[Row]:
        held = deque[Row]()
        for row in self._rows():
            held.append(row)
            if len(held) > self._options.skip_footer:
                yield held.popleft()

    def _rows(self) -> Iterator[Row]:
        while line := self._next():
            number, text = line
            whole = self._closed(text) if '"' in text else text
            cells = [files.trim(cell) for cell in files.split(whole or text, self._separator)]
            if not any(cells):  # a row of only separators is one of missing values; a blank line is no row
                if len(cells) < max(2, self._width) and text != '""':
                    continue
                cells = [""] * self._width
            elif self._is_no_data(number, cells):
                continue
            problem = self._problem(number, text, cells, closed=whole is not None)
            sound = not problem or len(cells) == self._width
            own = (
                {name: cells[at] for name, at in self._places}
                if sound and not UNREADABLE.search(text)
                else {}
            )
            yield Row(f"line {number}", own, problem, self._separator)

    def _next(self) -> Line | None:
        return self._ahead.popleft() if self._ahead else next(self._lines, None)

    def _closed(self, text: str) -> str | None:
        """The whole row, where a quoted cell runs over several lines; None if its quote is never closed."""
        if not self._open(text):
            return text
        taken: list[Line] = []
        while not self._waits and len(taken) < LONGEST_CELL and (line := self._next()):
            taken.append(line)
            if not self._open(whole := "\n".join([text, *(more for _, more in taken)])):
                if files.well_quoted(whole, self._separator):
                    return whole
                break
        self._ahead.extendleft(reversed(taken))
        return None

    def _open(self, text: str) -> bool:
        return files.split(text + "\n", self._separator)[-1].endswith("\n")

    def _is_no_data(self, number: int, cells: list[str]) -> bool:
        """A repeated header or a rule, which a table skips too."""
        if len(cells) < self._width:
            return False
        pairs = zip(cells, self._titles, strict=False)
        if self._header.line and all(fold(cell.strip('"')) == title for cell, title in pairs):
            note = "skipped repeats of the header"
        elif len(self._places) > 2 and not "".join(cells).strip("-–—"):
            note = "skipped rows of nothing but dashes"
        else:
            return False
        if not any(note in earlier for earlier in self.source.notes):
            self.source.notes.append(f"{self._file}: {note}, from line {number}")
        return True

    def _problem(self, number: int, text: str, cells: list[str], closed: bool) -> str | None:
        others = f"the header (line {self._header.line}) names" if self._header.line else "the first row has"
        if UNREADABLE.search(text):
            return self._not_text(number)
        if not closed:
            fault = "has a quote that is not closed"
        elif not self._width <= len(cells) <= self._widest or any(cells[self._width :]):
            fault = f"has {len(cells)} cell(s), but {others} {self._width}"
        elif any(cells[at] for at in self._unnamed):
            fault = "has a value in a column that has no name"
        else:
            return None
        return f"{self._file}, line {number}: {shown(text)} {fault}"

    def _not_text(self, number: int) -> str:
        return (
            f"{self._file}, line {number}: this is not {self._options.encoding or 'UTF-8'} text. Name its "
            f"encoding, such as {option('encoding', 'cp1252')} or utf-16."
        )
