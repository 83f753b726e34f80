"""Which row is the header, and which are data. A whole table and a stream go by the same rules.

The first rows alone decide the header. A row that is not blank is left out only on good evidence, and always
announced. A row of the wrong width is bad, since its cells may be in the wrong columns.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables.column import GUARD, MISSING, all_start_within, fold, matches, shown
from colonnade.experiments.tables.files import option
from colonnade.experiments.tables.text import Record, TextFile, Worksheet, trim
from colonnade.settings import ReadOptions

NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.1")  # as pandas and R write an index
DASHES = "-–—"


@dataclass
class Header:
    line: int  # 0 where the file has none
    cells: list[str]
    names: dict[str, int]  # each name's position
    notes: list[str]


def named(file: str, cells: list[str], advice: str = "") -> dict[str, int]:
    """The position of each column that has a name."""
    names: dict[str, int] = {}
    for at, cell in enumerate(cells):
        name = unicodedata.normalize("NFC", re.sub(GUARD, r"\1", trim(cell)))
        if name in names:
            raise InputError(
                f"{file}: columns {names[name] + 1} and {at + 1} are both named {name!r}. Rename one.{advice}"
            )
        if not UNNAMED.fullmatch(name):
            names[name] = at
    if not names:
        raise InputError(f"{file} has no named columns")
    return names


def find_header(rows: TextFile | Worksheet, options: ReadOptions) -> Header:
    file = rows.name
    if not rows.first_rows:
        raise InputError(f"{file} is empty, apart from any blank or skipped lines. {rows.hint}".strip())
    if options.no_header:
        return _numbered(file, rows.first_rows)
    short = _short_header(rows)
    titles = _titles(rows.first_rows) if short is None else short
    (line, cells, _), below = rows.first_rows[titles], rows.first_rows[titles + 1 :]
    notes = []
    if short is not None:
        cells = ["", *cells]
        notes.append(
            f"{file}: the header (line {line}) is one name short, so each row's first cell is taken as the "
            "row's name, as R writes it"
        )
    if titles:
        title = next(filter(None, rows.first_rows[0][1]))
        notes.append(
            f"{file}: took line {line} as the header, and skipped the text above it ({shown(title)})"
        )
    if _is_data(cells, below):
        if not _is_series([cell for cell in cells if NUMBER.fullmatch(cell)]):
            raise InputError(
                f"{file}, line {line}: there is no header, as {shown(', '.join(cells))} looks like data. "
                f"Add a line of column names that are not numbers, or use {option('no_header', True)}."
                f"{if_title(line)}"
            )
        notes.append(f"{file}: took the numbers on line {line} as column names")
    return Header(line, cells, named(f"{file}, line {line}", cells, if_title(line)), notes)


def _short_header(rows: TextFile | Worksheet) -> int | None:
    """The place of a header that has no name for the rows' own names, as R's write.table leaves it."""
    if not rows.separator:
        return None
    widths = [len(cells) for _, cells, _ in rows.first_rows]
    width = Counter(reversed(widths)).most_common(1)[0][0]
    at = widths.index(width) - 1
    if at < 0 or widths[at] != width - 1 or not all(rows.first_rows[at][1]):
        return None
    if any(
        sum(map(bool, cells)) > max(2, width // 2) for _, cells, _ in rows.first_rows[:at]
    ):  # no mere title
        return None
    lines, body, _ = zip(
        *(record for record in rows.first_rows[at + 1 :] if len(record[1]) == width), strict=True
    )
    names = [cells[0] for cells in body]
    if not all(names) or len(set(names)) < len(names) or not any(cells[-1] for cells in body):
        return None
    if body[1:] and _has_names(
        body[0][1:], [Record(0, cells[1:]) for cells in body[1:]]
    ):  # the header is below
        return None
    if all(line in rows.quoted for line in (rows.first_rows[at][0], *lines)):
        return at
    # Without quotes a cell may have been cut in two instead, as 1,5 is by a comma.
    whole = [all(re.fullmatch(r"[+-]?\d+", cell) for cell in column) for column in zip(*body, strict=True)]
    points = any("." in cell and NUMBER.fullmatch(cell) for cells in body for cell in cells)
    cut = rows.separator == "," and not points and any(map(all, pairwise(whole)))
    measured = any("." in name and NUMBER.fullmatch(name) for name in names)
    return None if cut or measured or width == 2 or len(body) < 3 else at


def _numbered(file: str, head: list[Record]) -> Header:
    """Columns named by their numbers from 1, as many as most rows have."""
    width = Counter(len(cells) for _, cells, _ in head).most_common(1)[0][0]
    cells, notes = [str(number) for number in range(1, width + 1)], []
    if head[0][1] == cells or (head[1:] and _has_names(head[0][1], head[1:])):
        notes.append(
            f"{file}: line {head[0][0]} looks like a header, and is read as a row. If it is one, use "
            f"{option('no_header', False)}."
        )
    return Header(0, cells, named(file, cells), notes)


def if_title(line: int) -> str:
    return (
        f" If the header is below line {line}, count the lines above it, as in {option('skip_rows', line)}."
    )


def _titles(head: list[Record]) -> int:
    """How many rows lie above the header: sparse ones, followed by a row of words as wide as the table."""
    extents = [next(at for at in range(len(cells), 0, -1) if cells[at - 1]) for _, cells, _ in head]
    widest = sorted(extents)[-2:][0]  # the second widest, so that one ragged row does not count
    at = next(at for at, extent in enumerate(extents) if extent >= widest)
    above = max((sum(map(bool, cells)) for _, cells, _ in head[:at]), default=0)
    words = not any(NUMBER.fullmatch(cell) or cell.lower() in MISSING[1:] for cell in head[at][1])
    numbers_below = any(NUMBER.fullmatch(cell) for _, cells, _ in head[at + 1 :] for cell in cells)
    return at if words and numbers_below and above <= max(2, widest // 2) else 0


def _is_data(cells: list[str], below: list[Record]) -> bool:
    """Whether the row has numbers, and has no word above any column of numbers."""
    return any(map(NUMBER.fullmatch, cells)) and not _has_names(cells, below)


def _has_names(cells: list[str], below: list[Record]) -> bool:
    """Whether the row has a word above a column of numbers."""
    for at, cell in enumerate(cells):
        if cell.lower() not in MISSING and not NUMBER.fullmatch(cell):
            under = [row[at] for _, row, _ in below if at < len(row) and row[at].lower() not in MISSING]
            if not below or 2 * sum(bool(NUMBER.fullmatch(value)) for value in under) > len(under):
                return True
    return False


def _is_series(cells: list[str]) -> bool:
    """Whether numbers are plausible as names: 0, 1, 2 as pandas writes, years, or a spectrum's channels."""
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    values = [int(cell) for cell in cells]
    even = len({after - before for before, after in pairwise(values)}) == 1 and values[0] < values[1]
    return even and (values[:3] == [0, 1, 2] or 1900 <= values[0] <= 2100 or len(values) >= 10)


def index_note(file: str, at: int) -> str:
    return f"{file}: left out column {at + 1}, which has no name, as a row index. To use it, give it a name."


class Shape(IntEnum):
    DATA = 0
    WIDE = 1  # it ends in more separators than the first rows do, so its last cell may have been pushed along
    BLANK = 2
    EMPTY = 3  # nothing but separators, which is how a row of missing values is saved
    HEADER = 4  # again, as where files were joined end to end
    RULE = 5  # dashes under the header, or a units row with no units
    BAD = 6


SKIPPED = {Shape.HEADER: "repeat(s) of the header", Shape.RULE: "row(s) of nothing but dashes"}


class RowRules:
    """A file that has been read as far as its header."""

    def __init__(self, file: TextFile | Worksheet, options: ReadOptions) -> None:
        try:
            self.header = header = find_header(file, options)
        except InputError as error:
            raise InputError(file.problem or str(error)) from None
        for record in file.records(header.line):
            if record.line == header.line and record.problem:
                raise InputError(record.problem)
        self.file, self.names = file, header.names
        self.width = max(self.names.values()) + 1
        widths = Counter(len(row.cells) for row in file.first_rows if row.line > header.line)
        self.usual_width = max([self.width, *(width for width, _ in widths.most_common(1))])
        self._unnamed = [at for at in range(1, self.width) if not header.cells[at]]

    def shape(self, record: Record) -> tuple[Shape, str | None]:
        """Also says what is wrong with a row that is `WIDE` or `BAD`."""
        cells, is_text = record.cells, self.file.separator is not None
        if record.problem:
            return Shape.BAD, record.problem
        if not any(cells):
            wide = len(cells) >= max(2, self.width) if is_text else len(cells) * self.width > 1
            return Shape.EMPTY if wide else Shape.BLANK, None
        if any(cells[self.width :]) or (is_text and len(cells) < self.width):
            return Shape.BAD, self._fault(
                record, None if is_text else "has a value beyond the last named column"
            )
        cells = cells + [""] * (self.width - len(cells))
        if stray := [at + 1 for at in self._unnamed if cells[at]]:
            fault = f"has a value in column {stray[0]}, which has no name on line {self.header.line}"
            return Shape.BAD, self._fault(record, fault)
        # The first cell may keep its file's byte-order mark, and with it its quotes.
        if self.header.line and all(
            fold(cells[at].strip('"')) == fold(name) for name, at in self.names.items()
        ):
            return Shape.HEADER, None
        if len(self.names) > 2 and not any(cells[at].strip(DASHES) for at in self.names.values()):
            return Shape.RULE, None
        return (
            (Shape.WIDE, self._fault(record))
            if is_text and len(cells) > self.usual_width
            else (Shape.DATA, None)
        )

    def is_plain(self, block: pa.Table) -> bool:
        """Whether all these rows are sure to be `DATA`, so that none need be looked at by itself."""
        for at in (*self._unnamed, *range(self.width, self.usual_width)):
            if not matches(block[at], r"\s*").all():
                return False
        name, at = next(reversed(self.names.items()))
        if self.header.line and not (name[0] > "9" and all_start_within(block[at], "#", "9")):
            titles = pc.utf8_lower(pc.utf8_trim(pc.utf8_trim_whitespace(block[at]), '"'))
            if pc.any(pc.equal(titles, name.lower())).as_py():
                return False
        if all_start_within(block[next(iter(self.names.values()))], "0", "9"):
            return True
        rows = np.arange(len(block))  # that may have no value
        for at in self.names.values():
            if not len(rows := rows[matches(pc.utf8_trim_whitespace(block[at].take(rows)), f"[{DASHES}]*")]):
                return True
        return False

    def _fault(self, record: Record, fault: str | None = None) -> str:
        others = f"the header (line {self.header.line}) names" if self.header.line else "the first rows have"
        fault = fault or f"has {len(record.cells)} cell(s), but {others} {self.width}"
        text = shown((self.file.separator or ", ").join(record.cells))
        return f"{self.file.name}, line {record.line}: {text} {fault}"
