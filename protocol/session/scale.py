"""Between the labels' own units and those that protocols work in."""

from dataclasses import dataclass

import numpy as np

from colonnade.errors import InputError
from colonnade.scores import indicators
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
    stray: float = 0.0  # with randomized classes, the chance that a label became one given other class
    floor: float | None = None  # that no real prediction falls below
    log_link: bool = False  # whether the agents' learners take their columns' effects to multiply

    @classmethod
    def fit(cls, outcomes: np.ndarray, classes: int, stray: float = 0.0) -> "Scale":
        if classes > MAX_CLASSES:
            raise InputError(f"the target has {classes:,} classes, past the limit of {MAX_CLASSES:,}")
        if classes:
            counts = np.bincount(outcomes, minlength=classes).clip(0.5)  # a sample may miss a class
            return cls(classes, 0.0, 1.0, (counts / counts.sum())[int(classes == 2) :], stray)
        return cls(0, float(outcomes.mean()), float(outcomes.std()) if np.ptp(outcomes) else 1.0, np.zeros(1))

    def encode(self, outcomes: np.ndarray) -> np.ndarray:
        if self.classes:
            return indicators(outcomes, self.classes)
        return (outcomes[:, None] - self.centre) / self.spread

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """A column for every class. Scores of fitted indicators may stray outside [0, 1]."""
        if self.stray:
            return self._unrandomized(np.hstack([1 - scores, scores]) if self.classes == 2 else scores)
        shares = scores.clip(0, 1)
        if self.classes == 2:
            return np.hstack([1 - shares, shares])
        shares = np.where(shares.any(axis=1, keepdims=True), shares, 1.0)
        return shares / shares.sum(axis=1, keepdims=True)

    def _unrandomized(self, shares: np.ndarray) -> np.ndarray:
        """A model of randomized labels gives every class `stray` more than its due.

        Its estimates scatter about that floor, so they are bent towards zero and not cut off there. That
        keeps their order, and claims no certainty.
        """
        excess = shares - self.stray
        bent = excess + np.hypot(excess, self.stray / 4)
        return bent / bent.sum(axis=1, keepdims=True)

    def decode(self, scores: np.ndarray) -> np.ndarray:
        if self.classes:
            return self.probabilities(scores).argmax(axis=1)
        values = self.centre + self.spread * scores[:, 0]
        return values if self.floor is None else values.clip(self.floor)

    def error(self, predicted: np.ndarray, outcomes: np.ndarray) -> float:
        """The mean squared error, or the share misclassified."""
        return float(np.mean(predicted != outcomes if self.classes else np.square(predicted - outcomes)))
