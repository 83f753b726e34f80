"""The residuals' covariance A, from a few exact scalars and a sample of rows, and how far to trust it.

An agent's `moments` are var(f) and cov(y, f) over all the training rows. With centred outputs they give
the diagonal of A exactly, and every other term of Aᵢⱼ but cov(fᵢ, fⱼ). Equation numbers are those of
Zheng, Kulkarni and Poor (2009).
"""

import math

import numpy as np

from colonnade.fusion.minimax import Unbounded, minimax_weights, worst_case
from colonnade.fusion.stack import gram


def optimal_delta(largest_variance: float, rows: float) -> float:
    """Equation 27."""
    return largest_variance * min(1.96 / math.sqrt(rows), 2.0)


def error_bound(initial: np.ndarray, rows: int) -> float:
    """Equation 28, from the exact covariance of the first models' residuals and the rows of a sample."""
    delta = optimal_delta(initial.diagonal().max(), rows)
    return worst_case(initial, delta, minimax_weights(initial, delta))


def protected_weights(A: np.ndarray, delta: float | np.ndarray) -> np.ndarray:
    """Minimax weights; where the estimate is so poor that there are none, equation 10 as it stands."""
    try:
        return minimax_weights(A, delta)
    except Unbounded:
        u = np.linalg.lstsq(A, np.ones(len(A)))[0]
        return u / u.sum()


class PooledEstimate:
    """Correlations pooled over rounds, later rounds counting for more, with δ shrinking as evidence grows."""

    def __init__(self, variance: float, rows: int) -> None:
        self.variance, self.rows = variance, rows
        self._rounds: dict[int, np.ndarray] = {}

    def observe(
        self,
        residuals: np.ndarray,
        y: np.ndarray,
        moments: np.ndarray,
        round: int,
        weights: np.ndarray | None = None,
    ) -> None:
        """A later look within a round replaces the earlier one. `weights` are the rows'."""
        self.moments, self._size = moments, len(y)
        # Unequal weights leave a sample the evidence of fewer rows.
        self._evidence = len(y) if weights is None else max(weights.sum() ** 2 / (weights @ weights or 1), 1)
        # What an output shares with the labels is known exactly, so only the rest needs the sample.
        slopes = moments[:, 1] / self.variance
        self._spread = np.sqrt(np.maximum(moments[:, 0] - slopes * moments[:, 1], 0))
        rest = (1 - slopes)[:, None, None] * y - residuals
        if len(y) == self.rows:
            self._rounds.clear()  # nothing is left to estimate
        # What is left of a constant output is rounding error, which must not be scaled up into evidence.
        scale = np.where(self._spread**2 > 1e-12 * self.variance, self._spread, np.inf)
        self._rounds[round] = gram(rest / scale[:, None, None], weights)

    def estimate(self) -> tuple[np.ndarray, float | np.ndarray]:
        shares = np.array(list(self._rounds), float) ** 2
        shares /= shares.sum()
        effective = self._evidence / (shares @ shares)
        pooled = np.tensordot(shares, list(self._rounds.values()), 1)
        size = np.sqrt(pooled.diagonal()) + 1e-100
        correlation = pooled / np.outer(size, size)
        np.fill_diagonal(correlation, 1)
        missed = 1 - self.moments[:, 1] / self.variance
        spreads = np.outer(self._spread, self._spread)
        A = self.variance * np.outer(missed, missed) + correlation * spreads
        return A, spreads * optimal_delta(1, effective) * math.sqrt(1 - self._size / self.rows)


def output_gram(A: np.ndarray, moments: np.ndarray, variance: float) -> np.ndarray:
    """The outputs' covariance that A implies."""
    return A - variance + moments[:, 1] + moments[:, 1:]
