"""What no learner can single out, fitted beside it: rare categories, and a column's real tail.

After a learner's fit, each category of a text column of many values gets the mean of that fit's residuals on
its rows, shrunk towards zero. The shrinkage is the one of least leave-one-out loss, and a column that gains
nothing clear is left alone. It is part of every fit, so it is cross-fitted whenever the fit is.

A few dozen large orders fill one leaf of a tree at best, and are then all given one answer, though they make
up most of the squared error. Where leave-one-out shows that a line through those rows, or their own mean,
beats the mean of the others, the learner is given only what that leaves.
"""

from dataclasses import dataclass

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.columns import MAX_CATEGORIES, Fences
from colonnade.agents.learners.lightgbm import TrainingSet
from colonnade.plugins import stored_as
from colonnade.scores import indicators, probabilities

SHRINKAGES = 0.1 * 3.0 ** np.arange(-2, 7)  # in rows' worth of no effect
EVIDENCE = 3.0  # standard errors, by which the leave-one-out loss must fall
PASSES = 3  # over the columns, each a step of Newton's method
FEWEST_ROWS = 8  # of a tail
Tail = tuple[int, float, float]  # a column, and the values between which its tail lies


@stored_as("category effects")
@dataclass(frozen=True, eq=False)
class CategoryEffects:
    widths: tuple[int, ...]  # of the agent's columns, as in `Coded`
    columns: list[int]
    tables: list[np.ndarray]  # categories x outputs; the last row is zero, for any other category

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_coded(Coded.from_indicators(X, self.widths))

    def predict_coded(self, rows: Coded) -> np.ndarray:
        pairs = zip(self.columns, self.tables, strict=True)
        return np.sum(
            [table[rows.values[:, j].astype(int).clip(-1, len(table) - 1)] for j, table in pairs], 0
        )


def many_valued(columns: Coded) -> list[int]:
    return [place for place, width in enumerate(columns.widths) if width >= MAX_CATEGORIES]


def fit_effects(training: TrainingSet, outputs: np.ndarray) -> CategoryEffects | None:
    """What the categories add to a fit that has these `outputs` for the training set's rows."""
    y = indicators(training.target, training.classes) if training.classes else training.target
    weights = np.ones((len(y), 1)) if training.weights is None else training.weights[:, None]
    tables: dict[int, np.ndarray] = {}
    shrinkages: dict[int, float] = {}
    for number in range(PASSES):
        for place in list(tables) if number else many_valued(training.columns):
            codes = training.columns.values[training.rows, place].astype(int)
            fitted = probabilities(outputs) if training.classes else outputs
            curvature = fitted * (1 - fitted) if training.classes else np.ones_like(fitted)
            residual, hessian = (
                weights * values * (codes >= 0)[:, None] for values in (y - fitted, curvature)
            )
            sums, totals = _by_category(codes, residual), _by_category(codes, hessian)
            if not number:
                if not (best := _shrinkage(residual, hessian, sums[codes], totals[codes])):
                    continue
                tables[place], shrinkages[place] = np.zeros_like(sums), best
            step = (sums - shrinkages[place] * tables[place]) / (totals + shrinkages[place])
            if training.classes:  # where the curvature is slight, it overshoots
                step = step.clip(-2, 2)
            tables[place] += step
            outputs = outputs + step[codes]
    return CategoryEffects(training.columns.widths, list(tables), list(tables.values())) if tables else None


def _by_category(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sums, with a last row for the code -1."""
    count = codes.max() + 2
    return np.column_stack([np.bincount(codes % count, column, count) for column in values.T])


def _shrinkage(residual: np.ndarray, hessian: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> float:
    """The best, or 0 if none clearly helps. `sums` and `totals` are those of each row's own category."""

    def gains(shrinkage: float) -> np.ndarray:
        others = (sums - residual) / (totals - hessian + shrinkage)
        return (others * (2 * residual - hessian * others)).sum(axis=1)

    if not hessian.any():
        return 0.0
    best = max((SHRINKAGES * hessian.mean()).tolist(), key=lambda shrinkage: gains(shrinkage).sum())
    return best if is_clear(gains(best)) else 0.0


def is_clear(gains: np.ndarray) -> bool:
    """Whether the rows' gains add up to more than chance would give."""
    return bool(gains.mean() > EVIDENCE * gains.std() / np.sqrt(len(gains)))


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


def fit_tail(tail: Tail, training: TrainingSet) -> TailLine | None:
    """For a training set of real values."""
    place, low, high = tail
    column = training.columns.values[training.rows, place]
    weights = np.ones(len(column)) if training.weights is None else training.weights
    far = (low < column) & (column < high) & (weights > 0)
    column, target, weights = column[far], training.target[far], weights[far]
    if far.all() or len(np.unique(column)) < FEWEST_ROWS:
        return None
    centre, level = np.average(column, weights=weights), np.average(target, axis=0, weights=weights)
    apart, residual = column - centre, target - level
    slope = weights * apart @ residual / (weights @ apart**2)
    leverage = weights * (1 / weights.sum() + apart**2 / (weights @ apart**2))
    bulk = training.target[~far].mean(axis=0)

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
    return TailLine(training.columns.widths, tail, reach, intercept, slope)
