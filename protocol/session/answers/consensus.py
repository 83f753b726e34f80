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
MARGIN = 2.0  # times the greatest squared distance in training,
FAR = 8.0  # or times an unusual one if that is less, so that one wild row does not blind the guard
UNUSUAL = 0.99  # the quantile of training's distances above which a row counts against an agent


@stored_as("consensus")
@dataclass(frozen=True, eq=False)
class Consensus:
    """How the agents' outputs went together in training, as one Gaussian.

    An agent's distance is that of its outputs from their regression on the others', squared and in units of
    what the regression leaves. The two limits come from rows that the regression did not see.
    """

    owners: np.ndarray  # the agent of each column
    mean: np.ndarray
    precision: np.ndarray
    unusual: np.ndarray  # by agent, in order
    limit: np.ndarray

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
        unusual, greatest = (
            np.quantile(distances, [UNUSUAL, 1], axis=0) + np.bincount(owners)[np.unique(owners)]
        )
        # The greatest of a few rows says little of the greatest of many.
        limit = np.minimum(MARGIN * greatest, FAR * unusual) * max(1, 1000 / len(Z)) ** 0.5
        return cls(owners, *_gaussian(Z), unusual, limit)

    @cached_property
    def agents(self) -> np.ndarray:
        return np.unique(self.owners)

    def distances(self, Z: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Of one row's outputs, among the agents that are `present`. The others' are 0."""
        places, key = self._places, present.tobytes()
        if key not in self._whitenings:
            if len(self._whitenings) >= 16:
                del self._whitenings[next(iter(self._whitenings))]
            self._whitenings[key] = _whitening(self.precision, self.owners, present[places])
        return np.bincount(places, np.square((Z - self.mean) @ self._whitenings[key]))

    @cached_property
    def _places(self) -> np.ndarray:
        return self.agents.searchsorted(self.owners)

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
