"""What an agent learns of its own columns in training, at home, for the guard to hold new rows against."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from colonnade.agents.columns import Encoder, NumberColumn
from colonnade.agents.model import Rows
from colonnade.storable import stored_as

SAMPLE = 4096  # rows, that quantiles and the commonest value are taken from
FEWEST_ROWS = 50  # with fewer, training says too little of what is usual
FENCE = 1.0  # how far past its range a value may lie, in ranges,
TAIL_FENCE = 10.0  # and further, in lengths of its tail's last hundredth
BY_CHANCE = 1e-7  # that a sound column stands still for long enough to be doubted
RUN_MARGIN = 2  # times the longest that it stood still in training
NEAR_MEDIAN, IDLE_RUN = 0.2, 150  # within so many deviations it looks like a filled gap, and has so many rows
RESTLESS = 0.8  # a column that repeats itself more often than this may stand still for any time


def number_columns(encoder: Encoder) -> np.ndarray:
    """Where the agent's numbers lie among its coded columns, apart from the flags of gaps."""
    starts = np.cumsum([0, *(len(column.widths) for column in encoder.columns)])[:-1]
    return starts[[isinstance(column, NumberColumn) for column in encoder.columns]].astype(int)


@stored_as("habits")
@dataclass(frozen=True, eq=False)
class Habits:
    """How an agent's columns of numbers behaved in training. The last four also cover the row as a whole."""

    places: np.ndarray
    spread: np.ndarray
    low: np.ndarray  # the fences
    high: np.ndarray
    tamed: np.ndarray  # 2 x columns: what the encoder makes of wild cells, unless training had some
    filler: np.ndarray  # what stands for a gap, and so is no reading
    commonest: np.ndarray
    longest_rest: np.ndarray  # rows for which the commonest value may stand
    longest_run: np.ndarray  # and any other

    @classmethod
    def learn(cls, encoder: Encoder, rows: Rows) -> Habits:
        places, values = number_columns(encoder), rows.coded.values
        values = values if rows.present.all() or not rows.present.any() else values[rows.present]
        numbers = [column for column in encoder.columns if isinstance(column, NumberColumn)]
        filler = [*(column.median for column in numbers), math.inf]
        columns = [*(values[:, place] for place in places), fingerprints(values)]
        ranges = np.array([_range(column) for column in columns[:-1]]).reshape(-1, 3)
        runs = np.array([_runs(*pair) for pair in zip(columns, filler, strict=True)])
        (spread, low, high), (commonest, rest, run) = ranges.T, runs.T
        tamed = np.array([_tamed(*pair) for pair in zip(numbers, columns, strict=False)]).reshape(-1, 2).T
        return cls(places, spread, low, high, tamed, np.array(filler), commonest, rest, run)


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


def _tamed(known: NumberColumn, column: np.ndarray) -> np.ndarray:
    ends = np.array([-math.inf, math.inf])
    tamed = known.fences.tamed(ends) if known.fences else ends
    return np.where([tamed[0] < column.min(), tamed[1] > column.max()], tamed, ends)


def _range(column: np.ndarray) -> tuple[float, float, float]:
    """The standard deviation and the fences."""
    least, most = column.min(), column.max()
    if len(column) < FEWEST_ROWS or least == most:
        return column.std(), -math.inf, math.inf
    some = np.sort(column[:: math.ceil(len(column) / SAMPLE)])
    tail, span = max(len(some) // 100, 5), FENCE * (most - least)
    low, high = least - TAIL_FENCE * (some[tail] - least), most + TAIL_FENCE * (most - some[-1 - tail])
    return column.std(), low - span, high + span


def _runs(column: np.ndarray, filler: float) -> tuple[float, float, float]:
    """The commonest value, the most rows for which it may stand, and the most for any other."""
    starts = np.flatnonzero(np.r_[True, column[1:] != column[:-1]])
    lengths, values = np.diff(starts, append=len(column)), column[starts]
    distinct, counts = np.unique(column[:: math.ceil(len(column) / SAMPLE)], return_counts=True)
    commonest = distinct[counts.argmax()]
    if len(column) < FEWEST_ROWS or len(starts) < (1 - RESTLESS) * len(column):
        return commonest, math.inf, math.inf
    others = _allowed(lengths[(values != commonest) & (values != filler)])
    return commonest, max(others, _allowed(lengths[values == commonest]) if counts.max() > 5 else 0), others


def _allowed(lengths: np.ndarray) -> float:
    repeats = (lengths.sum() - len(lengths) + 1) / (lengths.sum() + 2)
    return max(RUN_MARGIN * lengths.max(initial=1), math.ceil(math.log(BY_CHANCE) / math.log(repeats)))
