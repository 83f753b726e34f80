"""Text files to rows of text, each with the line on which it starts.

Nothing here knows what a header is. Text comes a block at a time, so that a file is never in memory whole.
"""

import contextlib
import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import ExpectedError, InputError
from colonnade.experiments.data.tables.options import ReadOptions, option

HEAD = 200  # lines that decide the separator and the header, so that a quick look and a full read agree
BLOCK = 2**20  # characters
SEPARATORS = "\t;|,"  # a tie goes to the earlier, since commas also occur inside numbers and names
PARQUET = (".parquet", ".pq")
LIBSVM = (".svm", ".libsvm", ".svmlight")
WORKBOOKS = (".xlsx", ".xlsm")
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".json", ".jsonl", ".feather")
R_HEADER = re.compile(r'"[^"]*"(?: "[^"]*")+')  # as R's write.table has it by default
ROWS = pa.large_list(pa.large_string())

Record = tuple[int, list[str]]
Block = tuple[np.ndarray, pa.Array]  # some rows: the line of each, and its list of cells


@dataclass
class RawRows:
    head: list[Record]  # the first rows that are not blank, trimmed
    blocks: Iterator[Block]  # every row, from the first
    separator: str | None = None  # None in a worksheet
    notes: list[str] = field(default_factory=list)
    hint: str = ""  # what to try if a column is not found
    quoted: Container[int] = ()  # the lines of the head that start with a quote


def trim(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b").strip()


@contextlib.contextmanager
def within_memory(file: object) -> Iterator[None]:
    """Running out of memory while working on this file becomes one message."""
    try:
        yield
    except MemoryError:
        raise ExpectedError(
            f"ran out of memory on {file}. Use fewer rows or columns, or more memory; over MPI, a rank holds "
            "only its own agent's columns."
        ) from None


@contextlib.contextmanager
def opened(path: Path, kind: str, damage: Any = Exception) -> Iterator[None]:
    """Libraries raise all sorts of exceptions on a damaged file; each becomes one message."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a table file")
        if path.stat().st_size == 0 and path.is_file():
            raise InputError(f"{path} is empty")
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except damage as error:
        raise InputError(f"{path} cannot be read as {kind}: {' '.join(str(error).split())}") from None


def _trimmed(cells: list[str]) -> list[str]:
    return list(map(str.strip if "".join(cells).isascii() else trim, cells))


def head_of(records: Iterable[Record]) -> list[Record]:
    trimmed = ((line, _trimmed(cells)) for line, cells in records)
    return list(islice((record for record in trimmed if any(record[1])), 50))


def skip(lines: list[Any], options: ReadOptions, blank: Any, done: int = 0) -> None:
    """Blank the skipped lines rather than remove them, so that the others keep their numbers."""
    for line in (*range(done + 1, min(options.skip_rows, done + len(lines)) + 1), *options.skip_lines):
        if done < line <= done + len(lines):
            lines[line - done - 1] = blank


def read_delimited(path: Path, options: ReadOptions) -> RawRows:
    batches, first = _lines(path, options), list[str]()
    while len(first) < options.skip_rows + HEAD and (batch := next(batches, None)):
        first += batch
    top = first[: options.skip_rows + HEAD]
    if any(re.fullmatch(r"[+-]?[\d.]+( \d+:[\d.e+-]+){2,} *", line) for line in top[:3]):
        raise InputError(f"{path} looks like a LIBSVM file. To read it as one, end its name in .svm.")
    rows = first_rows(path, top, options)
    rows.blocks = _blocks(path, chain([first], batches), str(rows.separator))
    return rows


def first_rows(path: Path, top: list[str], options: ReadOptions) -> RawRows:
    """What a file's first lines show, without its blocks."""
    separator = options.separator or _separator(path, top)
    quoted = {line for line, text in enumerate(top, 1) if text.startswith('"')}
    return RawRows(head_of(_records(path, top, separator)), iter(()), separator, quoted=quoted)


def _separator(path: Path, top: list[str]) -> str:
    filled = [line.strip() for line in top if line.strip()]
    if any(map(R_HEADER.fullmatch, filled[:5])) and _agreement(path, top, " ") > len(filled[:50]) / 2:
        return " "
    best = max(SEPARATORS, key=lambda mark: _agreement(path, top, mark))
    if any(mark in line for mark in SEPARATORS for line in filled[:1]):
        return best if _agreement(path, top, best) else ","
    # R without quotes: words, and under them rows that have one cell more, with a number among them.
    header, *rows = [line.split() for line in filled] or [[]]
    named = all(len(cells) == len(header) + 1 for cells in rows)
    numbers = any(re.fullmatch(r"-?[\d.,]+", cell) for cells in rows for cell in cells[1:])
    if named and numbers and (len(header) > 1 or re.fullmatch(r'"\d+"', rows[0][0])):
        return " "
    return best if _agreement(path, top, best) else ","


def _blocks(path: Path, batches: Iterator[list[str]], separator: str) -> Iterator[Block]:
    done = 0
    for lines in batches:
        # Only quotes need a real parser; other lines are split at Arrow's speed.
        if separator == " " or any('"' in line for line in lines):
            starts, rows = zip(*_records(path, lines, separator, batches, done), strict=True)
            # "" is how a table of one column writes a missing value, so it counts as a row of separators.
            kept = [
                row * 2 if lines[at - done - 1] == '""' else row for at, row in zip(starts, rows, strict=True)
            ]
            yield np.array(starts), pa.array(kept, ROWS)
        else:
            cells = pc.split_pattern(pa.array(lines, pa.large_string()), separator)
            yield np.arange(len(lines)) + done + 1, cells.cast(ROWS)
        done += len(lines)


def _lines(path: Path, options: ReadOptions) -> Iterator[list[str]]:
    """The file's lines in batches, and then a blank one, into which an unclosed quote runs."""
    zipped = path.suffix.lower() == ".gz"
    opener: Any = gzip.open if zipped else open
    advice = (
        f"If it is text, name its encoding, such as {option('encoding', 'cp1252')} or utf-16. "
        "Other formats need a name that ends in .gz, .xlsx or .parquet."
    )
    done = 0
    with opened(path, "gzip" if zipped else "text", (OSError, EOFError, ValueError, zlib.error)):
        try:
            with opener(path, "rt", encoding=options.encoding or "utf-8-sig") as file:
                while text := file.read(BLOCK) + file.readline():
                    if "\0" in text:
                        line = done + text.count("\n", 0, text.index("\0")) + 1
                        raise InputError(
                            f"{path}, line {line}: a NUL byte, so the file is binary or damaged. {advice}"
                        )
                    lines = (text if done else text.removeprefix("\ufeff")).removesuffix("\n").split("\n")
                    skip(lines, options, "", done)
                    done += len(lines)
                    yield lines
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {options.encoding or 'UTF-8'} text ({error}). {advice}"
            ) from None
        except LookupError:
            raise InputError(f"{path}: --encoding (read.encoding) {options.encoding!r} is unknown") from None
    yield [""]


def _records(
    path: Path, lines: list[str], separator: str, more: Iterator[list[str]] | None = None, above: int = 0
) -> Iterator[Record]:
    """The rows in these lines, which grow from `more` to finish a row. Without `more`, nothing is refused."""
    done = 0

    def feed() -> Iterator[str]:
        for fed, line in enumerate(lines, 1):
            yield unescaped(line, separator) + "\n"
            if more and done < fed == len(lines):
                lines.extend(next(more, []))

    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            # A lenient parse allows padding after a quote, but would let a stray quote swallow whole rows.
            if more and reader.line_num > done + 1:
                record = "\n".join(lines[done : reader.line_num])
                if not well_quoted(record, separator):
                    raise csv.Error
            yield above + done + 1, cells
            done = reader.line_num
    except csv.Error:
        if more:
            raise InputError(
                f"{path}, line {above + done + 1}: a quote is not closed, or a cell is longer than "
                f"{csv.field_size_limit():,} characters. Mend the line, or use "
                f"{option('skip_lines', above + done + 1)}."
            ) from None


def split(text: str, separator: str) -> list[str]:
    """One row's cells, leniently."""
    if '"' in text or separator == " ":
        with contextlib.suppress(csv.Error):
            return next(csv.reader([unescaped(text, separator)], delimiter=separator, skipinitialspace=True))
    return text.split(separator)


def well_quoted(record: str, separator: str) -> bool:
    unpadded = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', unescaped(record, separator))
    try:
        list(csv.reader([unpadded], strict=True, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return False
    return True


def unescaped(line: str, separator: str) -> str:
    """R's write.table has \\" for a quote within quotes, where CSV has two."""
    if '\\"' not in line:
        return line
    mark = re.escape(separator)
    cell = rf'(?:"(?:[^"\\]|\\"|\\(?!"))*"|[^"{mark}]*)'
    return line.replace('\\"', '""') if re.fullmatch(rf"{cell}(?:{mark}{cell})*", line) else line


def _agreement(path: Path, lines: list[str], separator: str) -> int:
    """How many rows this separator cuts into the same number of cells, give or take a trailing one."""
    if not any(separator in line for line in lines):
        return 0
    filled = (cells for _, cells in _records(path, lines, separator) if any(map(trim, cells)))
    widths = Counter(map(len, islice(filled, 50)))
    del widths[1]
    return max((count + widths[width - 1] for width, count in widths.items()), default=0)
