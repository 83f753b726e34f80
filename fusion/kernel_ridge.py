"""Kernel ridge regression on a few of the rows as centres, which learns a smooth function from few rows.

Each feature is stretched by how much the last fit leaned on it (Radhakrishnan and others, 2024). The ridge
and the width are those with the least leave-one-out error.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from colonnade.plugins import stored_as

TUNING_ROWS, TUNING_CENTRES = 1500, 100  # that choose the stretch
MOST_ROWS, CENTRES = 20_000, (300, 700)  # of the last fit, which has a centre for ten rows
RIDGES = np.logspace(-4, 3, 15)
_CHUNK = 4096  # rows at a time


@stored_as("kernel ridge")
@dataclass(frozen=True, eq=False)
class KernelRidge:
    stretch: np.ndarray  # of each feature
    centres: np.ndarray  # stretched
    heights: np.ndarray  # centres x outputs
    middle: np.ndarray | float = 0.0  # from which features are measured

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.vstack(
            [self.nearness(X[at : at + _CHUNK]) @ self.heights for at in range(0, len(X), _CHUNK)]
        )

    def nearness(self, X: np.ndarray) -> np.ndarray:
        points = (X - self.middle) * self.stretch
        exponent = points @ self.centres.T
        exponent -= np.square(points).sum(axis=1)[:, None] / 2
        exponent -= self._squares
        return np.exp(exponent.clip(-50, 0, out=exponent), out=exponent)

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.asarray(np.square(self.centres).sum(axis=1) / 2)

    def leaning(self, X: np.ndarray) -> np.ndarray:
        """The mean squared slope along each feature."""
        near, points = self.nearness(X), X * self.stretch
        slopes = (
            near @ (self.centres * own[:, None]) - points * (near @ own)[:, None] for own in self.heights.T
        )
        return np.asarray(sum(np.square(slope).mean(axis=0) for slope in slopes) * self.stretch**2)


class _Trial(NamedTuple):
    loss: float
    fit: KernelRidge
    features: np.ndarray  # of its rows, in which it is a ridge regression
    ridge: float


def kernel_ridge(
    X: np.ndarray, target: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[KernelRidge, np.ndarray]:
    """The fit, and each row's output from one without its fold."""
    middle, X = X.mean(axis=0), X - X.mean(axis=0)
    spread, weights = X.std(axis=0) + 1e-6, weights[:, None] / (weights.mean() + 1e-100)

    def tried(stretch: np.ndarray, rows: int = TUNING_ROWS, centres: int = TUNING_CENTRES) -> _Trial:
        return _ridge(X[:rows], target[:rows], weights[:rows], stretch, centres)

    trials = [tried(1 / np.sqrt(len(spread)) / spread)]
    for _ in range(2):
        shares = (trials[-1].fit.leaning(X[:TUNING_ROWS]) * spread**2) ** 0.75 + 1e-100
        trials.append(tried(np.sqrt(shares / shares.sum()) / spread))
    best = min(trials, key=lambda trial: trial.loss)
    best = min(best, *(tried(best.fit.stretch * factor) for factor in (0.5, 2)), key=lambda trial: trial.loss)
    _, fit, features, ridge = tried(best.fit.stretch, MOST_ROWS, int(np.clip(len(X) // 10, *CENTRES)))

    places = [np.flatnonzero(folds[:MOST_ROWS] == fold) for fold in np.unique(folds[:MOST_ROWS])]
    grams = np.array([_products(features[rows], weights[rows]) for rows in places])
    moments = np.array([features[rows].T @ (weights * target)[rows] for rows in places])
    gram, held_out = grams.sum(axis=0) + ridge * np.eye(features.shape[1]), np.zeros(target.shape)
    for rows, own, moment in zip(places, grams, moments, strict=True):
        held_out[rows] = features[rows] @ np.linalg.solve(gram - own, moments.sum(axis=0) - moment)
    if len(X) > MOST_ROWS:
        held_out[MOST_ROWS:] = fit.predict(X[MOST_ROWS:])
    return replace(fit, middle=middle), held_out


def _products(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rooted = features * np.sqrt(weights)
    return np.asarray(rooted.T @ rooted)


def _ridge(
    X: np.ndarray, target: np.ndarray, weights: np.ndarray, stretch: np.ndarray, centres: int
) -> _Trial:
    fit = KernelRidge(stretch, X[:centres] * stretch, np.empty(0))
    near = fit.nearness(X)
    basis = np.linalg.inv(np.linalg.cholesky(near[:centres] + 1e-7 * np.eye(len(fit.centres)))).T
    sizes, axes = np.linalg.eigh(basis.T @ _products(near, weights) @ basis)
    features, gains = near @ (basis @ axes), 1 / (sizes.clip(0)[:, None] + RIDGES)
    del near  # as large as the features
    moments = features.T @ (weights * target)
    fitted = np.tensordot(features, gains[:, :, None] * moments[:, None], 1)  # rows x ridges x outputs
    leverage = (weights * (np.square(features) @ gains)).clip(max=1 - 1e-6)[:, :, None]
    losses = weights[:, 0] @ np.square((fitted - target[:, None]) / (1 - leverage)).sum(axis=2)
    best = losses.argmin()
    heights = basis @ axes @ (gains[:, [best]] * moments)
    return _Trial(float(losses[best]), replace(fit, heights=heights), features, float(RIDGES[best]))
