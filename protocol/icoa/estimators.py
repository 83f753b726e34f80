"""An agent's side of `--delta auto`: how it refits on all the rows, and how on samples."""

import numpy as np

from colonnade import Agent, Model
from colonnade.fusion.stack import weigh
from colonnade.protocol.icoa.averages import centred, mean, squares
from colonnade.protocol.icoa.coarse import CoarseParty
from colonnade.protocol.icoa.paper import TRIES, PaperEstimator

FOLDS = 3


class HeldOutEstimator(PaperEstimator):
    """For all the rows. The model is the mean of three, and a row's output is from the one that lacked it.

    In sample, a flexible learner's every refit looks like progress while the agents fit each other's noise.
    """

    def __init__(self, me: Agent, coarse: CoarseParty | None) -> None:
        self.coarse = coarse
        self.me, self.y, self.folds = me, centred(me, me.y), me.folds(count=FOLDS)
        self.model, self.outputs = self._cross_fitted(self.y)

    def refit(self, combined: np.ndarray, rows: np.ndarray, weight: float, share: float) -> None:
        """Held out, the back-search has a closed form: the old model or the refit, at its best length."""
        step, before = combined / weight, self.outputs
        if self.coarse:  # e holds this agent's own rounding error, which a flexible learner would fit
            step = step + self.coarse.lost
        target = before + share * step

        def shortened(model: Model, outputs: np.ndarray) -> tuple[Model, np.ndarray]:
            agreement = np.vdot(weigh(outputs, self.me.weights), target)
            length = float(np.clip(agreement / (squares(self.me, outputs) + 1e-100), 0, 2))
            return length * model, length * outputs

        options = shortened(self.model, before), shortened(*self._cross_fitted(target))
        self.model, self.outputs = min(
            options, key=lambda option: squares(self.me, before + step - option[1])
        )

    def _cross_fitted(self, target: np.ndarray) -> tuple[Model, np.ndarray]:
        """A model and its held-out outputs, with each fold's fit centred by itself.

        A fit's level is the target's mean over the other folds, so it is low just where its own fold is high.
        All agents err alike in this. Their errors add up, each refit enlarges the sum by half, and with many
        agents that soon outweighs whatever a refit can gain, so that none is accepted.
        """
        me = self.me
        model, held_out = me.cross_fit(target, folds=self.folds)
        weights = np.ones(me.n) if me.weights is None else me.weights
        fitted = weights * (self.folds != np.arange(FOLDS)[:, None])  # the rows' weights in each fold's fit
        levels = fitted @ target / (fitted.sum(axis=1, keepdims=True) + 1e-100)
        held_out = held_out - levels[self.folds]
        centre = mean(me, held_out)
        return model + -(centre + levels.mean(axis=0)), held_out - centre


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
            centre = mean(me, after)
            if squares(me, before[rows] + step - after[rows] + centre, rows) < squares(me, step, rows):
                self.model = candidate + -centre
                self.outputs = me.outputs(self.model)
                return
            share /= 2
