"""Files to cells. The name's ending chooses the format; nothing here knows what a header is.

Text files and worksheets become rows of text, each with the line on which it starts. Parquet and data frames
are already columns, and keep their numbers.
"""

import contextlib
import csv
import gzip
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables.options import ReadOptions, option

HEAD = 200  # lines that decide the separator and the header, so that a quick look and a full read agree
SEPARATORS = "\t;|,"  # a tie goes to the earlier, since commas also occur inside numbers and names
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm")
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".json", ".jsonl", ".feather")
ROWS = pa.large_list(pa.large_string())

Record = tuple[int, list[str]]


@dataclass
class RawRows:
    head: list[Record]  # the first rows that are not blank, trimmed
    cells: pa.Array  # a list of cells for every row
    lines: np.ndarray
    separator: str | None = None  # None in a worksheet
    notes: list[str] = field(default_factory=list)
    hint: str = ""  # what to try if a column is not found


def trim(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b").strip()


def read_rows(path: Path, options: ReadOptions, head_only: bool) -> RawRows:
    suffix = path.suffix.lower()
    if suffix in UNREAD:
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV, xlsx or Parquet.")
    limit = min(options.skip_rows, 10**9) + HEAD if head_only else None
    return _workbook(path, options, limit) if suffix in WORKBOOKS else _delimited(path, options, limit)


@contextlib.contextmanager
def _opened(path: Path, kind: str, damage: Any = Exception) -> Iterator[None]:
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


def _head(records: Iterable[Record]) -> list[Record]:
    trimmed = ((line, [trim(cell) for cell in cells]) for line, cells in records)
    return list(islice((record for record in trimmed if any(record[1])), 50))


def _skip(lines: list[Any], options: ReadOptions, blank: Any) -> None:
    """Blank the skipped lines rather than remove them, so that the others keep their numbers."""
    for line in (*range(1, min(options.skip_rows, len(lines)) + 1), *options.skip_lines):
        if line <= len(lines):
            lines[line - 1] = blank


def _delimited(path: Path, options: ReadOptions, limit: int | None) -> RawRows:
    lines = _text(path, options, limit).split("\n")
    _skip(lines, options, "")
    top = lines[: options.skip_rows + HEAD]
    separator = options.separator or max(SEPARATORS, key=lambda mark: _agreement(path, top, mark))
    if options.separator is None and not _agreement(path, top, separator):
        separator = ","
    head = _head(_records(path, top, separator, strict=False))
    if limit:
        return RawRows(head, pa.array([], ROWS), np.arange(0), separator)

    # Only as far as the last quote is a real parser needed; the rest is split at Arrow's speed.
    quoted = next((n for n in range(len(lines), 0, -1) if '"' in lines[n - 1]), 0)
    if separator == " ":
        quoted = len(lines)
    parts, starts = [], []
    records = _records(path, lines[: quoted + 1], separator, strict=True)
    while batch := list(islice(records, 500)):
        starts.append(np.array([line for line, _ in batch]))
        parts.append(pa.array([cells for _, cells in batch], ROWS))
    parts.append(pc.split_pattern(pa.array(lines[quoted + 1 :], pa.large_string()), separator).cast(ROWS))
    starts.append(np.arange(quoted + 1, len(lines)) + 1)
    return RawRows(head, pa.concat_arrays(parts), np.concatenate(starts), separator)


def _text(path: Path, options: ReadOptions, limit: int | None) -> str:
    zipped = path.suffix.lower() == ".gz"
    opener: Any = gzip.open if zipped else open
    advice = (
        f"If it is text, name its encoding, such as {option('encoding', 'cp1252')} or utf-16. "
        "Other formats need a name that ends in .gz, .xlsx or .parquet."
    )
    with _opened(path, "gzip" if zipped else "text", (OSError, EOFError, ValueError, zlib.error)):
        try:
            with opener(path, "rt", encoding=options.encoding or "utf-8-sig") as file:
                text = "".join(islice(file, limit)) if limit else file.read()
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {options.encoding or 'UTF-8'} text ({error}). {advice}"
            ) from None
        except LookupError:
            raise InputError(f"{path}: --encoding (read.encoding) {options.encoding!r} is unknown") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: a NUL byte, so the file is binary or damaged. {advice}")
    return str(text).removeprefix("\ufeff")


def _records(path: Path, lines: list[str], separator: str, strict: bool) -> Iterator[Record]:
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    reader = csv.reader((line + "\n" for line in lines), **dialect)
    done = 0
    try:
        for cells in reader:
            # A lenient parse allows padding after a quote, but would let a stray quote swallow whole rows.
            if strict and reader.line_num > done + 1:
                record = "\n".join(lines[done : reader.line_num])
                list(
                    csv.reader(
                        [re.sub(rf'" +(?={re.escape(separator)}|$)', '"', record)], strict=True, **dialect
                    )
                )
            yield done + 1, cells
            done = reader.line_num
    except csv.Error:
        if strict:
            raise InputError(
                f"{path}, line {done + 1}: a quote is not closed, or a cell is longer than "
                f"{csv.field_size_limit():,} characters. Mend the line, or use "
                f"{option('skip_lines', done + 1)}."
            ) from None


def _agreement(path: Path, lines: list[str], separator: str) -> int:
    """How many rows this separator cuts into the same number of cells, give or take a trailing one."""
    if not any(separator in line for line in lines):
        return 0
    widths = Counter(len(cells) for _, cells in _head(_records(path, lines, separator, strict=False)))
    del widths[1]
    return max((count + widths[width - 1] for width, count in widths.items()), default=0)


def _workbook(path: Path, options: ReadOptions, limit: int | None) -> RawRows:
    with _opened(path, "an xlsx workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles and extensions, which are not data
        title, others, values = _sheet(path, options, limit, results=False)
        formulas = [
            (row, at)
            for row, cells in enumerate(values)
            for at, cell in enumerate(cells)
            if (isinstance(cell, str) and cell.startswith("=")) or "Formula" in type(cell).__name__
        ]
        if formulas:
            values = _sheet(path, options, limit, results=True, title=title)[2]
    notes, hint = [], ""
    if blank := [row for row, at in formulas if values[row][at] is None]:
        notes.append(
            f"{path}: {len(blank)} formula(s) have no saved result, the first on line {blank[0] + 1}, and "
            "are read as missing. Saving the workbook from a spreadsheet program stores the results."
        )
    if others and options.sheet is None:
        hint = f"For another sheet ({', '.join(map(repr, others))}), use {option('sheet', others[0])}."
        notes.append(f"{path}: read the sheet {title!r}. {hint}")
    width = max(map(len, values), default=0)
    rows = [[_cell(cell, options) for cell in row] + [""] * (width - len(row)) for row in values]
    _skip(rows, options, [])
    head = _head(enumerate(rows[: options.skip_rows + HEAD], 1))
    return RawRows(head, pa.array(rows, ROWS), np.arange(len(rows)) + 1, None, notes, hint)


def _sheet(
    path: Path, options: ReadOptions, limit: int | None, results: bool, title: str | None = None
) -> tuple[str, list[str], list[tuple[Any, ...]]]:
    """The chosen sheet's title, the other sheets' titles, and its cells: formulas, or their saved results."""
    import openpyxl

    def is_table(sheet: Any) -> bool:
        rows = sheet.iter_rows(max_row=HEAD, values_only=True)
        return sheet.sheet_state == "visible" and sum(len(row) - row.count(None) > 1 for row in rows) > 1

    with contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=results)) as book:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        for sheet in sheets.values():
            sheet.reset_dimensions()  # some writers state a wrong size, which would cut the table short
        wanted = title or options.sheet
        if wanted is None:
            tables = (name for name in sheets if len(sheets) > 1 and is_table(sheets[name]))
            title = next(tables, next(iter(sheets)))
        else:
            title = next((name for name in sheets if name.strip().lower() == wanted.strip().lower()), None)
        if title is None:
            raise InputError(f"{path} has no sheet {wanted!r}. Give --sheet (read.sheet) one of {[*sheets]}.")
        values = list(islice(sheets[title].iter_rows(values_only=True), limit))
    return title, [name for name in sheets if name != title], values


def _cell(value: Any, options: ReadOptions) -> str:
    if isinstance(value, float):
        # Written with the mark in use, which is meant for numbers stored as text and must not alter these.
        return str(int(value)) if value.is_integer() else repr(value).replace(".", options.decimal or ".")
    if hasattr(value, "hour") and hasattr(value, "year"):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def read_parquet(path: Path, head_only: bool) -> pa.Table:
    import pyarrow.parquet

    with _opened(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
        return file.schema_arrow.empty_table() if head_only else file.read()


def from_typed(cells: Any) -> pa.Array:
    """An Arrow or pandas column as integers, float64 or trimmed text."""
    if isinstance(cells, pa.ChunkedArray | pa.Array):
        array = cells
    else:
        try:
            array = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # objects of mixed types
            array = pa.array(cells.astype(str).where(cells.notna()), pa.large_string(), from_pandas=True)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_integer(array.type):
        return array
    if pa.types.is_floating(array.type):
        return array.cast(pa.float64())
    text = array.cast(pa.large_string())
    if pa.types.is_boolean(array.type):
        return pc.utf8_capitalize(text)
    if pa.types.is_decimal(array.type):
        return pc.replace_substring_regex(text, r"\.0+$", "")
    return pc.utf8_trim_whitespace(text)
