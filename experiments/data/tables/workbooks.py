"""A worksheet as rows of text. A row ends at its last value, however far the sheet's formatting reaches."""

import contextlib
import warnings
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.errors import InputError
from colonnade.experiments.data.tables.files import HEAD, ROWS, RawRows, head_of, opened, skip
from colonnade.experiments.data.tables.options import ReadOptions, option


def read_workbook(path: Path, options: ReadOptions, head_only: bool) -> RawRows:
    limit = min(options.skip_rows, 10**9) + HEAD if head_only else None
    with opened(path, "an xlsx workbook"), warnings.catch_warnings():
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
    if blank := [row for row, at in formulas if at >= len(values[row]) or values[row][at] is None]:
        notes.append(
            f"{path}: {len(blank)} formula(s) have no saved result, the first on line {blank[0] + 1}, and "
            "are read as missing. Saving the workbook from a spreadsheet program stores the results."
        )
    if others and options.sheet is None:
        hint = f"For another sheet ({', '.join(map(repr, others))}), use {option('sheet', others[0])}."
        notes.append(f"{path}: read the sheet {title!r}. {hint}")
    while values and not values[-1]:
        values.pop()
    rows = [[_cell(cell, options) for cell in row] or [""] for row in values]
    skip(rows, options, [])
    head = head_of(enumerate(rows[: options.skip_rows + HEAD], 1))
    width = max((len(cells) for _, cells in head), default=0)
    head = [(line, cells + [""] * (width - len(cells))) for line, cells in head]
    return RawRows(head, iter([(np.arange(len(rows)) + 1, pa.array(rows, ROWS))]), None, notes, hint)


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
        values = list(map(_to_last_value, islice(sheets[title].iter_rows(values_only=True), limit)))
    return title, [name for name in sheets if name != title], values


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
