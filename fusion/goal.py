"""Labels with their loss, and the weights of several channels that few rows can bear out.

Scores are values, or log-odds for classes.
"""

from dataclasses import dataclass

import numpy as np

from colonnade.fusion.stack import curvature, mix, stack
from colonnade.scores import log_loss, probabilities

STRAYS = np.logspace(-5, 1, 13)  # variances of a weight about its guess, of which the likeliest is taken
LEAST_HESSIAN = 0.01  # keeps a Newton step finite on a row that the scores are sure of


@dataclass(frozen=True, eq=False)
class Goal:
    y: np.ndarray
    weights: np.ndarray  # how much each row counts; their mean is 1
    logistic: bool

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray | None, logistic: bool) -> "Goal":
        even = weights is None or not weights.any()
        return cls(y, np.ones(len(y)) if weights is None or even else weights / weights.mean(), logistic)

    def take(self, rows: slice) -> "Goal":
        return Goal.of(self.y[rows], self.weights[rows], self.logistic)

    def loss(self, scores: np.ndarray) -> float:
        """The mean squared error, or the mean deviance."""
        each = 2 * log_loss(scores, self.y) if self.logistic else np.square(self.y - scores).sum(axis=1)
        return float(self.weights @ each / len(each)) + 1e-12

    def newton(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the scores get wrong, in their own units, and the loss's curvature on each row."""
        if not self.logistic:
            return self.y - scores, np.ones(len(scores))
        shares = probabilities(scores)
        hessian = (shares * (1 - shares)).mean(axis=1) + LEAST_HESSIAN
        return (self.y - shares) / hessian[:, None], hessian

    def levelled(self, held_out: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Held-out scores as they would be if every fold's fit had the level of a fit to all rows.

        A fit without a fold errs against that fold's mean label. Every agent's does so alike, so the error of
        their sum would grow with their number.
        """
        residual, hessian = self.newton(held_out)
        counted = self.weights * hessian
        misses = np.column_stack([np.bincount(folds, counted * column) for column in residual.T])
        sizes = (np.bincount(folds, counted)[:, None] + 1e-9) * len(np.unique(folds))
        return held_out + (misses / sizes)[folds]

    def weigh(
        self, channels: np.ndarray, guess: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights and an offset, drawn to a multiple of the guess as far as the rows leave room for doubt."""
        count, width = len(channels), self.y.shape[1]
        summed = mix(guess, channels)
        noise = 1.0 if self.logistic else self.loss(start + summed)
        loosely = noise * np.r_[1, np.full(width, 0.1)]
        scale, offset = stack(
            summed[None],
            self.y,
            np.r_[1, start],
            np.diag(loosely),
            self.logistic,
            self.weights,
            by_class=True,
        )
        if count == 1:
            return scale * guess, offset
        # How far the weights stray from it is found by marginal likelihood, with the loss as a parabola.
        scores = offset + scale * summed
        fitted = probabilities(scores) if self.logistic else scores
        centred = channels - np.average(channels, 1, self.weights)[:, None]
        sizes, axes = np.linalg.eigh(curvature(centred, fitted if self.logistic else None, self.weights))
        slopes = axes.T @ (centred.reshape(count, -1) @ (self.weights[:, None] * (self.y - fitted)).ravel())
        noise, sizes = 1.0 if self.logistic else self.loss(scores), sizes.clip(0)
        ridges = noise / STRAYS[:, None]
        explained = (slopes**2 / (sizes + ridges)).sum(axis=1)
        if not self.logistic:  # the noise is what each ridge leaves
            explained = -self.y.size * np.log((1 - explained / noise / self.y.size).clip(1e-12))
        ridge = ridges[np.argmax(explained - np.log1p(sizes / ridges).sum(axis=1)), 0]
        precision = np.diag(np.r_[np.full(count, ridge), np.full(width, 0.1 * noise)])
        precision[:count, :count] -= 0.99 * ridge * np.outer(guess, guess) / (guess @ guess + 1e-100)
        return stack(
            channels,
            self.y,
            np.r_[scale * guess, offset],
            precision,
            self.logistic,
            self.weights,
            by_class=True,
        )
