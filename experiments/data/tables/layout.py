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
    short = _short_header(rows)
    titles = _titles(rows.head) if short is None else short
    (line, cells), below = rows.head[titles], rows.head[titles + 1 :]
    notes = []
    if short is not None:
        cells = ["", *cells]
        notes.append(
            f"{file}: the header (line {line}) is one name short, so each row's first cell is taken as the "
            "row's name, as R writes it"
        )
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


def _short_header(rows: RawRows) -> int | None:
    """The place of a header that has no name for the rows' own names, as R's write.table leaves it."""
    if not rows.separator:
        return None
    widths = [len(cells) for _, cells in rows.head]
    width = Counter(reversed(widths)).most_common(1)[0][0]
    at = widths.index(width) - 1
    if at < 0 or widths[at] != width - 1 or not all(rows.head[at][1]):
        return None
    if any(sum(map(bool, cells)) > max(2, width // 2) for _, cells in rows.head[:at]):  # no mere title
        return None
    lines, body = zip(*(record for record in rows.head[at + 1 :] if len(record[1]) == width), strict=True)
    names = [cells[0] for cells in body]
    if not all(names) or len(set(names)) < len(names) or not any(cells[-1] for cells in body):
        return None
    if body[1:] and _has_names(body[0][1:], [(0, cells[1:]) for cells in body[1:]]):  # the header is below
        return None
    if all(line in rows.quoted for line in (rows.head[at][0], *lines)):
        return at
    # Without quotes a cell may have been cut in two instead, as 1,5 is by a comma.
    whole = [all(re.fullmatch(r"[+-]?\d+", cell) for cell in column) for column in zip(*body, strict=True)]
    points = any("." in cell and NUMBER.fullmatch(cell) for cells in body for cell in cells)
    cut = rows.separator == "," and not points and any(map(all, pairwise(whole)))
    measured = any("." in name and NUMBER.fullmatch(name) for name in names)
    return None if cut or measured or width == 2 or len(body) < 3 else at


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
