"""A worksheet as rows of text. A row ends at its last value, however far the sheet's formatting reaches."""

import contextlib
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.tables.files import file_hash, opened, option
from colonnade.experiments.tables.text import HEAD, Record, trim
from colonnade.settings import ReadOptions


class Worksheet:
    """It is read as a `TextFile` is."""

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
