"""What an agent trained on, and a note when it is asked about values far outside that.

The ranges stay in the agent's own part of the run. The note holds counts alone, since it travels.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from colonnade.agents.columns import Encoder, NumberColumn
from colonnade.experiments.data.tables.column import listed

# In widths of the training range. A long tail puts a few rows past the first, but hardly any past the second.
FAR, VERY_FAR = 3, 20
MANY = 0.05  # of the rows


def training_ranges(names: Iterable[str], encoder: Encoder) -> dict[str, list[float]]:
    """The lowest and the highest value of each numeric column that varies, wild cells apart."""
    ranges = {}
    for name, column in zip(names, encoder.columns, strict=True):
        fences = column.tail or column.fences if isinstance(column, NumberColumn) else None
        if fences and fences.least < fences.most:
            ranges[name] = [fences.least, fences.most]
    return ranges


def range_notes(file: str, frame: pd.DataFrame, ranges: Mapping[str, Sequence[float]]) -> list[str]:
    names, rows = [], np.zeros(len(frame), bool)
    for name, (low, high) in ranges.items():
        values = frame[name].to_numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            outside = np.maximum(low - values, values - high) / (high - low)
        if (outside > VERY_FAR).any() or (outside > FAR).sum() > MANY * len(values):
            names.append(name)
            rows |= outside > FAR
    return [range_note(file, names, int(rows.sum()), len(rows))] if names else []


def range_note(file: str, names: list[str], far: int, rows: int) -> str:
    return (
        f"{file}: {far:,} of {rows:,} row(s) have values far outside the training range in "
        f"{listed(names)}, so their predictions may be far off. Check that this is the right agent's file, "
        "in the same units; name any code for a missing value with --missing."
    )
