"""Totals rows, which look like data and would be a table's largest outlier.

A first or last row is left out, and announced, when arithmetic shows that it sums or averages the others.
A row that is only labelled as a total is an error, since it may be a category of that name.
"""

import re

import numpy as np
import pyarrow as pa

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import fold, matches, shown
from colonnade.experiments.data.tables.numbers import loosely
from colonnade.experiments.data.tables.options import ReadOptions, option

TOTAL = r"(?:grand |sub[ -]?)?totals?(?: ?[:(].*)?|(?:sum|summe|gesamt|totaal|totale|合计|合計):?"
MEAN = r"(?:mean|average|avg):?"
SUBTOTAL = r"sub[ -]?totals?\b.*|grand total:?"
SAMPLE = 100


def without_totals(
    file: str, columns: dict[str, pa.Array], lines: np.ndarray, options: ReadOptions, notes: list[str]
) -> tuple[dict[str, pa.Array], np.ndarray]:
    categories = set(map(fold, options.text))
    names = [name for name in columns if fold(name) not in categories]
    for row, rest in ((-1, slice(None, -1)), (0, slice(1, None))):
        while len(lines) > 2:
            label = _label(columns, names, row, rest)
            # A mean may stand below a total, which is no part of it.
            stacked = row == -1 and label is not None and _label(columns, names, -2, slice(None, -2))
            if stacked or _adds_up(columns, row, rest, label and label[1], options):
                notes.append(f"{file}: skipped line {lines[row]}, a totals row")
                columns, lines = {name: text[rest] for name, text in columns.items()}, lines[rest]
            elif label and re.fullmatch(TOTAL, label[1].lower()):
                skip = ("skip_footer", options.skip_footer + 1) if row else ("skip_lines", int(lines[0]))
                raise _labelled(file, lines[row], *label, option(*skip))
            else:
                break
    for name in names[:2]:
        if (found := matches(columns[name], SUBTOTAL)).any():
            row = int(found.argmax())
            raise _labelled(
                file, lines[row], name, columns[name][row].as_py(), option("skip_lines", int(lines[row]))
            )
    return columns, lines


def _labelled(file: str, line: int, name: str, cell: str, skip: str) -> InputError:
    return InputError(
        f"{file}, column {name!r}, line {line}: {shown(cell)} marks a totals row. Leave it out with {skip} "
        f"or, if it is a category, use {option('text', name)}."
    )


def _label(columns: dict[str, pa.Array], names: list[str], row: int, rest: slice) -> tuple[str, str] | None:
    """The column and cell that call this row a total or a mean, unless other rows have that word too."""
    for name in names:
        cell = columns[name][row].as_py()
        if (
            re.fullmatch(f"{TOTAL}|{MEAN}", cell.lower())
            and cell not in columns[name][rest].unique().to_pylist()
        ):
            return name, cell
    return None


def _adds_up(
    columns: dict[str, pa.Array], row: int, rest: slice, label: str | None, options: ReadOptions
) -> bool:
    mean = bool(label and re.fullmatch(MEAN, label.lower()))
    # One pass over a sample of all columns spares typing the whole of any, in nearly every file.
    samples = [pa.concat_arrays([text[rest][:SAMPLE], text[row:][:1]]) for text in columns.values()]
    sampled = loosely(pa.concat_arrays(samples), options).reshape(len(columns), -1)
    numeric, agreeing = 0, []
    for text, sample in zip(columns.values(), np.abs(sampled), strict=True):
        if not np.isfinite(sample[-1]):
            continue
        numeric += 1
        if len(text) > SAMPLE and not label and sample[-1] <= 2 * np.nanmax(sample[:-1], initial=0):
            continue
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
    return any(terms >= 8 and dwarfs for terms, dwarfs in agreeing) or (
        several >= 2 and several >= numeric - 1
    )
