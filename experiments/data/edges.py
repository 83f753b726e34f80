"""A file of a graph's edges."""

from pathlib import Path

import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data.tables.table import read_table
from colonnade.protocol.network.graphs import Edge


def read_edges(path: Path) -> list[Edge]:
    """From a table with the columns `from`, `to` and perhaps `metres`."""
    table = read_table(Path(path))
    ends = [table.written(table.find(name)) for name in ("from", "to")]
    others = [name for name in table.columns if name not in map(table.find, ("from", "to"))]
    stated = [name for name in others if name.strip().lower() in ("metres", "meters")]
    if others and not stated:  # such as lengths under another name, which would be passed over in silence
        raise InputError(f"{path} has the column {others[0]!r}; edges have `from`, `to` and perhaps `metres`")
    lengths = table.labels(stated[0]) if stated else pd.Series([None] * len(table), dtype=float)
    if lengths.dtype != float:
        raise InputError(f"{path}: the column {stated[0]!r} must hold numbers, without a unit")
    if any(not name for names in ends for name in names):
        raise InputError(f"{path} has an edge with an empty `from` or `to`")
    return [
        (one, other, None if pd.isna(length) else length)
        for one, other, length in zip(*ends, lengths, strict=True)
    ]
