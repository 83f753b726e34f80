"""What one number from each agent says about how to combine them, before any row has travelled.

An agent first calibrates its model on its own held-out outputs, which costs no bytes. That ties the size
of its outputs to their agreement with the labels, so a single number, its strength, gives both.
"""

import numpy as np

from colonnade.fusion.combiners import WeightedSum
from colonnade.scores import log_odds

OVERLAPS = (0.5, 0.0, 0.01, 0.03, 0.1, 0.25, 0.75, 0.95)  # the first is assumed until rows show otherwise


def origin(prior: np.ndarray, logistic: bool) -> np.ndarray:
    """The scores of a model that knows only the labels' mean."""
    return log_odds(prior.clip(1e-6, 1 - 1e-6)) if logistic else prior


def strength(calibrated: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """The share of variance explained, or for classes how far apart their mean log-odds lie."""
    centred = y - weights @ y / weights.sum()
    weighted = weights[:, None] * centred
    return max(float(np.vdot(calibrated, weighted) / (np.vdot(centred, weighted) + 1e-100)), 0.0)


def guess(
    strengths: np.ndarray, start: np.ndarray, logistic: bool, overlap: float = OVERLAPS[0]
) -> WeightedSum:
    """The best weights for agents of these strengths.

    At an `overlap` of 0 the agents know independent things, and at 1 the weaker know nothing that the
    stronger do not. For classes the covariance is that within a class.
    """
    covariance = overlap * np.minimum.outer(strengths, strengths)
    if not logistic:  # agents that merely err independently still have the label in common
        covariance += min(2 * overlap, 1) * (1 - overlap) * np.outer(strengths, strengths)
    np.fill_diagonal(covariance, strengths)
    weights = np.linalg.solve(covariance + 1e-9 * np.eye(len(strengths)), strengths)
    return WeightedSum(weights * (strengths > 0), start, covariance, logistic)
