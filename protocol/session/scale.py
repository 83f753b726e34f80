"""The training labels, which every party knows, in the units that protocols work in."""

from dataclasses import dataclass

import numpy as np

from colonnade.errors import InputError
from colonnade.storable import stored_as

MAX_CLASSES = 1000


@stored_as("scale")
@dataclass(frozen=True, eq=False)
class Scale:
    """Between outcomes (real values, or class numbers) and the matrix `y` that protocols see.

    Real values are standardized, so that no codec overflows whatever their unit. Classes become
    indicators: one column for two classes, and a column each for more.
    """

    classes: int  # 0 for regression
    centre: float
    spread: float
    prior: np.ndarray  # the mean of y

    @classmethod
    def fit(cls, outcomes: np.ndarray, classes: int) -> "Scale":
        if classes > MAX_CLASSES:
            raise InputError(f"the target has {classes:,} classes, past the limit of {MAX_CLASSES:,}")
        if classes:
            shares = np.bincount(outcomes, minlength=classes) / len(outcomes)
            return cls(classes, 0.0, 1.0, shares[int(classes == 2) :])
        return cls(0, float(outcomes.mean()), float(outcomes.std()) if np.ptp(outcomes) else 1.0, np.zeros(1))

    def encode(self, outcomes: np.ndarray) -> np.ndarray:
        if self.classes:
            return (outcomes[:, None] == np.arange(self.classes == 2, self.classes)).astype(float)
        return (outcomes[:, None] - self.centre) / self.spread

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """A column for every class. Scores of fitted indicators may stray outside [0, 1]."""
        shares = scores.clip(0, 1)
        if self.classes == 2:
            return np.hstack([1 - shares, shares])
        shares = np.where(shares.any(axis=1, keepdims=True), shares, 1.0)
        return shares / shares.sum(axis=1, keepdims=True)

    def decode(self, scores: np.ndarray) -> np.ndarray:
        if self.classes:
            return self.probabilities(scores).argmax(axis=1)
        return self.centre + self.spread * scores[:, 0]

    def error(self, predicted: np.ndarray, outcomes: np.ndarray) -> float:
        """The mean squared error, or the share misclassified."""
        return float(np.mean(predicted != outcomes if self.classes else np.square(predicted - outcomes)))
