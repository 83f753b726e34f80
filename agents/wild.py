"""Telling the user of far cells, which the encoder keeps or clips without a word."""

from collections.abc import Callable, Mapping

import numpy as np

from colonnade.agents.fences import Fences

NOTED = 3  # columns that get a note of their own


def wild_cells(values: np.ndarray, used: np.ndarray | bool = True) -> np.ndarray:
    """A mask of those among the `used` ones."""
    known = ~np.isnan(values) & used
    return np.asarray(Fences.around(values if known.all() else values[known]).wild(values) & used)


def wild_notes(
    file: str,
    columns: Mapping[str, np.ndarray],
    used: np.ndarray | bool = True,
    places: Callable[[str, np.ndarray], str] | None = None,
    quote: bool = True,
) -> list[str]:
    """`places` says where some rows of a column are. Only the first few columns get a note each."""
    numbers = {name: column for name, column in columns.items() if column.dtype.kind == "f"}
    found = {name: np.flatnonzero(wild_cells(column, used)) for name, column in numbers.items()}
    names, notes = [name for name, rows in found.items() if len(rows)], []
    for name in names[:NOTED]:
        rows = found[name]
        sample = f", such as {columns[name][rows[0]]:.6g}" if quote else ""
        where = f" ({places(name, rows)})" if places else ""
        notes.append(
            f"{file}: column {name!r} has {len(rows):,} wild cell(s) far outside its other values{sample}"
            f"{where}. Unless held-out rows bear them out, the model reads each as lying just outside those. "
            "If it is a mistake, mend it, or name it with --missing."
        )
    if more := names[NOTED:]:
        notes.append(f"{file}: {len(more):,} more column(s) have wild cells, such as {more[0]!r}")
    return notes
