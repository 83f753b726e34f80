"""What ICOA keeps between messages: the latest residuals, the weights, the step and when to stop.

In a star the fusion rank keeps it. Among peers every agent keeps a copy, and as all of them see the same
decoded values the copies agree.
"""

import math

import numpy as np

from colonnade import WeightedSum
from colonnade.fusion.minimax.covariance import (
    LiteralEstimate,
    PooledEstimate,
    output_gram,
    protected_weights,
)
from colonnade.fusion.stack import mix

HALF_TRUST = 20  # a sample of this many rows earns half a step
STEADY_ROWS = 4000  # a sampled error is averaged over this many rows before it is compared
EXPLODED = 1e4  # an error this many times the labels' variance ends the run


class Ensemble:
    def __init__(
        self, y: np.ndarray, agents: int, delta: float | None, tolerance: float, together: bool
    ) -> None:
        self.offset = y.mean(axis=0)
        self.y = y - self.offset
        self.variance = float(self.y.var(axis=0).sum()) or 1.0
        self.evidence = (
            PooledEstimate(self.variance, len(y)) if delta is None else LiteralEstimate(self.variance, delta)
        )
        self.literal, self.tolerance, self.together = delta is not None, tolerance, together
        self.weights = np.full(agents, 1 / agents)
        self.errors: list[float] = []  # as each round began, so on rows that it had not yet fitted

    def observe(self, rows: np.ndarray, residuals: np.ndarray, moments: np.ndarray) -> None:
        """Take every agent's residual on a round's rows."""
        self.rows, self.residuals, self.moments = rows, residuals, moments
        self.exact = len(rows) == len(self.y)

    def begin_round(self, last: bool) -> str | None:
        """Find the round's weights. Returns the run's status if it should end early, or has diverged."""
        self.errors.append(float(np.square(self.combined()).sum(axis=1).mean()) / self.variance)
        self._reweigh()
        span = 1 if self.exact else max(3, math.ceil(STEADY_ROWS / len(self.rows)))
        recent, earlier = self.errors[-span:], self.errors[-2 * span : -span]
        late = self.errors[len(self.errors) // 2 + 1 :]
        if self.errors[-1] > EXPLODED or (last and self.literal and late and np.mean(late) > 2):
            return "diverged"
        if len(earlier) < span or not self.tolerance:
            return None
        fall = np.mean(earlier) - np.mean(recent)
        # A rise is sampling noise under the pooled method, but may be the literal one oscillating.
        settled = (abs(fall) if self.literal else fall) <= self.tolerance * np.mean(recent)
        return "converged" if settled else None

    def update(self, agent: int, residual: np.ndarray, moments: np.ndarray) -> None:
        """Take one agent's new residual on the same rows."""
        self.residuals[agent], self.moments[agent] = residual, moments
        if self.literal or self.exact:  # a few rows that were just fitted are no evidence to pool
            self._reweigh()

    def combined(self) -> np.ndarray:
        return mix(self.weights, self.residuals)

    def step(self, agent: int) -> tuple[float, float]:
        """The weight that an agent should divide e by, and the share of the full step to take."""
        weight, agents = float(self.weights[agent]), len(self.weights)
        share = 2 / (agents + 1) if self.together else 1.0  # stable even if all agents make the same move
        if np.square(self.combined()).mean() > EXPLODED * self.variance:
            return 1.0, 0.0
        if self.literal:
            return (weight, share) if abs(weight) > 1e-6 else (1.0, 0.0)  # no weight, no gradient
        if not self.exact:
            share = min(share, 0.7) * self._trust() / (1 + len(self.errors) / 15)
        # An agent of next to no weight would inflate without end. It moves as if it had some, and earns it.
        return math.copysign(max(abs(weight), 0.6 / agents), weight), share

    def combiner(self) -> WeightedSum:
        return WeightedSum(self.weights, self.offset, self.gram)

    def _trust(self) -> float:
        return len(self.rows) / (len(self.rows) + HALF_TRUST)

    def _reweigh(self) -> None:
        round = len(self.errors)
        self.evidence.observe(self.residuals, self.y[self.rows], self.moments, round)
        A, delta = self.evidence.estimate()
        self.gram = output_gram(A, self.moments, self.variance)
        # On samples the weights settle faster than the models do. Otherwise the models would forever chase
        # the shrinkage that minimax protection adds each round.
        share = 1.0 if self.literal or self.exact else self._trust() / (1 + (round - 1) / 5) ** 2
        self.weights = self.weights + share * (protected_weights(A, delta) - self.weights)
