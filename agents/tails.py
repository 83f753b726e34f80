"""A straight line through a column's real tail, for the learners that cannot draw one.

A few dozen large orders fill one leaf of a tree at best, and are then all given one answer, though they make
up most of the squared error. Where leave-one-out shows that a line through those rows, or their own mean,
beats the mean of the others, the learner is given only what that leaves.
"""

from dataclasses import dataclass

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.effects import is_clear
from colonnade.agents.fences import Fences
from colonnade.agents.learners.lightgbm import Lesson
from colonnade.storable import stored_as

FEWEST_ROWS = 8  # of a tail

Tail = tuple[int, float, float]  # a column, and the values between which its tail lies


@stored_as("tail line")
@dataclass(frozen=True, eq=False)
class TailLine:
    widths: tuple[int, ...]  # of the agent's columns, as in `Coded`
    tail: Tail
    reach: tuple[float, float]  # the least and greatest value that it was fitted to; it is flat beyond them
    intercept: np.ndarray
    slope: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_coded(Coded.from_indicators(X, self.widths))

    def predict_coded(self, rows: Coded) -> np.ndarray:
        place, low, high = self.tail
        column = rows.values[:, [place]]
        return ((low < column) & (column < high)) * (self.intercept + self.slope * column.clip(*self.reach))


def tails_of(columns: Coded) -> list[Tail]:
    """The far values that the encoder has kept."""
    tails = []
    for place in np.flatnonzero(np.array(columns.widths) == 0).tolist():
        column = columns.values[:, place]
        fences = Fences.around(column)
        for low, high in ((-np.inf, fences.low), (fences.high, np.inf)):
            if np.count_nonzero((low < column) & (column < high)) >= FEWEST_ROWS:
                tails.append((place, low, high))
    return tails


def fit_tail(tail: Tail, lesson: Lesson) -> TailLine | None:
    """For a lesson of real values."""
    place, low, high = tail
    column = lesson.columns.values[lesson.rows, place]
    weights = np.ones(len(column)) if lesson.weights is None else lesson.weights
    far = (low < column) & (column < high) & (weights > 0)
    column, target, weights = column[far], lesson.target[far], weights[far]
    if far.all() or len(np.unique(column)) < FEWEST_ROWS:
        return None
    centre, level = np.average(column, weights=weights), np.average(target, axis=0, weights=weights)
    apart, residual = column - centre, target - level
    slope = weights * apart @ residual / (weights @ apart**2)
    leverage = weights * (1 / weights.sum() + apart**2 / (weights @ apart**2))
    bulk = lesson.target[~far].mean(axis=0)

    def losses(misses: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        return np.asarray(weights * np.square(misses / (1 - leverage[:, None]).clip(1e-9)).sum(axis=1))

    sloped, flat = (
        losses(residual - np.outer(apart, slope), leverage),
        losses(residual, weights / weights.sum()),
    )
    if flat.sum() <= sloped.sum():
        sloped, slope = flat, 0 * slope
    if not is_clear(losses(target - bulk, 0 * weights) - sloped):
        return None
    reach = float(column.min()), float(column.max())
    intercept = level - centre * slope - bulk
    return TailLine(lesson.columns.widths, tail, reach, intercept, slope)
