"""How far each agent's output lies from what the others' imply, for the guard."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colonnade.storable import stored_as

FEWEST_ROWS = 50  # with fewer, training says too little of what is usual
FEWEST_AGENTS = 3  # of two that disagree, either may be right
MOST_OUTPUTS = 512  # of all agents together; the consensus holds their square
FOLDS = 4
LIMIT = 0.999  # the quantile of training's distances; the greatest would let one wild row blind the guard


@stored_as("consensus")
@dataclass(frozen=True, eq=False)
class Consensus:
    """How the agents' outputs went together in training, as one Gaussian.

    An agent's distance is that of its outputs from their regression on the others', squared and in units of
    what the regression leaves. The limit comes from rows that the regression did not see.
    """

    owners: np.ndarray  # the agent of each column
    mean: np.ndarray
    precision: np.ndarray
    limit: np.ndarray  # by agent, in order

    @classmethod
    def learn(cls, outputs: Mapping[int, np.ndarray]) -> Consensus | None:
        """None where there are too few agents or rows to tell."""
        owners = np.array([agent for agent, z in sorted(outputs.items()) for _ in range(z.shape[1])], int)
        if len(outputs) < FEWEST_AGENTS or len(owners) > MOST_OUTPUTS:
            return None
        Z = np.hstack([z for _, z in sorted(outputs.items())], dtype=float)
        if len(Z) < max(FEWEST_ROWS, len(owners)):
            return None
        # Folds are stretches of rows: where those follow in time, each is judged as later ones will be.
        folds, everyone, apart = np.arange(len(Z)) * FOLDS // len(Z), np.ones(len(owners), bool), []
        for fold in range(FOLDS):
            mean, precision = _gaussian(Z[folds != fold])
            apart.append(np.square((Z[folds == fold] - mean) @ _whitening(precision, owners, everyone)))
        distances = np.add.reduceat(np.vstack(apart), np.unique(owners, return_index=True)[1], axis=1)
        limit = np.quantile(distances, LIMIT, axis=0) + np.bincount(owners)[np.unique(owners)]
        # The greatest of a few rows says little of the greatest of many.
        return cls(owners, *_gaussian(Z), limit * max(1, 1000 / len(Z)) ** 0.5)

    @cached_property
    def agents(self) -> np.ndarray:
        return np.unique(self.owners)

    @cached_property
    def places(self) -> np.ndarray:
        """Of each column's agent, among `agents`."""
        return self.agents.searchsorted(self.owners)

    @cached_property
    def variances(self) -> np.ndarray:
        return np.diag(np.linalg.inv(self.precision))

    @cached_property
    def unexplained(self) -> np.ndarray:
        """Each column's variance, given all the other agents'."""
        owned = (self.owners == agent for agent in self.agents)
        return np.concatenate([np.linalg.inv(self.precision[np.ix_(own, own)]).diagonal() for own in owned])

    @cached_property
    def explained(self) -> np.ndarray:
        """By agent, the share of its outputs' variance that the others' explain."""
        return 1 - self.means(self.unexplained / self.variances)

    def means(self, values: np.ndarray) -> np.ndarray:
        """By agent, of a value for each column."""
        return np.bincount(self.places, values) / np.bincount(self.places)

    def residuals(self, Z: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Of one row's outputs, standardized, among the agents that are `present`. The others' are 0."""
        key = present.tobytes()
        if key not in self._whitenings:
            if len(self._whitenings) >= 16:
                del self._whitenings[next(iter(self._whitenings))]
            self._whitenings[key] = _whitening(self.precision, self.owners, present[self.places])
        return np.asarray((Z - self.mean) @ self._whitenings[key])

    def distances(self, residuals: np.ndarray) -> np.ndarray:
        """By agent."""
        return np.bincount(self.places, np.square(residuals))

    @cached_property
    def _whitenings(self) -> dict[bytes, np.ndarray]:
        return {}


def _gaussian(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the precision. Fewer rows, for the columns, trust the correlations less."""
    covariance = np.atleast_2d(np.cov(Z.T))
    variances = np.diag(covariance)
    floor = np.where(variances > 1e-12, variances * (0.01 + 0.1 * Z.shape[1] / len(Z)), 1e12)
    return Z.mean(axis=0), np.linalg.inv(covariance + np.diag(floor))


def _whitening(precision: np.ndarray, owners: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The matrix from centred outputs to each agent's standardized residuals, given the others present."""
    if not present.all():
        across = precision[:, ~present]
        precision = precision - across @ np.linalg.solve(across[~present], across.T)
    whitening = np.zeros_like(precision)
    single = present & (np.bincount(owners)[owners] == 1)
    whitening[:, single] = precision[:, single] / np.sqrt(np.diag(precision)[single])
    for agent in np.unique(owners[present & ~single]):
        own = owners == agent
        whitening[:, own] = np.linalg.solve(np.linalg.cholesky(precision[np.ix_(own, own)]), precision[own]).T
    return whitening * present[:, None]
