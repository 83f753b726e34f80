"""Weights for channels of outputs, drawn towards a guess as far as the rows leave room for doubt.

`channels` is channels x rows x width. Scores are values for regression, and log-odds for classes.
"""

from dataclasses import dataclass

import numpy as np

from colonnade.scores import log_loss, probabilities

_DOUBTS = np.logspace(-4, 1, 11)  # variances of a weight about its guess, of which the likeliest is taken
_LEAST_BEND = 0.01  # keeps a Newton step finite on a row that the scores are sure of


@dataclass(frozen=True, eq=False)
class Goal:
    """The labels of some rows, and how much each row counts. The weights' mean is 1."""

    y: np.ndarray
    weights: np.ndarray
    logistic: bool

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray, logistic: bool) -> "Goal":
        return cls(y, weights / weights.mean() if weights.any() else np.ones(len(y)), logistic)

    def first(self, rows: int) -> "Goal":
        return Goal.of(self.y[:rows], self.weights[:rows], self.logistic)

    def loss(self, scores: np.ndarray) -> float:
        """The mean squared error, or the mean deviance."""
        each = 2 * log_loss(scores, self.y) if self.logistic else np.square(self.y - scores).sum(axis=1)
        return float(self.weights @ each / len(each)) + 1e-12

    def residual(self, scores: np.ndarray) -> np.ndarray:
        return self.y - (probabilities(scores) if self.logistic else scores)

    def bend(self, residual: np.ndarray) -> np.ndarray:
        """The loss's curvature in each row's scores, as a column. `residual / bend` is a Newton step."""
        if not self.logistic:
            return np.ones((len(residual), 1))
        miss = np.abs(residual).clip(max=1)
        return (miss * (1 - miss)).mean(axis=1, keepdims=True) + _LEAST_BEND

    def levelled(self, held_out: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Held-out scores as they would be if every fold's fit had the level of a fit to all rows.

        A fit without a fold errs against that fold's mean label. Every agent's does so alike, so the error of
        their sum would grow with their number.
        """
        residual, count = self.residual(held_out), np.count_nonzero(np.bincount(folds))
        curvature = np.bincount(folds, self.weights * self.bend(residual)[:, 0]) + 1e-9
        misses = np.column_stack([np.bincount(folds, self.weights * column) for column in residual.T])
        return held_out + (misses / curvature[:, None] / count)[folds]


def significance(residual: np.ndarray, direction: np.ndarray) -> float:
    """The t statistic of their product over rows, in a form that heavy tails do not inflate."""
    terms = (residual * direction).sum(axis=1)
    return float(terms.sum() / (np.linalg.norm(terms) + 1e-100))


def mix(weights: np.ndarray, channels: np.ndarray) -> np.ndarray:
    return np.tensordot(weights, channels, 1)


def weigh(
    channels: np.ndarray, goal: Goal, guess: np.ndarray, offset: np.ndarray, base: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the offset, from a guess at both, for scores that add to `base`.

    How far to trust the guess is found by marginal likelihood.
    """
    count, rows, width = channels.shape
    guessed = mix(guess, channels)
    # The guess is a channel too, since its weights are likelier to be all too large than each wrong alone.
    design = np.concatenate(
        [channels, guessed[None], np.broadcast_to(np.eye(width)[:, None], (width, rows, width))]
    )
    flat, change = design.reshape(len(design), -1), np.zeros(len(design))
    scores, freedom = base + offset + guessed, 0.0
    for attempt in range(20 if goal.logistic else 3):
        residual = goal.residual(scores)
        if goal.logistic or not attempt:
            sizes, axes = np.linalg.eigh(_curvature(design, goal, goal.y - residual))
            sizes = sizes.clip(0)
        slope = axes.T @ (flat @ (goal.weights[:, None] * residual).ravel()) + sizes * (axes.T @ change)
        if attempt < 3:
            ridge = _likeliest_ridge(sizes, slope, _noise(goal, residual) * rows / max(rows - freedom, 1))
            freedom = float(np.sum(sizes / (sizes + ridge))) / width
        step = axes @ (slope / (sizes + ridge)) - change
        before = rows * goal.loss(scores) + ridge * change @ change
        while np.abs(step).max() > 1e-4 and (
            rows * goal.loss(scores + mix(step, design)) + ridge * np.square(change + step).sum() > before
        ):
            step /= 2
        change, scores = change + step, scores + mix(step, design)
        if attempt >= 2 and np.abs(step).max() < 1e-3:
            break
    return guess * (1 + change[count]) + change[:count], offset + change[count + 1 :]


def newton_step(channels: np.ndarray, goal: Goal, residual: np.ndarray) -> np.ndarray:
    """How much of each channel to add to the scores that left this residual, which may have been rounded."""
    fitted = goal.y - residual
    if goal.logistic:
        fitted = fitted.clip(_LEAST_BEND, 1 - _LEAST_BEND)
        fitted /= fitted.sum(axis=1, keepdims=True) if fitted.shape[1] > 1 else 1
    slope = channels.reshape(len(channels), -1) @ (goal.weights[:, None] * residual).ravel()
    return np.linalg.lstsq(_curvature(channels, goal, fitted), slope, rcond=1e-10)[0]


def _curvature(design: np.ndarray, goal: Goal, fitted: np.ndarray) -> np.ndarray:
    flat, weights = design.reshape(len(design), -1), goal.weights[:, None]
    if not goal.logistic:
        return (flat * np.broadcast_to(weights, fitted.shape).ravel()) @ flat.T
    means = (design * fitted).sum(axis=2)
    return (flat * (weights * fitted).ravel()) @ flat.T - (means * goal.weights) @ means.T


def _noise(goal: Goal, residual: np.ndarray) -> float:
    """The variance of the loss's slope, for a unit of its curvature."""
    if goal.logistic:
        bend = goal.weights * goal.bend(residual)[:, 0]
        return float(goal.weights @ bend / (bend.sum() + 1e-12)) + 1e-12
    return float(np.square(goal.weights[:, None] * residual).mean()) + 1e-12


def _likeliest_ridge(sizes: np.ndarray, slope: np.ndarray, noise: float) -> float:
    ridges = noise / _DOUBTS[:, None]
    evidence = (slope**2 / (sizes + ridges) / noise - np.log1p(sizes / ridges)).sum(axis=1)
    return float(ridges[evidence.argmax(), 0]) + 1e-12 * sizes.max()
