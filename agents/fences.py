"""Outliers: numbers so far from the rest of their column that they would set its scale.

One wrong cell, a slipped decimal point or a code for "unknown", erases its column for whatever standardizes
or rounds it: a linear learner, a network, a codec. So it is clipped to just outside the other values, where a
tree can still single it out. But a far value may be real, like a large order, and then clipping it ruins the
model. Held-out error decides which it is. All other cells stay exactly as they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from colonnade.storable import stored_as

GAP = 5  # a training cell is far past an empty stretch of so many times the span of the nearer values
REACH = 20  # and a new row's cell so many spans beyond them, which leaves a trend room to go on
MARGIN = 0.05  # of the span: how far outside the sound values a wild cell is put
MOST_WILD = 0.02  # the share of a column, at each end, that can be far
LEAST_VARIED = 10  # sound cells that must differ from their median, for their span to mean anything
LEAST_TAIL = 3  # distinct far values that may be a tail, where no labels can tell
FOLDS = 5
JUDGED_ROWS = 20_000  # at most, beside the far ones


@stored_as("fences")
@dataclass(frozen=True)
class Fences:
    least: float  # of the sound training values
    most: float
    low: float  # a cell outside `low` to `high` is wild
    high: float

    @classmethod
    def around(cls, known: np.ndarray, target: np.ndarray | None = None) -> Fences:
        """From a column's training values, of which none is missing.

        Far values that help to predict the `target` (rows x outputs) are sound. Without one, none is.
        """
        if not known.size:
            return cls(0.0, 0.0, 0.0, 0.0)
        values = np.sort(known)
        first, last = _near(values)
        if target is not None and (first, last) != (0, len(values) - 1):
            first, last = _borne_out(values, target[known.argsort(kind="stable")], first, last)
        return cls.between(values, first, last)

    @classmethod
    def around_tail(cls, known: np.ndarray) -> Fences:
        """As `around`, with the nearest group of far values at each end, if that is more than a stray few."""
        values = np.sort(known)
        first, last = near = _near(values)
        below = next(_lower_ends(values, *near), first)
        above = next(_upper_ends(values, *near), last)
        first = below if len(np.unique(values[below:first])) >= LEAST_TAIL else first
        last = above if len(np.unique(values[last + 1 : above + 1])) >= LEAST_TAIL else last
        return cls.between(values, first, last)

    @classmethod
    def between(cls, values: np.ndarray, first: int, last: int) -> Fences:
        """Of sorted values, those from place `first` to `last` are sound."""
        least, most = float(values[first]), float(values[last])
        few = int(MOST_WILD * (last - first))
        span, central = most - least, float(values[last - few]) - float(values[first + few])
        # The heavier a column's tail, the further past its largest value the next may lie.
        reach = REACH * span * max(span / central / 2 if central else 1, 1)
        low = max(least - reach, least / 2 + values[first - 1] / 2) if first else least - reach
        high = min(most + reach, most / 2 + values[last + 1] / 2) if last + 1 < len(values) else most + reach
        return cls(least, most, float(low), float(high))

    def wild(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def tamed(self, values: np.ndarray) -> np.ndarray:
        margin = MARGIN * (self.most - self.least)
        return np.where(self.wild(values), values.clip(self.least - margin, self.most + margin), values)


def _near(values: np.ndarray) -> tuple[int, int]:
    """The places of the first and the last value that is not far, among sorted ones."""
    if len(values) <= LEAST_VARIED:
        return 0, len(values) - 1
    few = max(int(MOST_WILD * len(values)), 1)
    first, last = few, len(values) - 1 - few
    if np.count_nonzero(values != values[len(values) // 2]) < LEAST_VARIED + 2 * few:
        # In a sparse column the ends are all that there is, so only a single cell can stand out from them.
        first, last = 1, len(values) - 2
    while (reached := _reached(values, first, last)) != (first, last):
        first, last = reached
    near = values[first : last + 1]
    varied = np.count_nonzero(near != near[len(near) // 2])
    return (first, last) if varied >= LEAST_VARIED else (0, len(values) - 1)


def _reached(values: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """The places of the outermost values within `GAP` spans of those from `first` to `last`."""
    reach = GAP * (float(values[last]) - float(values[first]))
    below = int(values.searchsorted(float(values[first]) - reach))
    return below, int(values.searchsorted(float(values[last]) + reach, "right")) - 1


def _upper_ends(values: np.ndarray, first: int, last: int) -> Iterator[int]:
    """The last place of each group of far values above `last`, from the nearest outwards."""
    while last + 1 < len(values):
        last += 1
        while (above := _reached(values, first, last)[1]) > last:
            last = above
        yield last


def _lower_ends(values: np.ndarray, first: int, last: int) -> Iterator[int]:
    end = len(values) - 1
    return (end - place for place in _upper_ends(-values[::-1], end - last, end - first))


def _borne_out(values: np.ndarray, target: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """Take in one group of far values after another, for as long as that lowers the held-out error."""
    places = np.arange(len(values))
    judged = (places < first) | (places > last) | (places % (1 + len(values) // JUDGED_ROWS) == 0)

    def is_better(wider: tuple[int, int]) -> bool:
        clipped, kept = (
            Fences.between(values, *ends).tamed(values[judged]) for ends in ((first, last), wider)
        )
        before, after = (_held_out_errors(column, target[judged]) for column in (clipped, kept))
        group = ((places >= wider[0]) & (places < first) | (places > last) & (places <= wider[1]))[judged]
        # In a column that says little either way, a lower total could be chance.
        return bool(after.sum() < before.sum() and after[group].sum() < before[group].sum() / 2)

    for above in list(_upper_ends(values, first, last)):
        if not is_better((first, above)):
            break
        last = above
    for below in list(_lower_ends(values, first, last)):
        if not is_better((below, last)):
            break
        first = below
    return first, last


def _held_out_errors(column: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each row's squared error, from a straight line through the rows of the other folds."""
    folds, errors = np.arange(len(column)) % FOLDS, np.empty(len(column))
    with np.errstate(all="ignore"):  # a wild cell may overflow, which counts against it
        for fold in range(FOLDS):
            held = folds == fold
            centre, level, slope = _line(column[~held], target[~held])
            errors[held] = np.square(target[held] - level - np.outer(column[held] - centre, slope)).sum(
                axis=1
            )
    return errors


def _line(column: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """A point on the line, and its slope. Huber's weights keep other columns' tails from tilting it."""
    weights = np.ones(len(column))
    for _ in range(3):
        centre, level = np.average(column, weights=weights), np.average(target, axis=0, weights=weights)
        weighted = weights * (column - centre)
        slope = weighted @ (target - level) / (weighted @ (column - centre) or 1)
        misses = np.abs(target - level - np.outer(column - centre, slope)).sum(axis=1)
        weights = 1 / np.maximum(misses / (np.quantile(misses, 1 - MOST_WILD) or 1), 1)
    return float(centre), level, slope
