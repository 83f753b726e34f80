"""One pass over the rows of a text file or a worksheet, which holds only the columns that are wanted.

Parties that want different columns of one file must agree on which rows are data. So each row is judged by
all its cells, and the rows at both ends of the file are kept whole.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables.column import all_start_within, fold, matches, shown
from colonnade.experiments.tables.files import option
from colonnade.experiments.tables.layout import SKIPPED, RowRules, Shape, if_title, index_note
from colonnade.experiments.tables.text import Block, Record
from colonnade.settings import ReadOptions

ENDS = 200  # rows kept whole at each end, for judging totals and decimal marks
MOST_BAD = 1000  # rows, past which the rest of the file is not read
SUBTOTAL = r"sub[ -]?totals?\b.*|grand total:?"


class Scan:
    """`lines` are those of the rows of data, and `columns` have a cell for each."""

    def __init__(self, rules: RowRules, options: ReadOptions, wanted: Collection[str]) -> None:
        self._rules, self._options, self.file = rules, options, rules.file.name
        self._others: list[tuple[int, Shape]] = []  # the rows that are neither plain data nor blank
        self._problems: dict[int, tuple[Record, str]] = {}
        self.names, self.notes = rules.names, list(rules.header.notes)
        self.subtotals: list[tuple[int, str, str]] = []  # line, column and cell
        self._has_open_row = self._has_index = False  # a last cell that is empty; a value under no name
        lines, chunks = [np.zeros(0, np.uint32)], {name: list[pa.Array]() for name in wanted}
        first, last = list[Block](), deque[Block]()
        for block in self._blocks():
            lines.append(block[0].astype(np.uint32))
            for name, own in chunks.items():
                own.append(self._cells(block[1], name))
            self._inspect(*block)
            (first if _count(first) < ENDS else last).append(block)
            while last and _count(last) - len(last[0][0]) >= ENDS + options.skip_footer:
                last.popleft()
        self._ends, self.sha256 = [*first, *last], rules.file.sha256
        self.lines = self._without_footer(np.concatenate(lines))
        self.columns = {name: pa.chunked_array(own)[: len(self.lines)] for name, own in chunks.items()}
        self.empty_lines = np.array([line for line, shape in self._others if shape == Shape.EMPTY], np.uint32)
        self._announce()

    def cells(self, lines: np.ndarray) -> pa.Array:
        """Every named cell of these rows, a column after another. They must lie near an end of the file."""
        table = pa.concat_tables([table for _, table in self._ends]).select(list(self.names.values()))
        rows = np.concatenate([own for own, _ in self._ends]).searchsorted(lines)
        chunks = [chunk for column in table.take(rows).columns for chunk in column.chunks]
        return pc.utf8_trim_whitespace(pa.concat_arrays(chunks))

    def row(self, line: int) -> dict[str, str]:
        return dict(zip(self.names, self.cells(np.array([line])).to_pylist(), strict=True))

    def _blocks(self) -> Iterator[Block]:
        """The rows that may be data."""
        rules = self._rules
        for block in rules.file.blocks(rules.usual_width, rules.is_plain):
            if not isinstance(block, list):
                yield block[0], block[1].select(range(rules.width))
            elif records := [record for record in block if self._is_data(record)]:
                rows = ((record.cells + [""] * rules.width)[: rules.width] for record in records)
                columns = {
                    str(at): pa.array(own, pa.large_string())
                    for at, own in enumerate(zip(*rows, strict=True))
                }
                yield np.array([record.line for record in records]), pa.table(columns)

    def _is_data(self, record: Record) -> bool:
        shape, problem = self._rules.shape(record)
        if shape not in (Shape.DATA, Shape.BLANK):
            self._others.append((record.line, shape))
        if problem and (shape == Shape.BAD or len(self._problems) < MOST_BAD):
            self._problems[record.line] = record, problem
        if len(self._problems) > 2 * MOST_BAD + self._options.skip_footer:
            raise self._refusal([line for line, shape in self._others if shape == Shape.BAD], np.zeros(0))
        return shape in (Shape.DATA, Shape.WIDE)

    def _cells(self, table: pa.Table, name: str) -> pa.Array:
        column = table[self.names[name]]
        cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        text = np.frombuffer(cells.buffers()[2] or b"", np.int8)  # in which what is not ASCII is negative
        return cells if text.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(cells)

    def _inspect(self, lines: np.ndarray, table: pa.Table) -> None:
        names, categories = self.names, set(map(fold, self._options.text))
        if not (self._has_open_row or all_start_within(table[-1], "!", "~")):
            self._has_open_row = bool(matches(table[-1], r"\s*").any())
        self._has_index |= 0 not in names.values() and not matches(table[0], r"\s*").all()
        for name in islice((name for name in names if fold(name) not in categories), 2):
            if all_start_within(table[names[name]], "!", "9"):
                continue
            cells = self._cells(table, name)
            found = np.flatnonzero(matches(cells, SUBTOTAL)).tolist()
            self.subtotals += [(int(lines[row]), name, cells[row].as_py()) for row in found]

    def _without_footer(self, lines: np.ndarray) -> np.ndarray:
        """Of the rows of data. Any bad row above the footer is refused."""
        others = [line for line, shape in self._others if shape not in (Shape.EMPTY, Shape.WIDE)]
        filled = np.sort(np.r_[lines, others]) if others else lines
        rows, footer = np.split(filled, [max(len(filled) - self._options.skip_footer, 0)])
        skipped = lines[lines >= footer.min(initial=2**31)]
        for line in skipped[-ENDS:].tolist():  # the option may be meant for another file
            if all(self.row(line).values()):
                self.notes.append(
                    f"{self.file}: line {line} is a full row, and is skipped as part of the footer"
                )
                break
        end = footer.min(initial=2**31)
        self._others = [(line, shape) for line, shape in self._others if line < end]
        refused = (Shape.BAD, Shape.WIDE) if self._has_open_row else (Shape.BAD,)
        if bad := [line for line, shape in self._others if shape in refused]:
            raise self._refusal(bad, rows)
        if not len(lines := lines[lines < end]):
            header = self._rules.header.line
            has = f"a header (line {header}) but no rows" if header else "no rows"
            raise InputError(f"{self.file} has {has}. {self._rules.file.hint}".strip())
        return lines

    def _refusal(self, bad: list[int], rows: np.ndarray) -> InputError:
        """`bad` are among the lines of all the `rows`."""
        (record, problem), header, file = self._problems[bad[0]], self._rules.header, self._rules.file
        fix = f"Mend the line, or leave it out with {option('skip_lines', bad[0])}."
        if record.problem:
            return InputError(f"{problem}. {fix}")
        if len(bad) > max(1, len(rows) / 2) and header.line:
            fix = f"Give every column a name.{if_title(header.line)}"
            if file.separator:
                fix += (
                    f" If {file.separator!r} is not the separator, name it, as in {option('separator', ';')}."
                )
        elif len(bad) == np.count_nonzero(rows >= bad[0]):
            skip = option("skip_footer", self._options.skip_footer + len(bad))
            fix = f"The file may be cut short; if the rest is a footer, use {skip}."
        if file.separator and len(record.cells) > len(header.cells):
            fix = f"A cell that holds {file.separator!r}, as a number or a name may, needs quotes. {fix}"
        return InputError(f"{problem}. {fix} {file.hint}".strip())

    def _announce(self) -> None:
        file, header, lines, options = self.file, self._rules.header, self.lines, self._options
        self.notes[:0] = self._rules.file.notes
        for at in sorted(set(range(self._rules.width)) - set(header.names.values())):
            if header.cells[at] or (at == 0 and self._has_index):
                self.notes.append(index_note(file, at))
        for skipped, what in SKIPPED.items():
            if found := [line for line, shape in self._others if shape == skipped]:
                self.notes.append(f"{file}: skipped {len(found)} {what}, from line {found[0]}")
        above = header.line or int(lines[0]) - 1
        if len(header.names) == 1 and lines[-1] - above > len(lines) + len(options.skip_lines):
            self.notes.append(
                f"{file}: skipped blank lines. In a table of one column, write NA for a missing value."
            )
        first, *rest = self.row(lines[-1]).values()
        if len(rest) > 1 and len(lines) > 1 and " " in first and not any(rest):
            self.notes.append(
                f"{file}: line {lines[-1]} holds only {shown(first)}, and is kept as a row. "
                f"If it is a footnote, use {option('skip_footer', options.skip_footer + 1)}."
            )


def _count(blocks: Iterable[Block]) -> int:
    return sum(len(lines) for lines, _ in blocks)
