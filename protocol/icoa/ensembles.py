"""The fusion rank's side of `--delta auto`: the weights, the step and when to stop."""

import math

import numpy as np

from colonnade import Agent, Fusion
from colonnade.fusion.minimax.covariance import PooledEstimate, output_gram, protected_weights
from colonnade.protocol.icoa.averages import squares, weights_of
from colonnade.protocol.icoa.paper import EXPLODED, STEADY_ROWS, PaperEnsemble, relative_fall, stable_share
from colonnade.protocol.icoa.schedule import Schedule

HALF_TRUST = 20  # a sample of this many rows earns half a step
FEW_AGENTS = 8  # beyond so many, the weights are found less often, and on samples they stay more even
JUDGED_ROWS = 50  # fewer cannot show that the ensemble is worse than a constant


class AutoEnsemble(PaperEnsemble):
    """What `--delta auto` does both on all the rows and on samples."""

    def __init__(self, me: Agent | Fusion, schedule: Schedule) -> None:
        super().__init__(me, schedule, 0)
        self.y = me.y - self.offset
        self.evidence = PooledEstimate(self.variance, me.n)
        self.constants: list[float] = []  # the error of a constant, on the rows of each of `errors`
        self.noise = 0.0  # the share by which the error may seem to rise by chance

    def best_weights(self) -> np.ndarray:
        y, weights = self.y[self.rows], weights_of(self.me, self.rows)
        self.evidence.observe(self.residuals, y, self.moments, len(self.errors), weights)
        A, delta = self.evidence.estimate()
        self.gram = output_gram(A, self.moments, self.variance)
        return protected_weights(A, delta)

    def step(self, agent: int) -> tuple[float, float]:
        weight, agents = float(self.weights[agent]), len(self.weights)
        if self.error() > EXPLODED:
            return 1.0, 0.0
        # An agent of next to no weight would inflate without end. It moves as if it had some, and earns it.
        return math.copysign(max(abs(weight), 0.6 / agents), weight), stable_share(self.schedule, agents)

    def begin_round(self, last: bool) -> str | None:
        self.errors.append(self.error())
        self.constants.append(squares(self.me, self.y[self.rows], self.rows) / len(self.rows) / self.variance)
        self.reweigh()
        tolerance = self.schedule.tolerance
        settled = -tolerance - self.noise <= relative_fall(self.errors, self.schedule) <= tolerance
        if self.errors[-1] > EXPLODED or ((last or settled) and self._far_worse_than_a_constant()):
            return "diverged"
        return "converged" if settled else None

    def _far_worse_than_a_constant(self) -> bool:
        late = slice(len(self.errors) // 2 + 1, None)
        judged = len(self.errors[late]) * self.schedule.size >= JUDGED_ROWS
        return judged and sum(self.errors[late]) > 2 * sum(self.constants[late]) + 1e-9


class ExactEnsemble(AutoEnsemble):
    """For all the rows, where the covariance is known and needs no protection."""

    def update(self, agent: int, residual: np.ndarray, moments: np.ndarray) -> None:
        self.residuals[agent], self.moments[agent] = residual, moments
        agents = len(self.weights)
        if (agents - 1 - agent) % math.ceil(agents / FEW_AGENTS) == 0:  # always after the last agent's turn
            self.reweigh()

    def reweigh(self) -> None:
        self.weights = self.best_weights()


class SampledEnsemble(AutoEnsemble):
    """For samples, whose evidence is pooled over the rounds."""

    def __init__(self, me: Agent | Fusion, schedule: Schedule) -> None:
        super().__init__(me, schedule)
        self.trust = schedule.size / (schedule.size + HALF_TRUST)
        self.noise = 3 * math.sqrt(4 / STEADY_ROWS)  # three standard errors of two means' difference

    def update(self, agent: int, residual: np.ndarray, moments: np.ndarray) -> None:
        """The weights stay: a few rows that were just fitted are no evidence to pool."""
        self.residuals[agent], self.moments[agent] = residual, moments

    def reweigh(self) -> None:
        """Move the weights part of the way to the best, and less each round.

        They must settle before the models do, which would otherwise forever chase the shrinkage that minimax
        protection adds. Among many agents that protection gives most of them no weight, before they have had
        a turn to earn any. Even weights lose nothing there, because each agent can scale its model.
        """
        share = self.trust / (1 + (len(self.errors) - 1) / 5) ** 2
        if len(self.weights) > FEW_AGENTS:
            share /= len(self.weights) - FEW_AGENTS + 1
        self.weights = self.weights + share * (self.best_weights() - self.weights)

    def step(self, agent: int) -> tuple[float, float]:
        weight, share = super().step(agent)
        return weight, min(share, 0.7) * self.trust / (1 + len(self.errors) / 15)
