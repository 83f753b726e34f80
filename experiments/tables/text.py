"""Rows of text, from a worksheet or a delimited file. Nothing here knows what a header is.

A delimited file is read once from start to end, a row at a time by `csv` or a block at a time by Arrow, and
is never in memory whole.
"""

import contextlib
import csv
import gzip
import hashlib
import io
import math
import re
import sys
import warnings
import weakref
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from colonnade.errors import InputError
from colonnade.experiments.tables.column import shown
from colonnade.experiments.tables.files import STANDARD_INPUT, file_hash, opened, option
from colonnade.settings import ReadOptions

HEAD = 200  # lines that decide the separator and the header
BLOCK = 2**22  # characters
SEPARATORS = "\t;|,"  # a tie goes to the earlier, since commas also occur inside numbers and names
R_HEADER = re.compile(r'"[^"]*"(?: "[^"]*")+')  # as R's write.table has it by default
LIBSVM_LINE = re.compile(r"[+-]?[\d.]+( \d+:[\d.e+-]+){2,} *")
UNREADABLE = re.compile("[\0\udc80-\udcff]")  # a NUL, or a byte that the encoding lacks
_NOT_FOR_ARROW = (' "', '\\"', "\0", "\ufeff", "\u200b")  # padded or escaped quotes, and invisible marks

Block = tuple[np.ndarray, pa.Table]  # some rows' lines, and their cells as text


class Record(NamedTuple):
    line: int
    cells: list[str]  # trimmed
    problem: str | None = None  # why they cannot be trusted


def trim(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b").strip()


def split(text: str, separator: str) -> list[str]:
    """One row's cells, untrimmed. Quotes may be padded, and escaped as R's write.table has them."""
    if '"' in text or separator == " ":
        with contextlib.suppress(csv.Error):
            return next(csv.reader([_unescaped(text, separator)], delimiter=separator, skipinitialspace=True))
    return text.split(separator)


class _Hashing(io.BufferedReader):
    """A file that hashes what is read of it."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self.digest = hashlib.sha256()

    def read(self, size: int | None = -1) -> bytes:
        self.digest.update(data := super().read(size))
        return data

    def read1(self, size: int = -1) -> bytes:
        self.digest.update(data := super().read1(size))
        return data


class TextFile:
    """`first_rows` are those of its head. `records` and `block` then go on from its first line."""

    hint = ""

    def __init__(
        self, path: Path | None, options: ReadOptions, ends_head: Callable[[str], bool] | None = None
    ) -> None:
        """With no path it is standard input. A pipe's next line may be long in coming, so there the head
        stops at the line for which `ends_head` holds, and a row is one line.
        """
        self.name, self.notes = str(path or STANDARD_INPUT), list[str]()
        self._path, self._options = path, options
        self._zipped = self.name.lower().endswith(".gz")
        self._waits = ends_head is not None and not (path and path.is_file())
        self._ahead, self._line = deque[str](), 0  # lines that were looked at, and how many are behind them
        with self._reading():
            self._file = self._open()
        head: list[str] = []
        while len(head) < options.skip_rows + HEAD and (text := self._next()) is not None:
            head.append(text)
            if self._waits and ends_head and text.strip() and ends_head(text):
                break
        self._put_back(head)
        if any(map(LIBSVM_LINE.fullmatch, head[:3])):
            raise InputError(f"{path} looks like a LIBSVM file. To read it as one, end its name in .svm.")
        self.separator = options.separator or _separator(head)
        self.quoted = {line for line, text in enumerate(head, 1) if text.startswith('"')}
        self.first_rows = _first_rows(head, self.separator)
        unreadable = (self._unreadable(line, text) for line, text in enumerate(head, 1))
        self.problem = next(filter(None, unreadable), None)  # which may be why no header is found

    @property
    def sha256(self) -> str:
        """Once the file has been read to its end."""
        return self._bytes.digest.hexdigest()

    def records(self, last: float = math.inf) -> Iterator[Record]:
        """The next rows, up to the one that starts on the `last` line."""
        while self._line < last and (text := self._next()) is not None:
            line, whole = self._line, self._whole_row(text)
            problem = self._unreadable(line, whole or text)
            if whole is None:
                problem = (
                    f"{self.name}, line {line}: {shown(text)} has a quote that is not closed, or a cell of "
                    f"over {csv.field_size_limit():,} characters"
                )
            # "" is how a table of one column writes a missing value, so it counts as a row of separators.
            cells = ["", ""] if text == '""' else split(whole or text, self.separator)
            yield Record(line, list(map(str.strip if (whole or text).isascii() else trim, cells)), problem)

    def blocks(self, width: int, is_plain: Callable[[pa.Table], bool]) -> Iterator[Block | list[Record]]:
        """The rest of the file. Arrow reads each stretch of plain rows that have so many cells."""
        while True:
            with self._reading():
                more = self._file.read(max(BLOCK, 2000 * width * (width > 1000))) + self._file.readline()
            if not (text := "".join(f"{line}\n" for line in self._ahead) + more):
                return
            text += "" if text.endswith("\n") else "\n"
            ends = np.frombuffer(text.encode(errors="replace"), np.uint8) == ord("\n")  # faster than `count`
            lines = self._line + 1 + np.arange(np.count_nonzero(ends))
            self._ahead.clear()
            if (table := self._parsed(text, lines, width)) and is_plain(table):
                self._line += len(lines)
                yield lines, table
            else:
                self._ahead.extend(text[:-1].split("\n"))
                yield list(self.records(lines[-1]))

    def _parsed(self, text: str, lines: np.ndarray, width: int) -> pa.Table | None:
        """None unless each line is a row, which Arrow reads as `records` would."""
        skipped = any(lines[0] <= line <= lines[-1] for line in self._options.skip_lines)
        if skipped or any(mark[-1] in text and mark in text for mark in _NOT_FOR_ARROW):
            return None
        if self.separator == " " or self._is_open(text[text.rfind("\n", 0, -1) + 1 : -1]):
            return None
        names = list(map(str, range(width)))
        try:
            data = text.encode()
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values='"' in text),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
                ),
            )
        except ValueError:
            return None
        return table if len(table) == len(lines) else None

    def _open(self) -> TextIO:
        source: Any = sys.stdin.buffer
        if self._path:
            source = self._bytes = _Hashing(self._path)
            weakref.finalize(self, source.close)
        source = gzip.GzipFile(fileobj=source) if self._zipped else source
        file = io.TextIOWrapper(source, self._options.encoding or "utf-8-sig", "surrogateescape")
        weakref.finalize(self, file.detach)  # or it would close standard input
        return file

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        encoding = self._options.encoding
        with opened(self._path, "gzip" if self._zipped else "text", (OSError, EOFError, zlib.error)):
            try:
                yield
            except UnicodeError as error:
                raise InputError(f"{self.name} is not {encoding} text ({error})") from None
            except LookupError:
                raise InputError(f"{self.name}: --encoding (read.encoding) {encoding!r} is unknown") from None

    def _next(self) -> str | None:
        """The next line. One that is to be skipped is blank, so that the others keep their numbers."""
        if not self._ahead:
            with self._reading():
                if not (text := self._file.readline()):
                    return None
            self._ahead.append(text.removesuffix("\n"))
        self._line += 1
        text = self._ahead.popleft().removeprefix("\ufeff")
        return "" if self._line <= self._options.skip_rows or self._line in self._options.skip_lines else text

    def _put_back(self, lines: list[str]) -> None:
        self._ahead.extendleft(reversed(lines))
        self._line -= len(lines)

    def _whole_row(self, first: str) -> str | None:
        """With the further lines that a quoted cell runs over. None if its quote is never closed."""
        if not self._is_open(first):
            return first
        further, room = [], 0 if self._waits else csv.field_size_limit()
        while room > 0 and (text := self._next()) is not None:
            further.append(text)
            room -= len(text) + 1
            if '"' in text and not self._is_open(whole := "\n".join([first, *further])):
                if _well_quoted(whole, self.separator):  # or else a stray quote has swallowed whole rows
                    return whole
                break
        self._put_back(further)
        return None

    def _is_open(self, text: str) -> bool:
        return '"' in text and split(text + "\n", self.separator)[-1].endswith("\n")

    def _unreadable(self, line: int, text: str) -> str | None:
        if not (found := UNREADABLE.search(text)):
            return None
        fault = f"this is not {self._options.encoding or 'UTF-8'} text"
        fault = "a NUL byte, so the file is binary or damaged" if found[0] == "\0" else fault
        return (
            f"{self.name}, line {line}: {fault}. If it is text, name its encoding, such as "
            f"{option('encoding', 'cp1252')} or utf-16. Other formats need a name that ends in .gz, .xlsx or "
            ".parquet"
        )


def _first_rows(lines: list[str], separator: str) -> list[Record]:
    """Up to 50 that are not blank. Nothing is refused."""
    texts = (_unescaped(line, separator) + "\n" for line in lines)
    reader, rows, start = csv.reader(texts, delimiter=separator, skipinitialspace=True), list[Record](), 1
    with contextlib.suppress(csv.Error):
        while len(rows) < 50 and (cells := next(reader, None)) is not None:
            if any(cells := list(map(trim, cells))):
                rows.append(Record(start, cells))
            start = reader.line_num + 1
    return rows


def _separator(head: list[str]) -> str:
    filled = [line.strip() for line in head if line.strip()]
    if any(map(R_HEADER.fullmatch, filled[:5])) and _agreement(head, " ") > len(filled[:50]) / 2:
        return " "
    # R without quotes: words, and under them rows that have one cell more, with a number among them.
    if filled and not any(mark in filled[0] for mark in SEPARATORS):
        header, *rows = (line.split() for line in filled)
        named = all(len(cells) == len(header) + 1 for cells in rows)
        numbers = any(re.fullmatch(r"-?[\d.,]+", cell) for cells in rows for cell in cells[1:])
        if named and numbers and (len(header) > 1 or re.fullmatch(r'"\d+"', rows[0][0])):
            return " "
    agreements = {mark: _agreement(head, mark) for mark in SEPARATORS}
    return max(agreements, key=agreements.__getitem__) if any(agreements.values()) else ","


def _agreement(lines: list[str], separator: str) -> int:
    """How many rows this separator cuts into the same number of cells, give or take a trailing one."""
    if not any(separator in line for line in lines):
        return 0
    widths = Counter(len(row.cells) for row in _first_rows(lines, separator))
    del widths[1]
    return max((count + widths[width - 1] for width, count in widths.items()), default=0)


def _well_quoted(row: str, separator: str) -> bool:
    unpadded = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', _unescaped(row, separator))
    try:
        list(csv.reader([unpadded], strict=True, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return False
    return True


def _unescaped(line: str, separator: str) -> str:
    """R's write.table has \\" for a quote within quotes, where CSV has two."""
    if '\\"' not in line:
        return line
    mark = re.escape(separator)
    cell = rf'(?:"(?:[^"\\]|\\"|\\(?!"))*"|[^"{mark}]*)'
    return line.replace('\\"', '""') if re.fullmatch(rf"{cell}(?:{mark}{cell})*", line) else line


class Worksheet:
    """A worksheet as rows of text. A row ends at its last value, however far the sheet's formatting reaches.

    It is read as a `TextFile` is.
    """

    separator, quoted, problem = None, frozenset[int](), None

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.name, self.notes, self.hint = str(path), list[str](), ""
        self._path, self._options, self._title = path, options, options.sheet
        rows = self._rows()
        head = list(islice(rows, min(options.skip_rows, 10**9) + HEAD))
        filled = [row for row in head if any(row.cells)][:50]
        width = max((len(row.cells) for row in filled), default=0)
        self.first_rows = [Record(line, cells + [""] * (width - len(cells))) for line, cells, _ in filled]
        self._records = chain(head, rows)

    @property
    def sha256(self) -> str:
        return file_hash(self._path)

    def records(self, last: int | None = None) -> Iterator[Record]:
        return islice(self._records, last)

    def blocks(self, width: int, is_plain: object) -> Iterator[list[Record]]:
        return iter(lambda: list(self.records(10_000)), [])

    def _rows(self) -> Iterator[Record]:
        options, results, unsaved = self._options, None, []
        for line, values in enumerate(self._values(results=False), 1):
            formulas = [at for at, value in enumerate(values) if _is_formula(value)]
            if formulas and not results:  # openpyxl gives formulas or their saved results, but not both
                results = islice(self._values(results=True), line - 1, None)
            values = next(results) if results else values
            unsaved += [line for at in formulas if at >= len(values) or values[at] is None]
            skipped = line <= options.skip_rows or line in options.skip_lines
            yield Record(line, [] if skipped else [trim(_cell(value, options)) for value in values] or [""])
        if unsaved:
            self.notes.insert(
                0,
                f"{self.name}: {len(unsaved)} formula(s) have no saved result, the first on line "
                f"{unsaved[0]}, and are read as missing. Saving the workbook from a spreadsheet program "
                "stores the results.",
            )

    def _values(self, results: bool) -> Iterator[tuple[Any, ...]]:
        import openpyxl

        warnings.filterwarnings("ignore", module="openpyxl")  # on styles and extensions, which are not data
        with opened(self._path, "an xlsx workbook"):
            book = openpyxl.load_workbook(self._path, read_only=True, data_only=results)
            with contextlib.closing(book):
                yield from map(_to_last_value, self._sheet(book).iter_rows(values_only=True))

    def _sheet(self, book: Any) -> Any:
        """The one that was asked for, or else the first with a table."""
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        for sheet in sheets.values():
            sheet.reset_dimensions()  # some writers state a wrong size, which would cut the table short
        if self._title is None:
            tables = (title for title in sheets if len(sheets) > 1 and _has_table(sheets[title]))
            self._title = next(tables, next(iter(sheets)))
            if others := [title for title in sheets if title != self._title]:
                self.hint = (
                    f"For another sheet ({', '.join(map(repr, others))}), use {option('sheet', others[0])}."
                )
                self.notes.append(f"{self.name}: read the sheet {self._title!r}. {self.hint}")
        for title, sheet in sheets.items():
            if title.strip().lower() == self._title.strip().lower():
                return sheet
        raise InputError(
            f"{self.name} has no sheet {self._title!r}. Give --sheet (read.sheet) one of {[*sheets]}."
        )


def _has_table(sheet: Any) -> bool:
    rows = sheet.iter_rows(max_row=HEAD, values_only=True)
    return sheet.sheet_state == "visible" and sum(len(row) - row.count(None) > 1 for row in rows) > 1


def _is_formula(value: Any) -> bool:
    return (isinstance(value, str) and value.startswith("=")) or "Formula" in type(value).__name__


def _cell(value: Any, options: ReadOptions) -> str:
    if isinstance(value, float):
        # Written with the mark in use, which is meant for numbers stored as text and must not alter these.
        return str(int(value)) if value.is_integer() else repr(value).replace(".", options.decimal or ".")
    if hasattr(value, "hour") and hasattr(value, "year"):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _to_last_value(row: tuple[Any, ...]) -> tuple[Any, ...]:
    end = len(row) if row.count(None) < len(row) else 0
    while end and row[end - 1] is None:
        end -= 1
    return row[:end]
