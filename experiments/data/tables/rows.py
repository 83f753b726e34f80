"""Which rows are data.

A row that is not blank is left out only on good evidence, and always announced. A row of the wrong width is
an error, since its cells may be in the wrong columns.
"""

from collections import Counter

import numpy as np

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import shown
from colonnade.experiments.data.tables.layout import if_title, index_note
from colonnade.experiments.data.tables.options import option
from colonnade.experiments.data.tables.scan import Scan, TextColumns


def find_data(scan: Scan, notes: list[str]) -> TextColumns:
    """The cells under each name, in the rows that have a value."""
    file, header, options = scan.file, scan.header, scan.options
    rows, footer = np.split(scan.shapes, [max(len(scan.shapes) - options.skip_footer, 0)])
    del scan.shapes  # needed only here, and large
    if len(full := footer["line"][footer["full"]]):  # the option may be meant for another file
        notes.append(f"{file}: line {full[0]} is a full row, and is skipped as part of the footer")
    if rows["header"].all():
        has = f"a header (line {header.line}) but no rows" if header.line else "no rows"
        raise InputError(f"{file} has {has}. {scan.hint}".strip())
    _check_widths(scan, rows)
    for at in sorted(set(range(scan.width)) - set(header.names.values())):
        if header.cells[at] or (at == 0 and rows["indexed"].any()):
            notes.append(index_note(file, at))

    if (repeated := rows["header"]).any():
        line = rows["line"][repeated][0]
        notes.append(f"{file}: skipped {repeated.sum()} repeat(s) of the header, from line {line}")
        rows = rows[~repeated]
    if len(header.names) > 2 and (ruled := rows["dashes"]).any() and not ruled.all():
        line = rows["line"][ruled][0]
        notes.append(f"{file}: skipped {ruled.sum()} row(s) of nothing but dashes, from line {line}")
        rows = rows[~ruled]
    lines = np.ascontiguousarray(rows["line"])
    columns = TextColumns(scan, lines)
    above = header.line or int(lines[0]) - 1
    if len(columns) == 1 and lines[-1] - above > len(lines) + len(options.skip_lines):
        notes.append(f"{file}: skipped blank lines. In a table of one column, write NA for a missing value.")
    last = list(columns.row(-1).values())
    if len(last) > 2 and len(lines) > 1 and " " in last[0] and not any(last[1:]):
        notes.append(
            f"{file}: line {lines[-1]} holds only {shown(last[0])}, and is kept as a row. "
            f"If it is a footnote, use {option('skip_footer', options.skip_footer + 1)}."
        )
    return columns


def _check_widths(scan: Scan, rows: np.ndarray) -> None:
    header, widths = scan.header, rows["width"]
    others = f"the header (line {header.line}) names" if header.line else "the first rows have"
    ragged = f"has {{}} cell(s), but {others} {scan.width}"
    if scan.separator and (wrong := widths < scan.width).any():
        raise _refusal(scan, rows, wrong, ragged)
    if (wrong := rows["beyond"]).any():
        problem = ragged if scan.separator else "has a value beyond the last named column"
        raise _refusal(scan, rows, wrong, problem)
    # Where the last cell may be empty, an extra empty one on a few rows may be it, pushed along.
    usual = Counter(widths[:1000].tolist()).most_common(1)[0][0]
    if scan.separator and (wrong := widths > usual).any() and rows["open"].any():
        raise _refusal(scan, rows, wrong, ragged)
    if (wrong := rows["stray"] > 0).any():
        problem = f"has a value in column {rows['stray'][wrong][0]}, which has no name on line {header.line}"
        raise _refusal(scan, rows, wrong, problem)


def _refusal(scan: Scan, rows: np.ndarray, wrong: np.ndarray, problem: str) -> InputError:
    row, separator = int(wrong.argmax()), scan.separator
    line, width = int(rows["line"][row]), int(rows["width"][row])
    if wrong.mean() > 0.5 and len(wrong) > 1 and scan.header.line:
        fix = f"Give every column a name.{if_title(scan.header.line)}"
        if separator:
            fix += f" If {separator!r} is not the separator, name it, as in {option('separator', ';')}."
    elif wrong[row:].all():
        skip = option("skip_footer", scan.options.skip_footer + len(wrong) - row)
        fix = f"The file may be cut short; if the rest is a footer, use {skip}."
    else:
        fix = f"Mend the line, or leave it out with {option('skip_lines', line)}."
    if separator and width > len(scan.header.cells):
        fix = f"A cell that holds {separator!r}, as a number or a name may, needs quotes. {fix}"
    sample = shown((separator or ", ").join(scan.examples[line]))
    return InputError(
        f"{scan.file}, line {line}: {sample} {problem.format(width)}. {fix} {scan.hint}".strip()
    )


def with_empty_rows(scan: Scan, columns: TextColumns, notes: list[str]) -> TextColumns:
    """The data with its rows of only separators put back, which is how a row of missing values is saved."""
    empty = scan.blanks
    if scan.options.skip_footer or not scan.separator:  # a sheet's unused rows are not part of its table
        empty = empty[empty < columns.lines[-1]]
    if not scan.header.line and not scan.separator:
        empty = empty[empty > columns.lines[0]]
    if not len(empty):
        return columns
    notes.append(f"{scan.file}: {len(empty):,} row(s) have every value missing, the first on line {empty[0]}")
    return columns.at(np.union1d(columns.lines, empty))
