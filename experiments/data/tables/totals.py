"""Totals rows, which look like data and would be a table's largest outlier.

A first or last row is left out, and announced, when arithmetic shows that it sums or averages the others.
A row that is only labelled as a total is an error, since it may be a category of that name. Among rows to
predict none is left out or refused: an answer too many harms nobody, and one too few shifts all the others.
"""

import re
from itertools import compress

import numpy as np
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import flags, fold, shown
from colonnade.experiments.data.tables.numbers import loosely
from colonnade.experiments.data.tables.options import ReadOptions, option
from colonnade.experiments.data.tables.scan import TextColumns

TOTAL = r"(?:grand |sub[ -]?)?totals?(?: ?[:(].*)?|(?:sum|summe|gesamt|totaal|totale|合计|合計):?"
MEAN = r"(?:mean|average|avg):?"
SAMPLE = 50  # rows from each end
FEWEST_TERMS = 8  # of a sum that is no chance


def without_totals(file: str, columns: TextColumns, options: ReadOptions, notes: list[str]) -> TextColumns:
    categories = set(map(fold, options.text))
    names = [name for name in columns if fold(name) not in categories]
    for row, rest in ((-1, slice(None, -1)), (0, slice(1, None))):
        while len(lines := columns.lines) > 2:
            label = _label(columns, names, row, rest)
            # A mean may stand below a total, which is no part of it.
            stacked = row == -1 and label is not None and _label(columns, names, -2, slice(None, -2))
            if stacked or _adds_up(columns, row, rest, label and label[1], options):
                notes.append(f"{file}: skipped line {lines[row]}, a totals row")
                columns = columns.at(lines[rest])
            elif label and re.fullmatch(TOTAL, label[1].lower()):
                skip = ("skip_footer", options.skip_footer + 1) if row else ("skip_lines", int(lines[0]))
                raise _labelled(file, lines[row], *label, option(*skip))
            else:
                break
    for line, name, cell in columns.subtotals():
        raise _labelled(file, line, name, cell, option("skip_lines", line))
    return columns


def seeming_totals(file: str, columns: TextColumns, options: ReadOptions, notes: list[str]) -> np.ndarray:
    """A mask of the rows to predict that training would have left out."""
    try:
        found = ~np.isin(columns.lines, without_totals(file, columns, options, []).lines)
    except InputError:
        return np.zeros(len(columns.lines), bool)
    notes += [
        f"{file}: line {line} looks like a totals row, but is answered" for line in columns.lines[found]
    ]
    return found


def _labelled(file: str, line: int, name: str, cell: str, skip: str) -> InputError:
    return InputError(
        f"{file}, column {name!r}, line {line}: {shown(cell)} marks a totals row. Leave it out with {skip} "
        f"or, if it is a category, use {option('text', name)}."
    )


def _label(columns: TextColumns, names: list[str], row: int, rest: slice) -> tuple[str, str] | None:
    """The column and cell that call this row a total or a mean, unless other rows have that word too."""
    cells = columns.row(row)
    for name in names:
        if re.fullmatch(f"{TOTAL}|{MEAN}", cells[name].lower()) and not (
            flags(pc.equal(columns[name], cells[name]))[rest].any()
        ):
            return name, cells[name]
    return None


def _adds_up(columns: TextColumns, row: int, rest: slice, label: str | None, options: ReadOptions) -> bool:
    mean = bool(label and re.fullmatch(MEAN, label.lower()))
    # A sample of the rows spares reading the whole of any column, in nearly every file.
    others = columns.lines[rest]
    lines = np.r_[np.union1d(others[:SAMPLE], others[-SAMPLE:]), columns.lines[row]]
    sampled = loosely(columns.cells(lines), options).reshape(len(lines), -1)
    sample, own = np.where(np.isfinite(sampled[:-1]), sampled[:-1], 0), sampled[-1]
    numeric = int(np.isfinite(own).sum())
    with np.errstate(over="ignore", invalid="ignore"):
        if len(sample) == len(others):
            possible = np.isclose(sample.sum(axis=0), own, rtol=1e-5, atol=0.5)
        else:
            possible = np.abs(own) > 2 * np.abs(sample).max(axis=0)
    suspects = list(compress(columns, np.isfinite(own) & (possible | bool(label))))
    columns.hold(suspects)
    agreeing = []
    for text in (columns[name] for name in suspects):
        values = loosely(text, options)
        terms = values[rest][np.isfinite(values[rest])]
        decimals = re.search(r"[.,](\d{1,2}|\d{4,})\D*$", text[row].as_py())
        rounding = 0.5 * 10.0 ** -len(decimals[1]) if decimals and (label or len(terms) >= 10) else 0
        with np.errstate(over="ignore", invalid="ignore"):
            expected = terms.sum() / (max(len(terms), 1) if mean else 1)
            if values[row] and np.isclose(expected, values[row], rtol=1e-5, atol=rounding):
                dwarfs = abs(values[row]) > 3 * np.abs(terms).max(initial=0)
                agreeing.append((int(np.count_nonzero(terms)), bool(dwarfs)))
    if label and not mean:
        return bool(agreeing)
    if mean:
        return 2 * len(agreeing) > numeric
    # With no label, chance must be ruled out: by one long sum, or by several that are all the row holds.
    several = sum(terms >= 3 for terms, _ in agreeing)
    return any(terms >= FEWEST_TERMS and dwarfs for terms, dwarfs in agreeing) or (
        several >= 2 and several >= numeric - 1
    )
