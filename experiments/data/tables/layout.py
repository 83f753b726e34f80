"""Which row is the header, and which rows are data.

The header is decided from the first rows alone. A row that is not blank is left out only on good evidence,
and always announced. A row of the wrong width is an error, since its cells may be in the wrong columns.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import GUARD, MISSING, flags, fold, matches, shown
from colonnade.experiments.data.tables.files import RawRows, Record, trim
from colonnade.experiments.data.tables.options import ReadOptions, option

NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.1")  # as pandas and R write an index


@dataclass
class Header:
    line: int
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


def find_header(file: str, rows: RawRows) -> Header:
    if not rows.head:
        raise InputError(f"{file} is empty, apart from any blank or skipped lines. {rows.hint}".strip())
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
                f"Add a line of column names that are not numbers.{_if_title(line)}"
            )
        notes.append(f"{file}: took the numbers on line {line} as column names")
    return Header(line, cells, named(f"{file}, line {line}", cells, _if_title(line)), notes)


def _if_title(line: int) -> str:
    return (
        f" If the header is below line {line}, count the lines above it, as in {option('skip_rows', line)}."
    )


def _titles(head: list[Record]) -> int:
    """How many rows lie above the header: sparse ones, followed by a row of words as wide as the table."""
    extents = [max(at for at, cell in enumerate(cells) if cell) + 1 for _, cells in head]
    widest = sorted(extents)[-2:][0]  # the second widest, so that one ragged row does not count
    at = next(at for at, extent in enumerate(extents) if extent >= widest)
    above = max((sum(map(bool, cells)) for _, cells in head[:at]), default=0)
    words = not any(NUMBER.fullmatch(cell) or cell.lower() in MISSING[1:] for cell in head[at][1])
    numbers_below = any(NUMBER.fullmatch(cell) for _, cells in head[at + 1 :] for cell in cells)
    return at if words and numbers_below and above <= max(2, widest // 2) else 0


def _is_data(cells: list[str], below: list[Record]) -> bool:
    """Whether the row has numbers, and has no word above any column of numbers."""
    if not any(map(NUMBER.fullmatch, cells)):
        return False
    for at, cell in enumerate(cells):
        if cell.lower() not in MISSING and not NUMBER.fullmatch(cell):
            under = [row[at] for _, row in below if at < len(row) and row[at].lower() not in MISSING]
            if not below or 2 * sum(bool(NUMBER.fullmatch(value)) for value in under) > len(under):
                return False
    return True


def _is_series(cells: list[str]) -> bool:
    """Whether numbers are plausible as names: 0, 1, 2 as pandas writes, years, or a spectrum's channels."""
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    values = [int(cell) for cell in cells]
    even = len({after - before for before, after in pairwise(values)}) == 1 and values[0] < values[1]
    return even and (values[:3] == [0, 1, 2] or 1900 <= values[0] <= 2100 or len(values) >= 10)


def find_data(
    file: str, rows: RawRows, header: Header, options: ReadOptions, notes: list[str]
) -> tuple[dict[str, pa.Array], np.ndarray]:
    """The cells under each name, and the line of each row that has a value."""
    cells = pc.utf8_trim_whitespace(rows.cells.flatten())
    offsets = rows.cells.offsets.to_numpy()
    filled = np.concatenate([[0], np.cumsum(flags(pc.not_equal(cells, "")), dtype=np.int32)])
    counts = np.diff(filled[offsets])
    keep = np.flatnonzero((counts > 0) & (rows.lines > header.line))
    keep, footer = np.split(keep, [max(len(keep) - options.skip_footer, 0)])
    if len(full := footer[counts[footer] >= len(header.names)]):  # the option may be meant for another file
        notes.append(
            f"{file}: line {rows.lines[full[0]]} is a full row, and is skipped as part of the footer"
        )
    starts, widths, lines = offsets[keep], np.diff(offsets)[keep], rows.lines[keep]
    if not len(keep):
        raise InputError(f"{file} has a header (line {header.line}) but no rows. {rows.hint}".strip())

    def refuse(wrong: np.ndarray, problem: str) -> InputError:
        row = int(wrong.argmax())
        if wrong.mean() > 0.5 and len(wrong) > 1:
            fix = f"Give every column a name.{_if_title(header.line)}"
            if rows.separator:
                fix += (
                    f" If {rows.separator!r} is not the separator, name it, as in {option('separator', ';')}."
                )
        elif wrong[row:].all():
            skip = option("skip_footer", options.skip_footer + len(wrong) - row)
            fix = f"The file may be cut short; if the rest is a footer, use {skip}."
        else:
            fix = f"Mend the line, or leave it out with {option('skip_lines', int(lines[row]))}."
        if rows.separator and widths[row] > len(header.cells):
            fix = f"A cell that holds {rows.separator!r}, as a number or a name may, needs quotes. {fix}"
        sample = (rows.separator or ", ").join(cells.slice(starts[row], widths[row]).to_pylist())
        return InputError(
            f"{file}, line {lines[row]}: {shown(sample)} {problem.format(widths[row])}. "
            + f"{fix} {rows.hint}".strip()
        )

    width = max(header.names.values()) + 1
    ragged = f"has {{}} cell(s), but the header (line {header.line}) names {width}"
    if (wrong := widths < width).any():
        raise refuse(wrong, ragged)
    if (wrong := filled[starts + widths] > filled[starts + width]).any():
        raise refuse(wrong, ragged if rows.separator else "has a value beyond the last named column")
    # Where the last cell may be empty, an extra empty one on a few rows may be it, pushed along.
    usual = Counter(widths[:1000].tolist()).most_common(1)[0][0]
    if (wrong := widths > usual).any() and (filled[starts + width] == filled[starts + width - 1]).any():
        raise refuse(wrong, ragged)
    for at in sorted(set(range(width)) - set(header.names.values())):
        if (used := filled[starts + at + 1] > filled[starts + at]).any():
            if at and not header.cells[at]:
                raise refuse(used, f"has a value in column {at + 1}, which has no name on line {header.line}")
            notes.append(index_note(file, at))

    columns = {name: cells.take(starts + at) for name, at in header.names.items()}
    if (repeated := _repeated_header(columns)).any():
        notes.append(
            f"{file}: skipped {repeated.sum()} repeat(s) of the header, from line {lines[repeated][0]}"
        )
        columns, lines = {name: text.filter(~repeated) for name, text in columns.items()}, lines[~repeated]
        if not len(lines):
            raise InputError(f"{file} has a header (line {header.line}) but no rows")
    if len(columns) > 2 and (ruled := _dashes(columns)).any() and not ruled.all():
        notes.append(
            f"{file}: skipped {ruled.sum()} row(s) of nothing but dashes, from line {lines[ruled][0]}"
        )
        columns, lines = {name: text.filter(~ruled) for name, text in columns.items()}, lines[~ruled]
    if len(columns) == 1 and lines[-1] - header.line > len(lines) + len(options.skip_lines):
        notes.append(f"{file}: skipped blank lines. In a table of one column, write NA for a missing value.")
    last = [text[-1].as_py() for text in columns.values()]
    if len(last) > 2 and len(lines) > 1 and " " in last[0] and not any(last[1:]):
        notes.append(
            f"{file}: line {lines[-1]} holds only {shown(last[0])}, and is kept as a row. "
            f"If it is a footnote, use {option('skip_footer', options.skip_footer + 1)}."
        )
    return columns, lines


def with_empty_rows(
    file: str,
    rows: RawRows,
    header: Header,
    columns: dict[str, pa.Array],
    lines: np.ndarray,
    options: ReadOptions,
    notes: list[str],
) -> tuple[dict[str, pa.Array], np.ndarray]:
    """The data with its rows of only separators put back, which is how a row of missing values is saved."""
    width = max(2, max(header.names.values()) + 1)
    left = (np.diff(rows.cells.offsets.to_numpy()) >= width) & (rows.lines > header.line)
    left &= ~np.isin(rows.lines, lines)
    if options.skip_footer or not rows.separator:  # a sheet's unused rows are not part of its table
        left &= rows.lines < lines[-1]
    blank = np.array([not "".join(cells).strip() for cells in rows.cells.filter(left).to_pylist()], bool)
    if not len(empty := rows.lines[left][blank]):
        return columns, lines
    notes.append(f"{file}: {len(empty):,} row(s) have every value missing, the first on line {empty[0]}")
    order = np.argsort(lines := np.r_[lines, empty])
    padding = pa.array([""] * len(empty), pa.large_string())
    return {name: pa.concat_arrays([text, padding]).take(order) for name, text in columns.items()}, lines[
        order
    ]


def index_note(file: str, at: int) -> str:
    return f"{file}: left out column {at + 1}, which has no name, as a row index. To use it, give it a name."


def _dashes(columns: dict[str, pa.Array]) -> np.ndarray:
    """Rows that are a rule under the header, or a units row with no units."""
    rows = np.ones(len(next(iter(columns.values()))), bool)
    for text in columns.values():
        if rows.any():
            rows[rows] = matches(text.filter(rows), "[-–—]*")
    return rows


def _repeated_header(columns: dict[str, pa.Array]) -> np.ndarray:
    """Rows that spell the header again, as where files were joined end to end."""
    *others, (name, text) = columns.items()
    rows = flags(pc.equal(pc.utf8_lower(text), name.lower())).copy()
    for row in np.flatnonzero(rows):
        # The first cell may keep its file's byte-order mark, and with it its quotes.
        rows[row] = all(fold(trim(text[row].as_py()).strip('"')) == fold(name) for name, text in others)
    return rows
