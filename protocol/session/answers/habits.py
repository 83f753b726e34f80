"""For how long an agent's columns stood still in training, and whether one now does so for longer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from colonnade.agents.columns import Encoder, NumberColumn
from colonnade.agents.model import Rows
from colonnade.storable import stored_as

SAMPLE = 4096  # rows at a time
FEWEST_ROWS = 50  # with fewer, training says too little of what is usual
BY_CHANCE = 1e-7  # that a sound column stands still for longer than it is allowed
RUN_MARGIN = 2  # times the longest that it stood still in training
LEAST_SHARE = 0.04  # of an agent's columns: among very many, some are bound to be rightly constant
RESTLESS = 0.8  # a column that repeats itself more often than this may stand still for any time


@stored_as("habits")
@dataclass(frozen=True, eq=False)
class Habits:
    """How an agent's columns of numbers behaved in training. The last four also cover the row as a whole."""

    places: np.ndarray
    spread: np.ndarray
    filler: np.ndarray  # what stands for a gap, and so is no reading
    commonest: np.ndarray  # of the values that repeat the row before
    longest_rest: np.ndarray  # rows for which the commonest value may stand
    longest_run: np.ndarray  # and any other

    @classmethod
    def learn(cls, encoder: Encoder, rows: Rows) -> Habits:
        places, values = encoder.number_places, rows.coded.values
        values = values if rows.present.all() or not rows.present.any() else values[rows.present]
        filler = [
            *(column.median for column in encoder.columns if isinstance(column, NumberColumn)),
            math.inf,
        ]
        columns = [*(values[:, place] for place in places), fingerprints(values)]
        commonest, rest, run = np.array([_runs(*pair) for pair in zip(columns, filler, strict=True)]).T
        spread = np.array([column.std() for column in columns[:-1]])
        return cls(places, spread, np.array(filler), commonest, rest, run)


class Stillness:
    """Call it with an agent's rows in their order, all at once or a few at a time."""

    def __init__(self, habits: Habits | None) -> None:
        self._habits, self._last, self._run = habits, np.array(math.nan), np.array(0)
        self._still = False

    def __call__(self, rows: Rows) -> np.ndarray:
        """On which of them a column has stood still for longer than it is allowed. A gap ends nothing."""
        still = np.zeros(len(rows), bool)
        if (habits := self._habits) is None:
            return still
        values = rows.coded.values
        readings = np.concatenate([values.take(habits.places, axis=1), fingerprints(values)[:, None]], axis=1)
        for row, reading in enumerate(readings):
            if rows.present[row]:
                self._last, self._run = reading, self._run * (reading == self._last) + 1
                self._still = (self._run > habits.longest_run).any() and self._too_long(habits)
            still[row] = self._still
        return still

    def _too_long(self, habits: Habits) -> bool:
        allowed = np.where(self._last == habits.commonest, habits.longest_rest, habits.longest_run)
        read = self._last != habits.filler
        read[-1] = read.all()  # a row with gaps has less that could change
        still = (self._run > allowed) & read
        return bool(still[-1] or still.mean() >= LEAST_SHARE)


def fingerprints(values: np.ndarray) -> np.ndarray:
    """A number for each row that changes when any value does. The order of the sum is fixed."""
    if len(values) > SAMPLE:
        return np.concatenate(
            [fingerprints(part) for part in np.array_split(values, len(values) // SAMPLE + 1)]
        )
    return (
        (values * _factors(values.shape[1])).cumsum(axis=1)[:, -1] if values.size else np.zeros(len(values))
    )


@cache
def _factors(count: int) -> np.ndarray:
    return np.sqrt(np.arange(count) + np.pi)


def _runs(column: np.ndarray, filler: float) -> tuple[float, float, float]:
    """The commonest repeat, the most rows for which it may stand, and the most for any other."""
    starts = np.flatnonzero(np.r_[True, column[1:] != column[:-1]])
    lengths, values = np.diff(starts, append=len(column)), column[starts]
    repeated = np.repeat(values, (lengths - 1) * (values != filler))
    distinct, counts = np.unique(repeated, return_counts=True)
    commonest = distinct[counts.argmax()] if len(counts) else math.inf
    if len(column) < FEWEST_ROWS or len(starts) < (1 - RESTLESS) * len(column):
        return commonest, math.inf, math.inf
    others = _allowed(lengths[(values != commonest) & (values != filler)])
    return commonest, max(others, _allowed(lengths[values == commonest])), others


def _allowed(lengths: np.ndarray) -> float:
    repeats = (lengths.sum() - len(lengths) + 1) / (lengths.sum() + 2)
    return max(RUN_MARGIN * lengths.max(initial=1), math.ceil(math.log(BY_CHANCE) / math.log(repeats)))
