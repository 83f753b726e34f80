"""Which row is the header, decided from the first rows alone."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import GUARD, MISSING, shown
from colonnade.experiments.data.tables.files import RawRows, Record, trim
from colonnade.experiments.data.tables.options import ReadOptions, option

NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.1")  # as pandas and R write an index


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


def find_header(file: str, rows: RawRows, options: ReadOptions) -> Header:
    if not rows.head:
        raise InputError(f"{file} is empty, apart from any blank or skipped lines. {rows.hint}".strip())
    if options.no_header:
        return _numbered(file, rows.head)
    titles = _titles(rows.head)
    (line, cells), below = rows.head[titles], rows.head[titles + 1 :]
    notes = []
    if titles:
        title = next(filter(None, rows.head[0][1]))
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


def _numbered(file: str, head: list[Record]) -> Header:
    """Columns named by their numbers from 1, as many as most rows have."""
    width = Counter(len(cells) for _, cells in head).most_common(1)[0][0]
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
    extents = [next(at for at in range(len(cells), 0, -1) if cells[at - 1]) for _, cells in head]
    widest = sorted(extents)[-2:][0]  # the second widest, so that one ragged row does not count
    at = next(at for at, extent in enumerate(extents) if extent >= widest)
    above = max((sum(map(bool, cells)) for _, cells in head[:at]), default=0)
    words = not any(NUMBER.fullmatch(cell) or cell.lower() in MISSING[1:] for cell in head[at][1])
    numbers_below = any(NUMBER.fullmatch(cell) for _, cells in head[at + 1 :] for cell in cells)
    return at if words and numbers_below and above <= max(2, widest // 2) else 0


def _is_data(cells: list[str], below: list[Record]) -> bool:
    """Whether the row has numbers, and has no word above any column of numbers."""
    return any(map(NUMBER.fullmatch, cells)) and not _has_names(cells, below)


def _has_names(cells: list[str], below: list[Record]) -> bool:
    """Whether the row has a word above a column of numbers."""
    for at, cell in enumerate(cells):
        if cell.lower() not in MISSING and not NUMBER.fullmatch(cell):
            under = [row[at] for _, row in below if at < len(row) and row[at].lower() not in MISSING]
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
