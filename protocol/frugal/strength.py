"""What one number from each agent says about how to combine them, before any row has travelled.

An agent first calibrates its model on its own held-out outputs, which costs no bytes. That ties the size
of its outputs to their agreement with the labels, so a single number, its strength, gives both.
"""

from typing import NamedTuple

import numpy as np

from colonnade.fusion.stack import stack
from colonnade.scores import log_loss, log_odds

MOST_VALUES = 20_000_000  # in the design matrix of one fit of weights, which bounds its memory


def origin(prior: np.ndarray, logistic: bool) -> np.ndarray:
    """The scores of a model that knows only the labels' mean."""
    return log_odds(prior.clip(1e-6, 1 - 1e-6)) if logistic else prior


def most_rows(channels: int, width: int) -> int:
    return max(MOST_VALUES // ((channels + width) * width), 1)


class Calibration(NamedTuple):
    slope: float
    shift: np.ndarray
    loss: float


def calibrate(held_out: np.ndarray, y: np.ndarray, start: np.ndarray, logistic: bool) -> Calibration:
    """The slope and shift that make these outputs the best addition to `start`. Both are 0 if none helps."""
    width = y.shape[1]
    outputs, y = held_out[: most_rows(1, width)] - start, y[: most_rows(1, width)]
    prior, precision = np.r_[1.0, start], np.diag(np.r_[1e-3, np.ones(width)])
    (slope,), offset = stack(outputs[None], y, prior, precision, logistic)
    if slope <= 0:
        slope, offset = 0, start
    return Calibration(
        float(slope), offset - start - slope * start, mean_loss(offset + slope * outputs, y, logistic)
    )


def mean_loss(scores: np.ndarray, y: np.ndarray, logistic: bool) -> float:
    return float((log_loss(scores, y) if logistic else np.square(y - scores)).mean())


def strength(calibrated: np.ndarray, y: np.ndarray) -> float:
    """The share of variance explained, or for classes how far apart their mean log-odds lie."""
    centred = y - y.mean(axis=0)
    return max(float(np.vdot(calibrated, centred) / (np.vdot(centred, centred) + 1e-100)), 0.0)


def guess(strengths: np.ndarray, logistic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Weights, and the covariance of the outputs (for classes, within a class).

    The guess lies halfway between agents that err independently, and agents of which the weaker know
    nothing that the stronger do not.
    """
    independent = np.zeros((len(strengths),) * 2) if logistic else np.outer(strengths, strengths)
    np.fill_diagonal(independent, strengths)
    covariance = (independent + np.minimum.outer(strengths, strengths)) / 2
    return np.linalg.lstsq(covariance, strengths)[0] * (strengths > 0), covariance
