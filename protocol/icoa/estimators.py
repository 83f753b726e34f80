"""An agent's side of `--delta auto`: how it refits on all the rows, and how on samples."""

import numpy as np

from colonnade import Agent, Model
from colonnade.protocol.icoa.paper import TRIES, PaperEstimator

FOLDS = 3


class HeldOutEstimator(PaperEstimator):
    """For all the rows. The model is the mean of three, and a row's output is from the one that lacked it.

    In sample, a flexible learner's every refit looks like progress while the agents fit each other's noise.
    """

    def __init__(self, me: Agent) -> None:
        self.me, self.y, self.folds = me, me.y - me.y.mean(axis=0), me.folds(count=FOLDS)
        self.model, self.outputs = self._cross_fitted(self.y)

    def refit(self, combined: np.ndarray, rows: np.ndarray, weight: float, share: float) -> None:
        """Held out, the back-search has a closed form: the old model or the refit, at its best length."""
        step, before = combined / weight, self.outputs
        target = before + share * step

        def shortened(model: Model, outputs: np.ndarray) -> tuple[Model, np.ndarray]:
            length = float(np.clip(np.vdot(outputs, target) / (np.vdot(outputs, outputs) + 1e-100), 0, 2))
            return length * model, length * outputs

        options = shortened(self.model, before), shortened(*self._cross_fitted(target))
        self.model, self.outputs = min(options, key=lambda option: np.square(before + step - option[1]).sum())

    def _cross_fitted(self, target: np.ndarray) -> tuple[Model, np.ndarray]:
        model, held_out = self.me.cross_fit(target, folds=self.folds)
        centre = held_out.mean(axis=0)
        return model + -centre, held_out - centre


class SampledEstimator(PaperEstimator):
    """For samples. Fresh rows and a short step hold overfitting back, at a third of the cost of folds."""

    def refit(self, combined: np.ndarray, rows: np.ndarray, weight: float, share: float) -> None:
        """The sampled rows pull to the full step with a `share` of the weight, and the rest hold the model.

        Scaling the step up by α, as the paper does, lets a flexible learner overshoot on those rows.
        """
        me, step, before = self.me, combined / weight, self.outputs
        target = before.copy()
        target[rows] += step
        for _ in range(TRIES):
            weights = np.full(me.n, 1 - share)
            weights[rows] += share * me.n / len(rows)
            candidate = me.fit(target, weights=weights)
            after = me.outputs(candidate)
            centre = after.mean(axis=0)
            if np.square(before[rows] + step - after[rows] + centre).sum() < np.square(step).sum():
                self.model = candidate + -centre
                self.outputs = me.outputs(self.model)
                return
            share /= 2
