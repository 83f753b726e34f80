"""What one party can do alone: fit a learner to any target on its training rows, in or out of fold."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from colonnade.agents.folds import NEVER_HELD_OUT, cross_fit, splits_of
from colonnade.agents.learners.learner import Fit, Learner
from colonnade.agents.learners.stages import best_stage
from colonnade.agents.model import Model, Rows
from colonnade.scores import explained, indicators, log_loss

Loss = Callable[[np.ndarray], float]  # of held-out outputs


class Journal:
    """What a party keeps so that it can resume: its fits, and its secret. This one keeps nothing on disk."""

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        """`key` is a digest of what the fit is fitted to."""
        return fit()

    def commit(self) -> None:
        """Called as each round ends."""

    @cached_property
    def secret(self) -> int:
        """The seed of the party's private randomness."""
        return secrets.randbits(128)


@dataclass(frozen=True, eq=False)
class Fitter:
    """Targets and weights are given for `rows`, or all. With `classes`, a target holds class numbers."""

    rows: Rows
    learner: Learner
    seed: int
    journal: Journal = field(default_factory=Journal)
    variant: bytes = b""  # tells the journal's keys apart where the rows or the learner are not the party's

    def using(self, rows: np.ndarray | None, features: np.ndarray, learner: Learner | None) -> "Fitter":
        """A fitter for just these rows, with further columns and perhaps another learner."""
        variant = _digest(repr((features.shape, learner)).encode(), rows, features).encode()
        extended = self.rows.take(rows).beside(features)
        return replace(self, rows=extended, learner=learner or self.learner, variant=variant)

    def fit(
        self,
        target: np.ndarray,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        classes: int = 0,
    ) -> Model:
        X = self.rows.X if rows is None else self.rows.X[rows]
        if len(target) != len(X):
            raise ValueError(f"a target of {len(target)} rows was given for {len(X)} rows")
        shapes = repr((X.shape, target.shape, classes, weights is None)).encode()
        key = _digest(self.variant + shapes, target, rows, weights)
        if classes:
            fit = self.journal.recall(key, lambda: self.learner.classify(X, target, classes, self.seed))
            return Model.of(fit, 1 if classes == 2 else classes)
        target = target.reshape(len(X), -1)
        fit = self.journal.recall(key, lambda: self.learner.regress(X, target, weights, self.seed))
        return Model.of(fit, target.shape[1])

    def cross_fit(
        self,
        target: np.ndarray,
        folds: np.ndarray,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        classes: int = 0,
        stop_early: bool | Loss = False,
    ) -> tuple[Model, np.ndarray]:
        """The mean of a model without each fold, and each held-out row's output from the one that lacked it.

        With `stop_early`, a boosted learner keeps only the trees that the held-out rows bear out.
        """
        rows, splits = np.arange(len(target)) if rows is None else rows, splits_of(folds)
        models, outputs = cross_fit(
            splits,
            lambda kept, _: self.fit(target[kept], rows[kept], _taken(weights, kept), classes),
            lambda model, held: self.rows.outputs(model, rows[held]),
        )
        if stop_early:
            held = folds != NEVER_HELD_OUT
            loss = stop_early if callable(stop_early) else _loss(target[held], _taken(weights, held), classes)
            models, outputs = best_stage(models, outputs, self.rows.X[rows[held]], folds[held], loss)
        return sum(models[1:], models[0]) * (1 / len(models)), outputs


def _loss(target: np.ndarray, weights: np.ndarray | None, classes: int) -> Loss:
    if classes:
        y = indicators(target, classes)
        return lambda outputs: float(np.average(log_loss(outputs, y), weights=weights))
    root = 1.0 if weights is None else np.sqrt(weights)[:, None]
    return lambda outputs: -explained(root * target.reshape(len(target), -1), root * outputs)


def _taken(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[rows]


def _digest(start: bytes, *arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256(start)
    for array in arrays:
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()
