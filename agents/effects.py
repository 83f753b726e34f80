"""Target encoding for text columns of many values, whose rarer categories no learner can single out.

After a learner's fit, each category gets the mean of that fit's residuals on its rows, shrunk towards zero.
The shrinkage is the one of least leave-one-out loss, and a column that gains nothing clear is left alone. It
is part of every fit, so it is cross-fitted whenever the fit is, and it serves whatever target a protocol
sends.
"""

from dataclasses import dataclass

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.columns import MAX_CATEGORIES
from colonnade.agents.learners.lightgbm import Lesson
from colonnade.scores import indicators, probabilities
from colonnade.storable import stored_as

SHRINKAGES = 0.1 * 3.0 ** np.arange(-2, 7)  # in rows' worth of no effect
EVIDENCE = 3.0  # standard errors, by which the leave-one-out loss must fall
PASSES = 3  # over the columns, each a step of Newton's method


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


def fit_effects(lesson: Lesson, outputs: np.ndarray) -> CategoryEffects | None:
    """What the categories add to a fit that has these `outputs` for the lesson's rows."""
    y = indicators(lesson.target, lesson.classes) if lesson.classes else lesson.target
    weights = np.ones((len(y), 1)) if lesson.weights is None else lesson.weights[:, None]
    tables: dict[int, np.ndarray] = {}
    shrinkages: dict[int, float] = {}
    for number in range(PASSES):
        for place in list(tables) if number else many_valued(lesson.columns):
            codes = lesson.columns.values[lesson.rows, place].astype(int)
            fitted = probabilities(outputs) if lesson.classes else outputs
            curvature = fitted * (1 - fitted) if lesson.classes else np.ones_like(fitted)
            residual, hessian = (
                weights * values * (codes >= 0)[:, None] for values in (y - fitted, curvature)
            )
            sums, totals = _by_category(codes, residual), _by_category(codes, hessian)
            if not number:
                if not (best := _shrinkage(residual, hessian, sums[codes], totals[codes])):
                    continue
                tables[place], shrinkages[place] = np.zeros_like(sums), best
            step = (sums - shrinkages[place] * tables[place]) / (totals + shrinkages[place])
            if lesson.classes:  # where the curvature is slight, it overshoots
                step = step.clip(-2, 2)
            tables[place] += step
            outputs = outputs + step[codes]
    return CategoryEffects(lesson.columns.widths, list(tables), list(tables.values())) if tables else None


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
