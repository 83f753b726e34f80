"""Wild cells: numbers so far from the rest of their column that they would set its scale.

One such cell, a slipped decimal point or a code for "unknown", erases its column for whatever standardizes or
rounds it: a linear learner, a network, a codec. So it is read as lying just outside the sound values, where a
tree can still single it out. All other cells stay exactly as they are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from colonnade.storable import stored_as

GAP = 5  # a training cell is wild past an empty stretch of so many times the span of the sound values
REACH = 20  # and a new row's cell so many spans beyond them, which leaves a trend room to go on
MARGIN = 0.05  # of the span: how far outside the sound values a wild cell is put
MOST_WILD = 0.02  # the share of a column, at each end, that can be wild
LEAST_VARIED = 10  # sound cells that must differ from their median, for their span to mean anything


@stored_as("fences")
@dataclass(frozen=True)
class Fences:
    least: float  # of the sound training values
    most: float
    low: float  # a cell outside `low` to `high` is wild
    high: float

    @classmethod
    def around(cls, known: np.ndarray) -> Fences:
        """From a column's training values, of which none is missing."""
        if not known.size:
            return cls(0.0, 0.0, 0.0, 0.0)
        values = np.sort(known)
        first, last = _sound(values) if known.size > LEAST_VARIED else (0, known.size - 1)
        least, most = float(values[first]), float(values[last])
        reach = REACH * (most - least)
        low = max(least - reach, least / 2 + values[first - 1] / 2) if first else least - reach
        high = min(most + reach, most / 2 + values[last + 1] / 2) if last + 1 < known.size else most + reach
        return cls(least, most, float(low), float(high))

    def wild(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def tamed(self, values: np.ndarray) -> np.ndarray:
        margin = MARGIN * (self.most - self.least)
        return np.where(self.wild(values), values.clip(self.least - margin, self.most + margin), values)


def _sound(values: np.ndarray) -> tuple[int, int]:
    """The places of the first and the last sound value, among sorted ones."""
    few = max(int(MOST_WILD * len(values)), 1)
    first, last = few, len(values) - 1 - few
    if np.count_nonzero(values != values[len(values) // 2]) < LEAST_VARIED + 2 * few:
        # In a sparse column the ends are all that there is, so only a single cell can stand out from them.
        first, last = 1, len(values) - 2
    while True:  # take in every value that the span so far reaches, until it grows no more
        reach = GAP * (float(values[last]) - float(values[first]))
        below = int(values.searchsorted(float(values[first]) - reach))
        above = int(values.searchsorted(float(values[last]) + reach, "right")) - 1
        if (below, above) == (first, last):
            break
        first, last = below, above
    sound = values[first : last + 1]
    varied = np.count_nonzero(sound != sound[len(sound) // 2])
    return (first, last) if varied >= LEAST_VARIED else (0, len(values) - 1)
