"""One pass over the rows of a text file or a worksheet, holding only the columns that are wanted.

Parties that want different columns of one file must agree on which rows are data. So the shape of every row
is recorded from all its cells, and the rows at both ends of the file are kept whole.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import flags, fold, matches
from colonnade.experiments.data.tables.files import RawRows, trim
from colonnade.experiments.data.tables.layout import Header
from colonnade.experiments.data.tables.options import ReadOptions

Wanted = Collection[str] | None  # columns, by name in any letter case; None for all
ENDS = 210  # rows kept whole at each end: enough for the samples that judge totals and decimal marks
SUBTOTAL = r"sub[ -]?totals?\b.*|grand total:?"
SHAPE = np.dtype(
    [
        ("line", np.uint32),
        ("width", np.int32),  # its cells, empty ones included
        ("stray", np.int32),  # the number of the first column that has a value but an empty name, or 0
        ("full", bool),  # it has as many values as there are names
        ("beyond", bool),  # it has a value past the last named column
        ("open", bool),  # its last named cell is empty
        ("indexed", bool),  # it has a value in the unnamed first column
        ("header", bool),  # it spells the header again, as where files were joined end to end
        ("dashes", bool),  # it is a rule under the header, or a units row with no units
    ]
)


@dataclass
class Grid:
    """Some rows' trimmed cells, one after another."""

    lines: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    cells: pa.Array

    def rows(self, which: np.ndarray | slice) -> "Grid":
        return Grid(self.lines[which], self.starts[which], self.widths[which], self.cells)

    def columns(self, places: Iterable[int]) -> pa.Array:
        """These columns, one after another. A row that is too short has an empty cell."""
        at = np.fromiter(places, int)[:, None]
        cells = self.cells.take(pa.array((self.starts + at).ravel(), mask=(at >= self.widths).ravel()))
        return cells.fill_null("") if cells.null_count else cells

    def text(self, row: int) -> list[str]:
        return list(self.cells.slice(self.starts[row], self.widths[row]).to_pylist())


class Scan:
    def __init__(
        self,
        file: str,
        rows: RawRows,
        header: Header,
        options: ReadOptions,
        wanted: Wanted,
        again: Callable[[], RawRows],
    ) -> None:
        self.file, self.header, self.options, self._again = file, header, options, again
        self.separator, self.hint = rows.separator, rows.hint
        self.width = max(header.names.values()) + 1
        self.examples: dict[int, list[str]] = {}  # by line: the first row of each odd shape in each block
        self.subtotals: list[tuple[int, str, str]] = []  # line, column and cell
        folded = set(map(fold, wanted or ()))
        names = [name for name in header.names if wanted is None or fold(name) in folded]
        shapes, blanks, blocks = [], [], []
        first: list[Grid] = []
        last: list[Grid] = []
        for grid, blank, filled in self._grids(rows):
            shapes.append(self._shapes(grid, filled))
            blanks.append(blank)
            blocks.append((len(grid.lines), grid.columns(header.names[name] for name in names)))
            if sum(len(kept.lines) for kept in first) < ENDS:
                first.append(grid)
            else:
                last.append(grid)
                while sum(len(kept.lines) for kept in last[1:]) >= ENDS + options.skip_footer:
                    del last[0]
        self.shapes = np.concatenate(shapes)  # of the rows below the header that have a value
        self.lines = np.ascontiguousarray(self.shapes["line"])
        self.blanks = np.concatenate(blanks)  # the lines that are nothing but separators
        self._ends = first + last
        # For each held column: its place in these blocks of columns, each with its number of rows.
        self._held = {name: (at, blocks) for at, name in enumerate(names)}

    def hold(self, names: list[str]) -> None:
        """Read the file again for those of these columns that are not held."""
        if lacking := [name for name in dict.fromkeys(names) if name not in self._held]:
            places = [self.header.names[name] for name in lacking]
            blocks = [(len(grid.lines), grid.columns(places)) for grid, _, _ in self._grids(self._again())]
            if sum(rows for rows, _ in blocks) != len(self.lines):
                raise InputError(f"{self.file} changed while it was being read")
            self._held |= {name: (at, blocks) for at, name in enumerate(lacking)}

    def forget(self) -> None:
        self._held = {}

    def column(self, name: str) -> pa.Array:
        self.hold([name])
        at, blocks = self._held[name]
        return pa.concat_arrays([cells.slice(rows * at, rows) for rows, cells in blocks])

    def cells(self, lines: np.ndarray) -> pa.Array:
        """Every named cell of these rows, a row after another. Quick for rows near the file's ends."""
        names = self.header.names
        if not np.isin(lines, np.concatenate([grid.lines for grid in self._ends])).all():
            self.hold(list(names))
            rows = np.searchsorted(self.lines, lines)
            cells = pa.concat_arrays([self.column(name).take(rows) for name in names])
            return cells.take(np.arange(len(cells)).reshape(len(names), -1).T.ravel())
        grids = [grid.rows(np.isin(grid.lines, lines)) for grid in self._ends]
        parts = [grid.columns(names.values()) for grid in grids]
        parts = [part.take(np.arange(len(part)).reshape(len(names), -1).T.ravel()) for part in parts]
        rows = np.searchsorted(np.concatenate([grid.lines for grid in grids]), lines)
        return pa.concat_arrays(parts).take((rows[:, None] * len(names) + np.arange(len(names))).ravel())

    def _grids(self, rows: RawRows) -> Iterator[tuple[Grid, np.ndarray, np.ndarray]]:
        """For each block: the rows with a value, the lines of only separators, and a tally of values."""
        for lines, lists in rows.blocks:
            cells, offsets = pc.utf8_trim_whitespace(lists.flatten()), lists.offsets.to_numpy()
            grid = Grid(lines, offsets[:-1], np.diff(offsets), cells)
            filled = np.r_[0, np.cumsum(flags(pc.not_equal(cells, "")))]
            below, blank = lines > self.header.line, np.diff(filled[offsets]) == 0
            # A worksheet's rows end at their last value, so there only a skipped row is too short.
            wide = grid.widths >= max(2, self.width) if self.separator else grid.widths * self.width > 1
            yield grid.rows(below & ~blank), lines[below & blank & wide], filled

    def _shapes(self, grid: Grid, filled: np.ndarray) -> np.ndarray:
        def values(start: int, stop: int | np.ndarray) -> np.ndarray:
            ends = [grid.starts + np.minimum(end, grid.widths) for end in (start, stop)]
            return filled[ends[1]] - filled[ends[0]]

        header, shapes = self.header, np.zeros(len(grid.lines), SHAPE)
        shapes["line"], shapes["width"] = grid.lines, grid.widths
        shapes["full"] = values(0, grid.widths) >= len(header.names)
        shapes["beyond"] = values(self.width, grid.widths) > 0
        shapes["open"] = values(self.width - 1, self.width) == 0
        shapes["indexed"] = values(0, 1) > 0
        for at in sorted(set(range(1, self.width)) - set(header.names.values()), reverse=True):
            if not header.cells[at]:
                shapes["stray"][values(at, at + 1) > 0] = at + 1
        odd = shapes["width"] * 4 + shapes["beyond"] * 2 + (shapes["stray"] > 0)
        for row in np.unique(odd, return_index=True)[1]:
            self.examples[int(grid.lines[row])] = grid.text(row)[:60]
        shapes["header"], shapes["dashes"] = self._repeats_header(grid), self._is_dashes(grid)
        categories = set(map(fold, self.options.text))
        for name in islice((name for name in header.names if fold(name) not in categories), 2):
            cells = grid.columns([header.names[name]])
            for row in np.flatnonzero(matches(cells, SUBTOTAL)).tolist():
                self.subtotals.append((int(grid.lines[row]), name, cells[row].as_py()))
        return shapes

    def _repeats_header(self, grid: Grid) -> np.ndarray:
        *others, (name, at) = self.header.names.items()
        rows = flags(pc.equal(pc.utf8_lower(grid.columns([at])), name.lower())) & bool(self.header.line)
        for row in np.flatnonzero(rows).tolist():
            # The first cell may keep its file's byte-order mark, and with it its quotes.
            cells = grid.text(row)
            rows[row] = all(fold(trim(cells[at]).strip('"')) == fold(name) for name, at in others)
        return rows

    def _is_dashes(self, grid: Grid) -> np.ndarray:
        rows = np.ones(len(grid.lines), bool)
        for at in self.header.names.values():
            if not rows.any():
                break
            rows[rows] = matches(grid.rows(rows).columns([at]), "[-–—]*")
        return rows


class TextColumns(Mapping[str, pa.Array]):
    """The cells under each name, on some of a file's lines."""

    def __init__(self, scan: Scan, lines: np.ndarray) -> None:
        self._scan, self.lines, self.hold, self.forget = scan, lines, scan.hold, scan.forget
        self._rows: pa.Array | None = None  # among the scanned ones; null for a row with no value
        if not np.array_equal(lines, scan.lines):
            self._rows = pa.array(np.searchsorted(scan.lines, lines), mask=np.isin(lines, scan.blanks))

    def __contains__(self, name: object) -> bool:
        return name in self._scan.header.names

    def __getitem__(self, name: str) -> pa.Array:
        cells = self._scan.column(name)
        return cells if self._rows is None else cells.take(self._rows).fill_null("")

    def __iter__(self) -> Iterator[str]:
        return iter(self._scan.header.names)

    def __len__(self) -> int:
        return len(self._scan.header.names)

    def at(self, lines: np.ndarray) -> "TextColumns":
        return TextColumns(self._scan, lines)

    def cells(self, lines: np.ndarray) -> pa.Array:
        """The cells of those of these lines that have a value, a row after another."""
        return self._scan.cells(lines[~np.isin(lines, self._scan.blanks)])

    def row(self, row: int) -> dict[str, str]:
        return dict(zip(self, self.cells(self.lines[[row]]).to_pylist(), strict=False))

    def subtotals(self) -> list[tuple[int, str, str]]:
        """The line, column and cell of each row that calls itself a subtotal."""
        return [found for found in self._scan.subtotals if found[0] in self.lines]
