"""The fusion rank's side of `--delta auto`: the weights, the step and when to stop."""

import math

import numpy as np

from colonnade import Agent, Fusion
from colonnade.fusion.minimax.covariance import PooledEstimate, output_gram, protected_weights
from colonnade.protocol.icoa.paper import EXPLODED, PaperEnsemble, relative_fall, stable_share
from colonnade.protocol.icoa.schedule import Schedule

HALF_TRUST = 20  # a sample of this many rows earns half a step


class ExactEnsemble(PaperEnsemble):
    """For all the rows, where the covariance is known and needs no protection."""

    def __init__(self, me: Agent | Fusion, schedule: Schedule) -> None:
        super().__init__(me, schedule, 0)
        self.y = me.y - self.offset
        self.evidence = PooledEstimate(self.variance, me.n)

    def reweigh(self, share: float = 1.0) -> None:
        self.evidence.observe(self.residuals, self.y[self.rows], self.moments, len(self.errors))
        A, delta = self.evidence.estimate()
        self.gram = output_gram(A, self.moments, self.variance)
        self.weights = self.weights + share * (protected_weights(A, delta) - self.weights)

    def step(self, agent: int) -> tuple[float, float]:
        weight, agents = float(self.weights[agent]), len(self.weights)
        if np.square(self.combined()).mean() > EXPLODED * self.variance:
            return 1.0, 0.0
        # An agent of next to no weight would inflate without end. It moves as if it had some, and earns it.
        return math.copysign(max(abs(weight), 0.6 / agents), weight), stable_share(self.schedule, agents)

    def begin_round(self, last: bool) -> str | None:
        self.errors.append(float(np.square(self.combined()).sum(axis=1).mean()) / self.variance)
        self.reweigh()
        if self.errors[-1] > EXPLODED:
            return "diverged"
        return "converged" if relative_fall(self.errors, self.schedule) <= self.schedule.tolerance else None


class SampledEnsemble(ExactEnsemble):
    """For samples, whose evidence is pooled over the rounds."""

    @property
    def trust(self) -> float:
        return self.schedule.size / (self.schedule.size + HALF_TRUST)

    def update(self, agent: int, residual: np.ndarray, moments: np.ndarray) -> None:
        """The weights stay: a few rows that were just fitted are no evidence to pool."""
        self.residuals[agent], self.moments[agent] = residual, moments

    def reweigh(self, share: float = 1.0) -> None:
        # The weights settle faster than the models do. Otherwise the models would forever chase the
        # shrinkage that minimax protection adds each round.
        super().reweigh(self.trust / (1 + (len(self.errors) - 1) / 5) ** 2)

    def step(self, agent: int) -> tuple[float, float]:
        weight, share = super().step(agent)
        return weight, min(share, 0.7) * self.trust / (1 + len(self.errors) / 15)
