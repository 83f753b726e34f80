"""A smooth function of several agents' outputs, fitted to what their weighted sum leaves.

It is kernel ridge regression on a few of the rows as centres, which learns an interaction from far fewer rows
than trees need. Each signal is stretched by how much the last fit leaned on it (Radhakrishnan and others,
2024), and the ridge and the width are those with the least leave-one-out error.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from colonnade import stored_as
from colonnade.protocol.frugal import tuning as tuned


@stored_as("frugal surface")
@dataclass(frozen=True, eq=False)
class Surface:
    """Signals are given as signals x rows x width."""

    stretch: np.ndarray  # of each signal
    centres: np.ndarray  # signals x centres x width
    heights: np.ndarray  # centres x width

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        starts = range(0, signals.shape[1], tuned.CHUNK)
        return np.vstack([self.nearness(signals[:, at : at + tuned.CHUNK]) @ self.heights for at in starts])

    def nearness(self, signals: np.ndarray) -> np.ndarray:
        points, centres = (np.hstack(self.stretch[:, None, None] * each) for each in (signals, self.centres))
        exponent = points @ centres.T
        exponent -= np.square(points).sum(axis=1)[:, None] / 2
        exponent -= np.square(centres).sum(axis=1) / 2
        return np.exp(exponent.clip(-50, 0, out=exponent), out=exponent)

    def slopes(self, signals: np.ndarray) -> np.ndarray:
        """Of each of its outputs, in the same column of each signal."""
        parts = []
        for at in range(0, signals.shape[1], tuned.CHUNK):
            near = self.nearness(part := signals[:, at : at + tuned.CHUNK])
            parts.append(near @ (self.centres * self.heights) - part * (near @ self.heights))
        return self.stretch[:, None, None] ** 2 * np.concatenate(parts, axis=1)


class Fitted(NamedTuple):
    loss: float
    surface: Surface
    held_out: np.ndarray


def fit_surface(signals: np.ndarray, target: np.ndarray, weights: np.ndarray) -> Fitted:
    """`weights` is a column."""
    spread = np.sqrt(signals.var(axis=1).sum(axis=1)) + 1e-9
    few = signals[:, : tuned.TUNING_ROWS]

    def tried(stretch: np.ndarray) -> Fitted:
        return _ridge(
            few, target[: tuned.TUNING_ROWS], weights[: tuned.TUNING_ROWS], stretch, tuned.TUNING_CENTRES
        )

    def best_of(*fits: Fitted) -> Fitted:
        return min(fits, key=lambda fit: fit.loss)

    def spread_by(shares: np.ndarray, reach: float) -> np.ndarray:
        return reach * np.sqrt(shares / (shares.sum() + 1e-100)) / spread

    best = best_of(*(tried(spread_by(np.ones(len(signals)), reach)) for reach in tuned.REACHES))
    for _ in range(2):
        leaning = (
            np.sqrt((weights[: tuned.TUNING_ROWS] * best.surface.slopes(few) ** 2).mean(axis=(1, 2))) * spread
        )
        shares = leaning**1.5
        best = best_of(best, tried(spread_by(shares, float(np.linalg.norm(best.surface.stretch * spread)))))
    best = best_of(best, *(tried(best.surface.stretch * factor) for factor in tuned.REACHES))
    if len(target) > 4 * tuned.TUNING_CENTRES:
        fitted = slice(tuned.SURFACE_ROWS)
        best = _ridge(
            signals[:, fitted], target[fitted], weights[fitted], best.surface.stretch, tuned.CENTRES
        )
    if len(target) <= tuned.SURFACE_ROWS:
        return best
    return best._replace(held_out=np.vstack([best.held_out, best.surface(signals[:, tuned.SURFACE_ROWS :])]))


def _ridge(
    signals: np.ndarray, target: np.ndarray, weights: np.ndarray, stretch: np.ndarray, centres: int
) -> Fitted:
    surface = Surface(stretch, signals[:, :centres].copy(), np.empty(0))
    near, weights = surface.nearness(signals), weights / (weights.mean() + 1e-100)
    among = near[:centres]
    basis = np.linalg.inv(np.linalg.cholesky(among + 1e-7 * np.eye(len(among)))).T
    rooted = near * np.sqrt(weights)
    sizes, axes = np.linalg.eigh(basis.T @ (rooted.T @ rooted) @ basis)
    features, gains = near @ (basis @ axes), 1 / (sizes.clip(0)[:, None] + tuned.RIDGES)
    moments = features.T @ (weights * target)
    fitted = np.tensordot(features, gains[:, :, None] * moments[:, None], 1)  # rows x ridges x width
    leverage = (weights * (np.square(features) @ gains)).clip(max=1 - 1e-6)[:, :, None]
    held_out = (fitted - leverage * target[:, None]) / (1 - leverage)
    losses = weights[:, 0] @ np.square(held_out - target[:, None]).sum(axis=2)
    best = losses.argmin()
    heights = basis @ axes @ (gains[:, [best]] * moments)
    return Fitted(float(losses[best]), replace(surface, heights=heights), held_out[:, best])
