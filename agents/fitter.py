"""What one party can do alone: fit its learner to any target on its training rows, in or out of fold."""

import hashlib
from collections.abc import Callable

import numpy as np

from colonnade.agents.learners.learner import Fit, Learner
from colonnade.agents.model import Model, Rows


class Journal:
    """Where finished fits are kept, by a digest of what they were fitted to. This one keeps nothing."""

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        return fit()

    def commit(self) -> None:
        """Called as each round ends."""


class Fitter:
    def __init__(self, rows: Rows, learner: Learner, seed: int, journal: Journal | None = None) -> None:
        self.rows, self.learner, self.seed = rows, learner, seed
        self.journal = journal or Journal()

    def fit(
        self,
        target: np.ndarray,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        classes: int = 0,
    ) -> Model:
        """Fit `target`, given for `rows` (or all). With `classes` it holds class numbers, not real values."""
        X = self.rows.X if rows is None else self.rows.X[rows]
        if len(target) != len(X):
            raise ValueError(f"a target of {len(target)} rows was given for {len(X)} rows")
        digest = hashlib.sha256(repr((X.shape, target.shape, classes, weights is None)).encode())
        for array in (target, rows, weights):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        if classes:
            fit = self.journal.recall(
                digest.hexdigest(), lambda: self.learner.classify(X, target, classes, self.seed)
            )
            return Model.of(fit, 1 if classes == 2 else classes)
        target = target.reshape(len(X), -1)
        fit = self.journal.recall(
            digest.hexdigest(), lambda: self.learner.regress(X, target, weights, self.seed)
        )
        return Model.of(fit, target.shape[1])

    def cross_fit(
        self,
        target: np.ndarray,
        folds: np.ndarray,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        classes: int = 0,
    ) -> tuple[list[Model], np.ndarray]:
        """A model without each fold, and each row's output from the model that did not see it."""
        rows = np.arange(len(target)) if rows is None else rows
        models, outputs = [], []
        for fold in np.unique(folds):
            kept = folds != fold if np.ptp(folds) else folds == fold  # a single row can only fit itself
            models.append(
                self.fit(target[kept], rows[kept], weights if weights is None else weights[kept], classes)
            )
            outputs.append(self.rows.outputs(models[-1], rows[folds == fold]))
        held_out = np.empty_like(stacked := np.vstack(outputs))
        held_out[np.argsort(folds, kind="stable")] = stacked
        return models, held_out


def mean_of(models: list[Model]) -> Model:
    return sum(models[1:], models[0]) * (1 / len(models))
